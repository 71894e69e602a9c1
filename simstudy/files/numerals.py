"""Turning columns of text into numbers, exactly, with either decimal mark."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from simstudy.data.cells import MISSING
from simstudy.errors import InputError

_MISSING = pa.array(sorted(MISSING))
_TRUTH = pa.array(["true", "false"])
_OTHER = {".": ",", ",": "."}


def decimal_mark(columns: list[pa.Array], separator: str) -> str:
    """The mark with more evidence for it. `1,234` is evidence of neither, except between semicolons."""
    cells = pc.utf8_trim_whitespace(pa.chunked_array(columns, pa.string()))

    def count(pattern: str) -> int:
        return pc.sum(pc.match_substring_regex(cells, f"^[-+−]?{pattern}$")).as_py() or 0

    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return "."
    doubtful = {mark: count(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
    sure = {mark: count(rf"[\d{_OTHER[mark]}]*[{mark}]\d+([eE][-+]?\d+)?") - doubtful[mark] for mark in ".,"}
    if sure["."] == sure[","]:
        return "," if separator == ";" and doubtful[","] and not doubtful["."] else "."
    return max(sure, key=sure.__getitem__)


def typed(cells: pa.Array, mark: str) -> pa.Array:
    """A column as integers, floats or truth values if all of it can be read so, and otherwise as text."""
    if mark == "." and (numbers := _cast(cells)) is not None:
        return numbers
    cells = pc.utf8_trim_whitespace(cells)
    lower = pc.utf8_lower(cells)
    present = pc.if_else(pc.is_in(lower, _MISSING), None, lower)
    text = pc.if_else(pc.equal(cells, ""), None, cells)
    if present.null_count == len(cells):  # though `none` throughout is more likely a label
        return text if pc.all(pc.equal(cells, "none")).as_py() else pa.nulls(len(cells), pa.float64())
    if pc.all(pc.is_in(present.drop_null(), _TRUTH)).as_py():
        return pc.equal(present, "true")
    if (numbers := _cast(_plain(present, mark))) is not None:
        return numbers
    if mark == ",":
        _refuse_doubtful_points(present)
    return text


def _cast(cells: pa.Array) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:5].cast(kind)  # a failing cast is slow, so fail on a few cells if possible
            return cells.cast(kind)
    return None


def _refuse_doubtful_points(cells: pa.Array) -> None:
    """Left as text, `1.234` would later pass for a fraction, where its author may have meant thousands."""
    if pc.all(pc.match_substring_regex(cells, r"^[-+]?(\d+|[1-9]\d{0,2}\.\d{3})$")).as_py():
        value = cells.filter(pc.match_substring(cells, "."))[0].as_py()
        raise InputError(
            f"the file has decimal commas, so {value!r} may be in thousands. Save it without thousands "
            "separators, and with one decimal mark."
        )


def _plain(cells: pa.Array, mark: str) -> pa.Array:
    """Respell numbers as Arrow reads them. Thousands separators go only where they can be nothing else."""
    cells = pc.replace_substring(cells, "−", "-")
    group = re.escape(_OTHER[mark])
    if pc.any(pc.match_substring_regex(cells, f"[{_OTHER[mark]}'’ \u00a0\u202f]")).as_py():
        groups = f"[{group}'’ \u00a0\u202f]"
        grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?$")
        doubtful = pc.match_substring_regex(cells, rf"^[-+]?\d+{group}\d{{3}}$")
        if pc.any(pc.and_not(grouped, doubtful)).as_py():
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, groups, ""), cells)
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells
