"""The performance measures, under the name by which a user's study imports them."""

from simstudy.summary.measures import *  # noqa: F403
