"""The compiled loops: walking the minor graph's vertices and edges, for many samples or tests at once."""
