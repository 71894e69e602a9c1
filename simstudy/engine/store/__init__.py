"""A run's folder: the stored format, and its writers and readers."""
