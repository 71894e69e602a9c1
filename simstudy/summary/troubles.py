"""Counting a store's errors and warnings by their message, in bounded memory."""

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.schema import ranges
from simstudy.engine.store.store import Store
from simstudy.summary.evaluate import truths
from simstudy.summary.tasks import tasks_for

_KINDS = ("error", "warning")
_TRACKED, _LISTED = 1000, 10


def troubles(store: Store, groups: pa.Table) -> pd.DataFrame:
    """The commonest messages in each group's first `replicates`. Numbers in them are ignored."""
    found = pd.DataFrame(columns=["kind", "message", "rows", "group", "replicate"])
    for task in tasks_for(store, groups, _KINDS):
        table = task.read()
        group, starts, lengths = (task.windows.table[name] for name in ("group", "start", "length"))
        for kind in [kind for kind in _KINDS if table[kind].null_count < len(table)]:
            rows = np.flatnonzero(truths(table[kind].is_valid().combine_chunks()))
            coded = table[kind].drop_null().combine_chunks().dictionary_encode()
            message = coded.indices.to_numpy()
            its_group, replicate = np.repeat(group, lengths)[rows], ranges(starts, lengths)[rows]
            order = np.lexsort((replicate, its_group))
            _, firsts, number = np.unique(message[order], return_index=True, return_counts=True)
            new = pd.DataFrame({"kind": kind, "message": coded.dictionary.to_pylist(), "rows": number})
            new = new.assign(group=its_group[order[firsts]], replicate=replicate[order[firsts]])
            found = _merged(pd.concat([found, new]) if len(found) else new)
    return found.groupby("kind").head(_LISTED).sort_values("kind", kind="stable", ignore_index=True)


def _merged(found: pd.DataFrame) -> pd.DataFrame:
    found = found.sort_values(["group", "replicate"], ignore_index=True)
    alike = found.groupby(
        ["kind", found["message"].str.replace(r"-?\d[\d.e+-]*", "0", regex=True)], sort=False
    )
    merged = alike.head(1).assign(rows=alike["rows"].transform("sum"))
    return merged.sort_values("rows", ascending=False, kind="stable").head(_TRACKED)
