"""Estimating a factor model's parameters."""
