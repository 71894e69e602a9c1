"""`summary.csv` as text.

A label that a spreadsheet would run as a formula gets an apostrophe in front. So does one that begins with
an apostrophe, which lets `read_summary` undo this exactly.
"""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from simstudy.engine.store.columns import ARROW_TYPES
from simstudy.errors import InputError
from simstudy.files.writing import FORMULA_START

_NEEDS_APOSTROPHE = f"^({FORMULA_START}|')"


def as_csv(table: pa.Table, *, header: bool = True) -> bytes:
    sink = pa.BufferOutputStream()
    csv.write_csv(_replaced(table, _NEEDS_APOSTROPHE, r"'\1"), sink, csv.WriteOptions(include_header=header))
    return sink.getvalue().to_pybytes()


def read_summary(path: Path, design: Mapping[str, str]) -> pd.DataFrame:
    """Read `summary.csv` back, given each design column's type by name."""
    numbers = dict.fromkeys(("estimate", "mcse", "lower", "upper"), "float")
    types = {"cell_id": "str", "parameter": "str", **design, "measure": "str", **numbers, "replicates": "int"}
    options = csv.ConvertOptions(
        column_types={name: ARROW_TYPES[dtype] for name, dtype in types.items()},
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        table = csv.read_csv(
            path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options
        )
        table = table.select([n for n in table.column_names if n in types])
        table.select([name for name in types if name != "parameter"])
    except (pa.ArrowInvalid, KeyError):
        raise InputError(
            f"{path} is not as simstudy wrote it. Move it away and run the design again."
        ) from None
    return _replaced(table, "^'", "").to_pandas()


def _replaced(table: pa.Table, pattern: str, replacement: str) -> pa.Table:
    """Apply a regular expression to the distinct values of each text column."""
    for i, column in enumerate(table.columns):
        if column.type in (pa.string(), pa.large_string()):
            coded = column.combine_chunks().dictionary_encode()
            levels = pc.replace_substring_regex(coded.dictionary, pattern, replacement, max_replacements=1)
            table = table.set_column(i, table.column_names[i], levels.take(coded.indices))
    return table
