"""The kinds of axis, under the name by which a user's study imports them."""

from simstudy.engine.design.axes import REQUIRED, Axis, Level, choice, flag, kinds, named, real, text, whole

__all__ = ["REQUIRED", "Axis", "Level", "choice", "flag", "kinds", "named", "real", "text", "whole"]
