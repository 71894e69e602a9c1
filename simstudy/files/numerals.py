"""Turning columns of text into numbers, exactly, with the decimal mark that they prove."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from simstudy.data.cells import MISSING
from simstudy.errors import InputError, option

_TRUTH = pa.array(["true", "false"])
_OTHER = {".": ",", ",": "."}
_THOUSANDS = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 or 1.234, which proves neither mark
_CHOICES = r"^[1-9]\d?,[1-9]\d?$"  # 1,3 may be two answers to one question


def typed(
    columns: list[pa.Array], separator: str, decimal: str | None, codes: list[str], proved: set[str]
) -> list[pa.Array]:
    """Each column as integers, floats or truth values if all of it can be read so, and otherwise as text.

    Args:
        decimal: The decimal mark that the user named, if any.
        codes: The user's own marks for a missing value.
        proved: The decimal marks that the file's other columns prove.
    """
    missing = pa.array(sorted(MISSING | {code.lower() for code in codes}))
    if decimal or ("," not in proved and points_only(columns, separator)):
        marks = [decimal or "."] * len(columns)
    else:
        columns = [pc.utf8_trim_whitespace(cells) for cells in columns]
        own = [proved_marks(cells) for cells in columns]
        in_file = proved.union(*own)
        marks = [
            _mark_of(cells, each or in_file, separator) for cells, each in zip(columns, own, strict=True)
        ]
    return [_converted(*each, missing, certain=bool(decimal)) for each in zip(columns, marks, strict=True)]


def points_only(columns: list[pa.ChunkedArray], separator: str) -> bool:
    """Whether nothing hints at decimal commas: no cell has a comma, and semicolons do not separate."""
    cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    return separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py()


def proved_marks(cells: pa.Array) -> set[str]:
    """The decimal marks of the numbers among `cells` that can be read in only one way."""
    marks = set()
    for mark, other in _OTHER.items():
        marked = cells.filter(pc.match_substring(cells, mark))
        if not len(marked):
            continue
        number = (
            rf"^[-+−]?(\d*|\d{{1,3}}([{other}'’ \x{{a0}}\x{{202f}}]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?\**$"
        )
        for part in (marked[:100], marked[100:]):  # the first few nearly always settle it
            sure = part.filter(pc.and_not(_match(part, number), _match(part, _THOUSANDS)))
            if len(sure) and not (mark == "," and _may_be_choices(sure)):
                marks.add(mark)
                break
    return marks


def _match(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _may_be_choices(cells: pa.Array) -> bool:
    """Whether cells such as `1,3` could each list two different options of a multi-select question."""
    if not pc.all(_match(cells, _CHOICES)).as_py():
        return False
    pairs = [sorted(map(int, cell.split(","))) for cell in pc.unique(cells).to_pylist()]
    return all(low < high <= 20 for low, high in pairs)


def _mark_of(cells: pa.Array, marks: set[str], separator: str) -> str:
    """A column's decimal mark, given the `marks` proved by itself or, failing that, by the whole file."""
    if marks == {","} and not _lists_choices(cells):
        return ","
    return "," if not marks and separator == ";" and _has_doubtful_points(cells) else "."


def _lists_choices(cells: pa.Array) -> bool:
    """Whether whole answers are mixed with pairs of them, even in a file that has decimal commas."""
    pairs = cells.filter(pc.match_substring(cells, ","))
    if not len(pairs) or not _may_be_choices(pairs):
        return False
    options = {int(part) for cell in pc.unique(pairs).to_pylist() for part in cell.split(",")}
    singles = pc.unique(cells.filter(_match(cells, r"^\d\d?$"))).to_pylist()
    return max(options) <= max(map(int, singles), default=0)


def _has_doubtful_points(cells: pa.Array) -> bool:
    pointed = cells.filter(pc.match_substring(cells, "."))
    pointed = pointed.filter(_match(pointed, r"\d"))
    return bool(pc.all(_match(pointed, _THOUSANDS)).as_py())


def _converted(cells: pa.Array, mark: str, missing: pa.Array, *, certain: bool) -> pa.Array:
    if mark == "." and (numbers := _cast(cells)) is not None:
        return numbers
    cells = pc.utf8_trim_whitespace(cells)
    lower = pc.utf8_lower(cells)
    present = pc.if_else(pc.is_in(lower, missing), None, lower)
    if present.null_count == len(cells):  # though `none` throughout is more likely a label
        return (
            as_written(cells) if pc.all(pc.equal(cells, "none")).as_py() else pa.nulls(len(cells), "float64")
        )
    if mark == "." and (numbers := _cast(present)) is not None:
        return numbers
    if pc.all(pc.is_in(present.drop_null(), _TRUTH)).as_py():
        return pc.equal(present, "true")
    if (numbers := _cast(_plain(present, mark, certain))) is not None:
        return numbers
    if mark == "," and pc.all(_match(present, r"^[-+]?\d*\.?\d+$")).as_py():
        # Left as text, 1.234 would later pass for a fraction, where its author may have meant thousands.
        value = present.filter(pc.match_substring(present, "."))[0].as_py()
        raise InputError(
            f"{value!r} may be in thousands, as with decimal commas, or a fraction. "
            f"Name the file's one decimal mark with {option('decimal')}."
        )
    return as_written(cells)


def as_written(cells: pa.Array) -> pa.Array:
    """A column as text, in which only an empty cell is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _cast(cells: pa.Array) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:5].cast(kind)  # a failing cast is slow, so fail on a few cells if possible
            return cells.cast(kind)
    return None


def _plain(cells: pa.Array, mark: str, certain: bool) -> pa.Array:
    """Respell numbers as Arrow reads them. Thousands separators go only where they can be nothing else."""
    cells = pc.replace_substring(cells, "−", "-")
    cells = pc.replace_substring_regex(cells, r"^([-+]?\d*\.\d+)d([-+]\d\d)$", r"\1e\2")  # as Fortran writes
    groups = f"[{re.escape(_OTHER[mark])}'’ \u00a0\u202f]"
    if pc.any(_match(cells, groups)).as_py():
        grouped = _match(cells, rf"^[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?$")
        if certain or pc.any(pc.and_not(grouped, _match(cells, _THOUSANDS))).as_py():
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, groups, ""), cells)
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells
