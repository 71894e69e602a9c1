"""The small phrases that the parts of a printed check share."""

from collections.abc import Iterable
from textwrap import fill

from simstudy.data.display import p_value
from simstudy.errors import listing

_WIDTH = 100


def wrapped(text: str, indent: int = 0, hanging: int = 0) -> str:
    """Text broken into lines, of which all but the first are indented by `hanging` more."""
    first, later = " " * indent, " " * (indent + hanging)
    return fill(text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def p_text(value: float, *, bound: bool = False) -> str:
    """A p-value as `p = 0.012`, or with ≤ if it is an upper bound."""
    return p_value(value).replace("=", "≤") if bound else p_value(value)


def pair_list(pairs: Iterable[Iterable[str]], most: int) -> str:
    """Pairs of variables as lavaan writes them, up to `most`."""
    return listing(("~~".join(pair) for pair in pairs), most)
