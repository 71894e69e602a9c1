"""Reading overrides such as `grid.N=100,200`, whose values follow Hydra's grammar."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from simstudy.errors import InputError

MAX_LEVELS, MAX_RUNS = 1_000_000, 10_000
_NOT_IN_NAME = re.compile(r"[^\w.=+-]")
_ASSIGNMENT = re.compile(r"(?:\+{0,2})([\w.@/-]+)=(.*)|~([\w.@/-]+)(?:=.*)?", re.DOTALL)
# Paths, expressions and Slurm's values have commas and brackets of their own, so they are taken as typed.
_TEXT_KEYS = re.compile(
    r"out|study|shard|exclude|executor\.(partition|account|time|memory|address|sbatch\..+)"
)
_TYPED_VALUE = re.compile(r"null|\[.*|['\"].*['\"]|", re.DOTALL)
_NUMBER_OR_FLAG = re.compile(r"(?ai)0|-?[1-9]\d*|true|false")
# Hydra's grammar is ASCII, so any other character passes through it as its code point.
_NOT_ASCII, _CODE_POINT = re.compile(r"[^\x00-\x7f]"), re.compile(r"_U\+(\d+)_")


class Sweep(list[Any]):
    """Values typed as `a,b` or `range(...)`: the levels of an axis, or of another key, one run each."""


@dataclass(frozen=True)
class Override:
    """A key and its new value. None takes the key away."""

    key: str
    value: Any


def read_override(typed: str | Override) -> Override:
    """Read `key=value`, `+key=value` or `~key`.

    >>> read_override("grid.σ=range(1,4)"), read_override("executor.partition=short,long").value
    (Override(key='grid.σ', value=[1, 2, 3]), 'short,long')
    """
    if isinstance(typed, Override):
        return typed
    match = _ASSIGNMENT.fullmatch(typed)
    if not match:
        raise _unreadable(typed, "it needs a key, then '='")
    key, text, removed = match.groups()
    if removed:
        return Override(removed, None)
    is_setting = key.startswith("executor.") and _NUMBER_OR_FLAG.fullmatch(text)
    is_path = key in ("out", "study") and text[:1] not in ("", "'", '"')
    if is_path or (_TEXT_KEYS.fullmatch(key) and not is_setting and not _TYPED_VALUE.fullmatch(text)):
        return Override(key, text)
    return Override(key, _value(text, typed))


def multirun(typed: Iterable[str]) -> dict[str, list[Override]]:
    """The overrides of each run of a multirun, by a name for its folder. The grid's sweeps stay whole.

    >>> list(multirun(["seed=1,2", "grid.N=50,100", "study=a.py,b.py"]))
    ['seed=1,study=a.py', 'seed=1,study=b.py', 'seed=2,study=a.py', 'seed=2,study=b.py']
    """
    alternatives = [_alternatives(read_override(each)) for each in typed]
    if (count := math.prod(map(len, alternatives))) > MAX_RUNS:
        raise InputError(f"these sweeps make {count:,} runs; the limit is {MAX_RUNS:,}")
    runs = {}
    for overrides in product(*alternatives):
        swept = [each for each, among in zip(overrides, alternatives, strict=True) if len(among) > 1]
        name = ",".join(_NOT_IN_NAME.sub("_", f"{each.key}={each.value}") for each in swept)
        runs[name] = list(overrides)
    return runs


def _alternatives(override: Override) -> list[Override]:
    key, value = override.key, override.value
    if key == "study" and isinstance(value, str):
        value = Sweep(value.split(","))
    if isinstance(value, Sweep) and not key.startswith("grid."):
        return [Override(key, each) for each in value]
    return [override]


def quoted(text: str) -> str:
    """Write a text as Hydra's grammar reads it."""
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(text, Quote.single).with_quotes()


def bounded(levels: Iterable[Any]) -> list[Any]:
    """The levels as a list. Too many are refused before they fill the memory."""
    taken = list(islice(levels, MAX_LEVELS + 1))
    if len(taken) > MAX_LEVELS:
        raise InputError(f"an axis can have at most {MAX_LEVELS:,} levels")
    return taken


def _value(text: str, typed: str) -> Any:
    if _NUMBER_OR_FLAG.fullmatch(text):  # the usual override, for which Hydra need not be imported
        return json.loads(text.lower())
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import QuotedString, RangeSweep
    from hydra.errors import HydraException

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {plain(name): plain(item) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        value = value.text if isinstance(value, QuotedString) else value
        return _CODE_POINT.sub(lambda code: chr(int(code[1])), value) if isinstance(value, str) else value

    escaped = _NOT_ASCII.sub(lambda character: f"_U+{ord(character[0])}_", text)
    try:
        override = OverridesParser.create().parse_override(f"key={escaped}")
        value = override.value()
        if isinstance(value, RangeSweep) and value.step == 0:
            raise _unreadable(typed, "the step of a range cannot be 0")
        if override.is_sweep_override() and not (override.is_choice_sweep() or override.is_range_sweep()):
            raise _unreadable(typed, "list the levels, or give them as range(START,STOP,STEP)")
        if not override.is_sweep_override():
            return plain(value)
        return Sweep(plain(bounded(override.sweep_iterator())))
    except (HydraException, ArithmeticError) as error:
        raise _unreadable(typed, str(error).partition("\n")[0].partition(" expecting ")[0]) from None


def _unreadable(typed: str, reason: str) -> InputError:
    return InputError(
        f"cannot read {typed!r} as key=value, with no spaces, such as grid.N=100,200 ({reason})"
    )
