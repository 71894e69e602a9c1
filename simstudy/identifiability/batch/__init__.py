"""The checking procedure on many samples at once: walking the minor graph's vertices and edges."""
