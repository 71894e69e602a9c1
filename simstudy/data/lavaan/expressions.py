"""Arithmetic in R's notation, such as `a*b + sqrt(c^2)`. The text is parsed into a tree, and never run."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError, listing

MAX_CHARACTERS = 2000
NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"


def _normal_probability(z: Any) -> Any:
    from scipy.special import ndtr

    return ndtr(z)


# Each takes complex numbers too, so that a complex step can differentiate it.
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "abs": lambda x: x * np.sign(x.real),
    "atanh": np.arctanh,
    "exp": np.exp,
    "log": np.log,
    "plogis": lambda x: 1 / (1 + np.exp(-x)),
    "pnorm": _normal_probability,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


class Expression:
    """A formula of named numbers. `names` lists those that it needs.

    >>> float(Expression("a.1 * sqrt(b) - 2^2")({"a.1": 3.0, "b": 4.0}))
    2.0
    """

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if len(self.text) > MAX_CHARACTERS:
            raise InputError(f"a formula may have at most {MAX_CHARACTERS:,} characters: {self.text[:60]!r}")
        # R's names may hold dots or be Python's keywords, so the tree has a stand-in for each.
        self._words: dict[str, str] = {}
        python = re.sub(rf"(?<![\w.]){NAME}", self._stand_in, self.text.replace("^", "**"))
        try:
            self._tree = ast.parse(python, mode="eval").body
            self.names = tuple(dict.fromkeys(self._names_in(self._tree)))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = f": {error}" if isinstance(error, InputError) else ""
            raise InputError(f"cannot read the formula {self.text[:60]!r}{reason}") from None

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """The formula's value, for a number or an array under each of `names`."""
        with np.errstate(all="ignore"):
            return self._value(self._tree, values)

    def _stand_in(self, word: re.Match[str]) -> str:
        stand_in = f"name{len(self._words)}"
        self._words[stand_in] = word[0]
        return stand_in

    def _names_in(self, node: ast.expr) -> list[str]:
        """The names under a node. Anything but arithmetic is refused."""
        match node:
            case ast.Constant(int() | float() as number) if number < 1e300:
                return []
            case ast.Name(name) if name in self._words:
                return [self._words[name]]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._names_in(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return self._names_in(left) + self._names_in(right)
            case ast.Call(ast.Name(name), [argument], []) if self._words.get(name) in _FUNCTIONS:
                return self._names_in(argument)
        raise InputError(f"it may hold numbers, labels, + - * / ^ and the functions {listing(_FUNCTIONS)}")

    def _value(self, node: Any, values: Mapping[str, Any]) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return np.float64(node.value)
        if isinstance(node, ast.Name):
            return np.asarray(values[self._words[node.id]])
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](self._value(node.operand, values))
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](self._value(node.left, values), self._value(node.right, values))
        return _FUNCTIONS[self._words[node.func.id]](self._value(node.args[0], values))
