"""The files of SPSS, Stata and SAS, with what they say about their columns."""

import codecs
import re
import struct
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.data.codebook import Codebook
from simstudy.errors import InputError

_DATE_FORMAT = re.compile(r"(?i)DATE|TIME|YY|8601|^%-?[td]")


def labelled_table(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the table, with its codebook attached. Codes that the file declares as missing become NaN."""
    import pyreadstat

    suffix = path.suffix.lower()
    kind = {".zsav": "sav", ".xpt": "xport"}.get(suffix, suffix[1:])
    read = partial(getattr(pyreadstat, f"read_{kind}"), str(path))
    if encoding and kind != "por":
        read = partial(read, encoding=codecs.lookup(encoding).name.replace("_", "-"))  # as iconv spells it
    try:
        frame, about = _with_dates(read)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"the file cannot be read as {suffix} ({error})") from None
    numeric = [name for name, stored in about.readstat_variable_types.items() if stored != "string"]
    labels = {  # Stata labels its missing values too, by their letters
        name: [(code, label) for code, label in pairs.items() if not isinstance(code, str)]
        for name, pairs in about.variable_value_labels.items()
    }
    measures = {name: measure for name, measure in about.variable_measure.items() if measure != "unknown"}
    weights = _spss_weights(path, numeric) if kind == "sav" else None
    Codebook(labels, measures, weights).attach(frame)
    return frame


def _with_dates(read: Any) -> tuple[pd.DataFrame, Any]:
    """If a date lies outside Python's years, all dates become text, so that none passes for a number."""
    try:
        return read()
    except OverflowError:
        frame, about = read(disable_datetime_conversion=True)
    for name, written in about.original_variable_types.items():
        if _DATE_FORMAT.search(written or ""):
            frame[name] = frame[name].map("date {:.0f}".format, na_action="ignore")
    return frame, about


def _spss_weights(path: Path, numeric: list[str]) -> str | None:
    """The column that WEIGHT BY names, which pyreadstat does not report.

    The header gives the number of its record among the variables' records, of which a long text has several.
    """
    with path.open("rb") as file:
        header = file.read(176)
        order = "<" if struct.unpack_from("<i", header, 64)[0] in (2, 3) else ">"
        (record,) = struct.unpack_from(f"{order}i", header, 76)
        numbers = 0
        for _ in range(record):
            _, width, has_label, missing_codes = struct.unpack_from(f"{order}4i", file.read(32))
            (length,) = struct.unpack(f"{order}i", file.read(4)) if has_label else (0,)
            file.seek(length + -length % 4 + 8 * abs(missing_codes), 1)
            numbers += width == 0
    return numeric[numbers - 1] if numbers else None
