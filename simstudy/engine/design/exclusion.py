"""A design's `exclude`: conditions such as `N <= n`, under which a combination of levels is left out."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from types import CodeType
from typing import Any

from simstudy.engine.design.axes import Level, config_name, python_name
from simstudy.engine.design.study import Settings, values
from simstudy.errors import InputError, unknown

_NAMES = {"true": True, "false": False, "abs": abs, "min": min, "max": max}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Call),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)
_FORM = "such as: N <= n or (method == 'robust' and k > 2)"


@dataclass(frozen=True)
class Exclusion:
    """Conditions in Python's syntax. A condition that needs an axis without a value does not hold.

    >>> exclusion = Exclusion.read("N <= n", ["n", "n_obs"])
    >>> exclusion.holds({"n": 12, "n_obs": 10}), exclusion.holds({"n": None, "n_obs": 10})
    (True, False)
    """

    conditions: tuple[str, ...] = ()

    @classmethod
    def read(cls, typed: Any, axes: Collection[str]) -> "Exclusion":
        """`typed` is None, a condition, or a list of conditions of which any one excludes."""
        conditions = [] if typed is None else typed if isinstance(typed, list) else [typed]
        for condition in conditions:
            if not isinstance(condition, str):
                raise InputError(f"{condition!r} must be a condition in quotes, {_FORM}")
            for name in _compiled(condition).co_names:
                if name not in _NAMES and python_name(name) not in axes:
                    raise InputError(f"{unknown('axis', name, map(config_name, axes))} A label needs quotes.")
        return cls(tuple(conditions))

    def kept(self, settings: Mapping[str, Any], arms: tuple[Settings, ...]) -> tuple[Settings, ...]:
        """The arms that are not left out in the cell with these settings."""
        if not self.conditions:
            return arms
        return tuple(arm for arm in arms if not self.holds({**settings, **values(arm)}))

    def holds(self, settings: Mapping[str, Any]) -> bool:
        return any(_holds(condition, settings) for condition in self.conditions)


def _holds(condition: str, settings: Mapping[str, Any]) -> bool:
    code = _compiled(condition)
    named = {name: settings.get(python_name(name)) for name in code.co_names}
    known = {name: v.label if isinstance(v, Level) else v for name, v in named.items() if v is not None}
    try:
        result = eval(code, {"__builtins__": _NAMES}, known)
    except NameError:
        return False
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"exclude: {condition!r} cannot be evaluated: {error}") from None
    if not isinstance(result, bool):
        raise InputError(f"exclude: {condition!r} is not true or false. Write a condition {_FORM}")
    return result


@cache
def _compiled(condition: str) -> CodeType:
    try:
        tree = ast.parse(condition.strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise InputError(f"cannot read {condition!r} as a condition, {_FORM}") from None
    if not all(isinstance(node, _SYNTAX) for node in ast.walk(tree)):
        raise InputError(
            f"{condition!r} may use only arithmetic, comparisons, `in`, `and`, `or` and `not`, {_FORM}"
        )
    return compile(tree, "exclude", "eval")
