"""Counting a store's errors and warnings by their message, in bounded memory."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Group, Span
from simstudy.results.evaluate import truths
from simstudy.results.summary import chunked

_KINDS = ("error", "warning")
_TRACKED, _LISTED = 1000, 10


def troubles(store: Store, keys: list[Group], counts: list[int]) -> pd.DataFrame:
    """The commonest messages in each group's first replicates. Those that differ only in numbers are one."""
    counts = [0 if store.ledger.missing(Span(key, 0, n)) else n for key, n in zip(keys, counts, strict=True)]
    read, found = (
        store.reader(_KINDS),
        pd.DataFrame(columns=["kind", "message", "rows", "group", "replicate"]),
    )
    for windows in chunked(store, keys, counts):
        table = read([Span(keys[i], start, stop) for i, start, stop in windows])
        for kind in [kind for kind in _KINDS if table[kind].null_count < len(table)]:
            group, starts, stops = np.array(windows).T
            rows, ends = (
                np.flatnonzero(truths(table[kind].is_valid().combine_chunks())),
                np.cumsum(stops - starts),
            )
            coded = pc.dictionary_encode(table[kind].drop_null().combine_chunks())
            _, firsts, number = np.unique(coded.indices, return_index=True, return_counts=True)
            window = ends.searchsorted(rows[firsts], "right")
            new = {
                "kind": kind,
                "message": coded.dictionary.to_pylist(),
                "rows": number,
                "group": group[window],
            }
            new["replicate"] = rows[firsts] - ends[window] + stops[window]
            found = _merged(pd.concat([found, pd.DataFrame(new)]) if len(found) else pd.DataFrame(new))
    return found.groupby("kind").head(_LISTED).sort_values("kind", kind="stable", ignore_index=True)


def _merged(found: pd.DataFrame) -> pd.DataFrame:
    found = found.sort_values(["group", "replicate"], ignore_index=True)
    alike = found.groupby(
        ["kind", found["message"].str.replace(r"-?\d[\d.e+-]*", "0", regex=True)], sort=False
    )
    merged = alike.head(1).assign(rows=alike["rows"].transform("sum"))
    return merged.sort_values("rows", ascending=False, kind="stable").head(_TRACKED)
