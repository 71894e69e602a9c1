"""Calling a study's `generate` and `analyse`, and turning the results into rows."""
