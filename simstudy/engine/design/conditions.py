"""Conditions in Python's syntax, such as `N <= n`, for a design's `exclude` and a measure's `when`."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import CodeType
from typing import Any

from simstudy.engine.design.axes import Level, python_name
from simstudy.errors import InputError

EXAMPLE = "such as: N <= n or (method == 'robust' and k > 2)"
_BUILT_IN = {"true": True, "false": False, "abs": abs, "min": min, "max": max}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Call),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)


@dataclass(frozen=True)
class Condition:
    """A condition on named values. It does not hold if it needs a name that has no value.

    >>> condition = Condition("N <= n")
    >>> condition.holds({"n": 12, "n_obs": 10}), condition.holds({"n": None, "n_obs": 10})
    (True, False)
    """

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"{self.text!r} must be a condition in quotes, {EXAMPLE}")
        _compiled(self.text)

    @property
    def names(self) -> list[str]:
        """The names that it reads, as tables spell them."""
        return [python_name(name) for name in _compiled(self.text).co_names if name not in _BUILT_IN]

    def holds(self, values: Mapping[str, Any]) -> bool:
        code, known = _compiled(self.text), {}
        for name in code.co_names:
            if (value := values.get(python_name(name))) is not None:
                known[name] = value.label if isinstance(value, Level) else value
        try:
            result = eval(code, {"__builtins__": _BUILT_IN}, known)
        except NameError:
            return False
        except (TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"the condition {self.text!r} cannot be evaluated: {error}") from None
        if not isinstance(result, bool):
            raise InputError(f"{self.text!r} is not true or false. Write a condition {EXAMPLE}")
        return result


@cache
def _compiled(text: str) -> CodeType:
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise InputError(f"cannot read {text!r} as a condition, {EXAMPLE}") from None
    if not all(isinstance(node, _SYNTAX) for node in ast.walk(tree)):
        raise InputError(
            f"{text!r} may use only arithmetic, comparisons, `in`, `and`, `or` and `not`, {EXAMPLE}"
        )
    return compile(tree, "condition", "eval")
