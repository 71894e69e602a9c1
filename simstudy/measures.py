"""The performance measures, under the name by which a user's study imports them."""

from simstudy.results.measures import *  # noqa: F403
