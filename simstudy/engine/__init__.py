"""Designs, random streams, the runner and the store. Nothing here knows any statistics."""
