"""The lines of a summary: each measure evaluated in a pass over the rows that suits it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.engine.store.columns import parameter_column, per_parameter, result_types
from simstudy.errors import listing
from simstudy.summary.declared import check_types
from simstudy.summary.evaluate import FAILURES, NUMBERS, PARAMETER_FAILURES, Lines, Spread, arrays, evaluate
from simstudy.summary.frequencies import rates_of
from simstudy.summary.joint import joint_lines
from simstudy.summary.measure import Measure
from simstudy.summary.tasks import tasks_for
from simstudy.summary.windows import WINDOW_FIELDS, Windows

log = logging.getLogger("simstudy")
_TASKS_FOR_EACH_WORKER = 4


def expanded(store: Any, groups: pa.Table, measures: Sequence[Measure]) -> list[Measure]:
    """The measures, checked against the stored columns, with a rate for each label of `frequencies`."""
    types = store.axes | store.methods | store.results
    check_types(measures, types)
    found = []
    for measure in measures:
        if measure.kind == "frequencies":
            found += rates_of(measure, tasks_for(store, groups, columns_read([measure], types)))
        else:
            found.append(measure)
    return found


def passes(
    store: Any, groups: pa.Table, measures: Sequence[Measure], workers: int, spread: Spread
) -> Iterator[Lines]:
    """Evaluate `expanded` measures and `failures`, in one pass for each way in which they need their rows."""
    types = store.axes | store.methods | store.results
    small_tasks = _TASKS_FOR_EACH_WORKER * workers if workers > 1 else 1  # which a bootstrap repays
    alike: dict[tuple[bool, bool], list[Measure]] = defaultdict(list)
    for measure in (*(each for each in measures if not each.over), FAILURES):
        by_parameter = any(per_parameter(types[name]) for name in columns_read([measure], types))
        alike[by_parameter, bool(measure.statistic)].append(measure)
    if _may_fail(types):
        alike[True, False].append(PARAMETER_FAILURES)
    for (_, whole), chosen in alike.items():
        tasks = tasks_for(
            store,
            groups,
            columns_read(chosen, types),
            references=list(dict.fromkeys(measure.reference for measure in chosen if measure.reference)),
            complete=any(measure.complete for measure in chosen),
            whole=whole,
            at_least=small_tasks if any(measure.kind == "custom" for measure in chosen) else 1,
        )
        yield evaluate(chosen, tasks, spread)
    for measure in (each for each in measures if each.over):
        over = [name for name in measure.over if name in types]
        columns = list(dict.fromkeys([*columns_read([measure], types), *over, "replicate"]))
        read = partial(tasks_for, store, columns=columns, complete=measure.complete, whole=True)
        lines = joint_lines(measure, groups, [*store.axes], [*store.methods], read, spread, small_tasks)
        if not len(lines["group"]):
            axes = listing(measure.over)
            log.warning(f"{measure.name} has no value. Does the design have the levels of {axes} it needs?")
        yield lines


def columns_read(measures: Iterable[Measure], types: Mapping[str, str]) -> list[str]:
    """The columns that some measures need, among those of these `types`.

    A custom measure that names none receives them all. A measure of parameters needs each result in which
    a NaN would fail one.
    """
    names: list[str] = []
    for measure in measures:
        names += types if measure.reads_all else [name for name in measure.columns if name in types]
        if measure is PARAMETER_FAILURES or any(
            per_parameter(types.get(name, "")) for name in measure.columns
        ):
            names += _may_fail(types)
    return list(dict.fromkeys(names))


def _may_fail(types: Mapping[str, str]) -> list[str]:
    return [name for name, dtype in types.items() if dtype == "float[]"]


def in_order(parts: Sequence[Lines], measures: Sequence[Measure]) -> Lines:
    """Join lines in the order of the groups and then of the measures, with `failures` and `seconds` last."""
    parts = [part for part in parts if len(part["group"])] or parts[:1]
    if len(parts) == 1 and "pooled" not in parts[0]:
        return parts[0]
    if any("pooled" in part for part in parts):
        parts = [{"pooled": np.full(len(part["group"]), None), **part} for part in parts]
    lines = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    rank = {measure.name: i for i, measure in enumerate((*measures, FAILURES))}
    codes, names = pd.factorize(lines["measure"])
    ranks = np.array([rank.get(name, len(rank)) for name in names], np.int64)[codes]
    order = np.lexsort([pd.notna(lines["parameter"]), ranks, lines["group"]])
    return {name: column[order] for name, column in lines.items()}


def labelled(labels: pa.Table, lines: Lines) -> pa.Table:
    """The lines, each with the row of `labels` that its `group` names, less the levels that it pools."""
    table = labels.take(lines["group"])
    if "pooled" in lines:
        for i, name in enumerate(table.column_names):
            is_pooled = pa.array([name in (axes or ()) for axes in lines["pooled"]], pa.bool_())
            table = table.set_column(i, name, pc.if_else(is_pooled, None, table[name]))
    if "parameter" in lines:
        table = table.append_column("parameter", pa.array(lines["parameter"], pa.string()))
    table = table.append_column("measure", pa.array(lines["measure"], pa.string()))
    for name in NUMBERS:
        table = table.append_column(name, pa.array(lines[name], from_pandas=True))  # NaN becomes empty
    return table


def estimates(
    measure: Measure,
    rows: pa.Table,
    settings: Mapping[str, Any],
    others: Sequence[tuple[pa.Table, Mapping[str, Any]]] = (),
) -> Lines:
    """The lines of one measure, for rows of one cell and arm as `tabulate` gives them.

    There is one line, or one for each `parameter`, or none if the measure does not apply. A parameter that
    failed alone has a line of `failures` too. A paired or complete-case measure needs the `others`: further
    arms' rows of the same replicates, with their settings.
    """
    table = pa.concat_tables([rows, *(each for each, _ in others)], promote_options="permissive")
    arms, types = [settings, *(each for _, each in others)], result_types(table.schema)
    columns = columns_read([measure], dict.fromkeys(settings, "") | types)
    stored = [name for name in columns if name in types]
    names = parameter_column(types) if any(per_parameter(types[name]) for name in stored) else None
    wanted = [name for name in columns if name in settings]
    levels = arrays(pa.table({name: [arm[name] for arm in arms] for name in wanted}), wanted)
    reference = {**settings, **dict(measure.reference)}
    partner = arms.index(reference) if reference in arms else -1
    partners = {measure.reference: np.full(len(arms), partner)} if measure.reference else {}
    slab = np.zeros(len(arms), WINDOW_FIELDS)
    slab["group"] = slab["arm"] = np.arange(len(arms))
    slab["length"], slab["arms"] = len(rows), len(arms)
    windows = Windows(slab, levels, partners, names, measure.complete)
    chunks = list(windows.chunks(table.select([*stored, "error", *([names] if names else [])])))
    lines = evaluate([measure, PARAMETER_FAILURES] if names else [measure], [lambda: chunks])
    return {name: column[lines["group"] == 0] for name, column in lines.items()}
