"""A table as lines of text, for every command that prints one."""

from typing import Any

import pandas as pd


def aligned(table: pd.DataFrame, number_format: str = ".4g", *, index: bool = True) -> str:
    """Columns of numbers flush right and others flush left. Control characters in labels are spelt out.

    >>> print(aligned(pd.DataFrame({"estimate": [0.5, -12.25]}, ["a", "b"]), ".2f"))
       estimate
    a      0.50
    b    -12.25
    """

    def text(entry: Any) -> str:
        if isinstance(entry, float) and not pd.isna(entry):
            return format(entry, number_format)
        written = "" if pd.isna(entry) else str(entry)
        return written if written.isprintable() else repr(written)[1:-1]

    columns = []
    labels = [(table.index.name, table.index)] if index else []
    for name, entries in [*labels, *table.items()]:
        cells = [text(name), *map(text, entries)]
        width = max(map(len, cells))
        columns.append(
            [cell.rjust(width) if entries.dtype.kind in "iuf" else cell.ljust(width) for cell in cells]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def p_value(p: float) -> str:
    """Write a p-value for a sentence. One too small for a float is given as a bound, never as zero.

    >>> p_value(0.04321), p_value(0.0)
    ('p = 0.0432', 'p < 1e-300')
    """
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.3g}"
