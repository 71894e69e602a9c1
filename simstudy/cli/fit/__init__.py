"""Fit a model to your own data."""

from simstudy.cli._group import group

command = group(__name__, __doc__)
