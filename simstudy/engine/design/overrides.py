"""Reading overrides such as `grid.N=100,200`, whose values follow Hydra's grammar."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from simstudy.errors import InputError

MAX_LEVELS = 1_000_000
_ASSIGNMENT = re.compile(r"(?:\+{0,2})([\w.@/-]+)=(.*)|~([\w.@/-]+)(?:=.*)?", re.DOTALL)
# Paths, expressions and Slurm's values have commas and brackets of their own, so they are taken as typed.
_TEXT_KEYS = re.compile(
    r"out|study|shard|exclude|executor\.(partition|account|time|memory|address|sbatch\..+)"
)
_TYPED_VALUE = re.compile(r"null|\[.*|['\"].*['\"]|", re.DOTALL)
_NUMBER_OR_FLAG = re.compile(r"(?i)0|-?[1-9]\d*|true|false")
# Hydra's grammar is ASCII, so any other character passes through it as its code point.
_NOT_ASCII, _CODE_POINT = re.compile(r"[^\x00-\x7f]"), re.compile(r"_U\+(\d+)_")


def read_override(typed: str) -> tuple[str, Any]:
    """Return an override's key and value. A sweep gives a list of levels, and `~key` gives None.

    >>> read_override("grid.σ=range(1,4)"), read_override("executor.partition=short,long")
    (('grid.σ', [1, 2, 3]), ('executor.partition', 'short,long'))
    """
    match = _ASSIGNMENT.fullmatch(typed)
    if not match:
        raise _unreadable(typed, "it needs a key, then '='")
    key, text, removed = match.groups()
    if removed:
        return removed, None
    is_setting = key.startswith("executor.") and _NUMBER_OR_FLAG.fullmatch(text)
    is_path = key in ("out", "study") and text[:1] not in ("", "'", '"')
    if is_path or (_TEXT_KEYS.fullmatch(key) and not is_setting and not _TYPED_VALUE.fullmatch(text)):
        return key, text
    return key, _value(text, typed)


def bounded(levels: Iterable[Any]) -> list[Any]:
    """The levels as a list. Too many are refused before they fill the memory."""
    taken = list(islice(levels, MAX_LEVELS + 1))
    if len(taken) > MAX_LEVELS:
        raise InputError(f"an axis can have at most {MAX_LEVELS:,} levels")
    return taken


def _value(text: str, typed: str) -> Any:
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
        return plain(bounded(override.sweep_iterator()) if override.is_sweep_override() else value)
    except (HydraException, ArithmeticError) as error:
        raise _unreadable(typed, str(error).partition("\n")[0].partition(" expecting ")[0]) from None


def _unreadable(typed: str, reason: str) -> InputError:
    return InputError(
        f"cannot read {typed!r} as key=value, with no spaces, such as grid.N=100,200 ({reason})"
    )
