"""Drawing and analysing one replicate again, to see its data or why it failed."""

import logging
import os
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from simstudy.api.comparison import differences
from simstudy.api.edits import edit_since_run
from simstudy.api.preparing import prepare
from simstudy.api.revisions import revisions_since
from simstudy.api.status import Status, take_stock
from simstudy.engine.design.axes import Level, config_name, python_name
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, key, labels, values
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate.preparation import Preparation
from simstudy.engine.simulate.replicates import study_conditions
from simstudy.engine.simulate.steps import Steps
from simstudy.engine.simulate.watch import Died, Step
from simstudy.engine.spans import Span
from simstudy.engine.store import provenance
from simstudy.engine.store.columns import parameter_column, per_parameter, result_types
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.schema import TIMED_OUT
from simstudy.engine.store.store import Store
from simstudy.errors import InputError, listing, unknown

log = logging.getLogger("simstudy")
_ENGINE = (__name__, Steps.__module__, Preparation.__module__)


@dataclass(frozen=True)
class Replay:
    """One replicate of one cell.

    Attributes:
        settings: The cell's design columns.
        data: What `generate` drew, or None if it failed. A block is cut to this replicate, if it has a
            length and can be indexed.
        rows: For each arm and parameter, the settings, the results, and whether they equal the stored ones
            (`matches`, which is null if none are stored). The study's `volatile` results are not compared.
        tracebacks: For each row, the traceback of the exception that it raised, or None.
    """

    cell_id: str
    replicate: int
    settings: dict[str, Any]
    data: Any
    rows: pd.DataFrame
    tracebacks: list[str | None]

    @property
    def matches(self) -> bool | None:
        """Whether every stored row came out the same again, or None if none is stored."""
        compared = self.rows["matches"].dropna()
        return bool(compared.all()) if len(compared) else None


def replay(
    run: str | os.PathLike[str],
    /,
    cell_id: str | None = None,
    replicate: int | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    study: str | os.PathLike[str] | object = None,
    **levels: str | float | bool,
) -> Replay:
    """Regenerate one replicate of a run. Nothing is written.

    Args:
        run: The run's folder.
        cell_id: The cell's id, or the start of it. Its levels can name the cell instead.
        replicate: Its number, from 0. The default is the first that failed, or else 0.
        where: The level of any axes, such as `{"N": 100, "method": "welch"}`.
        study: The study, if it was an object or its file has moved.
        levels: The same as `where`, as keywords: `N=100, method="welch"`.

    Examples:
        >>> import simstudy, tempfile
        >>> class Coin:
        ...     generate = lambda rng: rng.random()
        ...     analyse = lambda draw: {"heads": draw < 0.5}
        >>> with tempfile.TemporaryDirectory() as out:
        ...     run = simstudy.run(Coin, out=out, replicates=5, report=False)
        ...     replay(run, replicate=3, study=Coin).matches
        True
    """
    folder = Folder.open(Path(run))
    design, store = _design(folder, study), folder.store()
    state = take_stock(folder, store)
    cell, arms, replicate = _chosen(design, state, cell_id or "", replicate, {**(where or {}), **levels})
    span = Span(cell, arms, replicate, replicate + 1)
    with Pool(design) as pool:  # which also gives this process a worker's single thread
        results = pool.simulate(store.results, [span])[0].table
        data, tracebacks = _traced(pool, span, results["error"].to_pylist())
    matches = _matches(store, span, results, design.study.volatile)
    if False in matches:
        _warn_of_revisions(design, folder, span)
    rows = pd.concat([pd.DataFrame([labels(arm) for arm in arms]), results.to_pandas()], axis=1)
    rows["matches"] = pd.array(matches, "boolean")
    types = result_types(results.schema)
    if names := parameter_column(types):
        rows = _row_for_each_parameter(rows, [names, *(n for n, t in types.items() if per_parameter(t))])
        tracebacks = [tracebacks[arm] for arm in rows.index]
    return Replay(key(cell), replicate, labels(cell), data, rows.reset_index(drop=True), tracebacks)


def _row_for_each_parameter(rows: pd.DataFrame, lists: list[str]) -> pd.DataFrame:
    """Spread the columns that hold lists over rows. The first holds the parameters' names."""
    counts = [1 if names is None else len(names) for names in rows[lists[0]]]
    for name in lists:
        rows[name] = [
            [None] * n if each is None else each for each, n in zip(rows[name], counts, strict=True)
        ]
    return rows.explode(lists).infer_objects()


def _design(folder: Folder, study: Any) -> Design:
    """An edited study is allowed, since editing is how a failure is tracked down."""
    try:
        design, _ = prepare(folder.path / "config.yaml", (), {} if study is None else {"study": study})
    except InputError as error:
        raise InputError(
            f"{folder.path}'s design cannot be loaded: {error}\n"
            "If its study has moved, or was an object, give it with --study FILE, or study= in Python."
        ) from None
    if edit_since_run(design.study, folder):
        log.warning("The study has changed since this run was made, so the results may differ.")
    return design


def _warn_of_revisions(design: Design, folder: Folder, span: Span) -> None:
    record = provenance.read(folder.path)
    revisions = [each for arm in span.arms for each in revisions_since(design.study, record, span.cell, arm)]
    for reason in dict.fromkeys(each.reason for each in revisions):
        log.warning(f"An earlier release of simstudy made this run. Since then, {reason}.")


def _chosen(
    design: Design, state: Status, cell_id: str, replicate: int | None, settings: Mapping[str, Any]
) -> tuple[Settings, tuple[Settings, ...], int]:
    """The one cell that fits, and its arms that do. With no replicate named, the first that failed."""
    fitting = _fitting(design, cell_id, settings)
    keys = {(key(cell), key(arm)) for cell, arms in fitting.items() for arm in arms}
    groups = state.groups[
        [each in keys for each in zip(state.groups["cell_id"], state.groups["arm_id"], strict=True)]
    ]
    failing = groups.dropna(subset="first_failed")
    if replicate is None and len(failing):
        failing = failing[failing["cell_id"] == failing["cell_id"].iloc[0]]
        fitting = {cell: arms for cell, arms in fitting.items() if key(cell) == failing["cell_id"].iloc[0]}
        replicate = int(failing["first_failed"].min())
    if len(fitting) > 1:
        names = state.describe(
            groups.drop_duplicates("cell_id").head(5).assign(**dict.fromkeys(design.study.methods))
        )
        raise InputError(
            "\n  ".join([f"{len(fitting):,} cells fit. Name one by its id or settings, such as:", *names])
        )
    cell, arms = fitting.popitem()
    count = max(design.replicates_of(cell, arm) for arm in arms)
    if not 0 <= (replicate or 0) < count:
        raise InputError(f"there is no replicate {replicate}: they run from 0 to {count - 1:,}")
    return cell, arms, int(replicate or 0)


def _fitting(
    design: Design, cell_id: str, settings: Mapping[str, Any]
) -> dict[Settings, tuple[Settings, ...]]:
    cells = {cell: arms for cell, arms in design.cells.items() if key(cell).startswith(cell_id)}
    if not cells:
        raise InputError(f"the design has no cell {cell_id}")
    study = design.study
    for typed, wanted in settings.items():
        name = python_name(typed)
        if name not in {**study.axes, **study.methods}:
            raise unknown("axis", typed, map(config_name, [*study.axes, *study.methods]))
        among = list(cells) if name in study.axes else [arm for arms in cells.values() for arm in arms]
        fit = {each for each in among if _is(values(each)[name], wanted)}
        if not fit:
            levels = listing(dict.fromkeys(labels(each)[name] for each in among))
            raise InputError(f"no cell that fits has {typed}={wanted}. Choose from: {levels}.")
        narrowed = {c: tuple(arm for arm in arms if c in fit or arm in fit) for c, arms in cells.items()}
        cells = {cell: arms for cell, arms in narrowed.items() if arms}
    return cells


def _is(level: Any, wanted: Any) -> bool:
    """Whether a level is the one wanted, which is a value or the text that a table shows."""
    shown = level.label if isinstance(level, Level) else level
    if isinstance(shown, bool):
        return str(shown).lower() == str(wanted).lower()
    if isinstance(shown, int | float):
        return pd.to_numeric(str(wanted), errors="coerce") == shown
    return str(shown) == str(wanted)


def _traced(pool: Pool, span: Span, errors: Sequence[str | None]) -> tuple[Any, list[str | None]]:
    """Return the replicate's data, and each arm's traceback, by calling the study in this process.

    An arm that has just crashed or timed out is not called again.
    """
    design = pool.design
    steps = Steps(design.study, design.seed, span.cell, span.arms)
    tracebacks: list[str | None] = []
    block, index = divmod(span.start, steps.block)
    left = max(design.replicates_of(span.cell, arm) for arm in span.arms) - block * steps.block
    size = min(steps.block, left) if design.study.part_blocks else steps.block
    fatal = [str(error).startswith((TIMED_OUT, f"{Died.__name__}: ")) for error in errors]
    with study_conditions(design.study):
        for arm, is_fatal in enumerate(fatal):
            try:
                if errors[arm] and not is_fatal:
                    steps.results(block, size, arm, index)
                tracebacks.append(None)
            except (Exception, SystemExit) as error:
                tracebacks.append(_from_the_study(error))
        try:
            is_safe = not all(fatal) or pool.call(_can_draw, span.cell, block, size)
            data = steps.generate(block, size) if is_safe else None
        except (Exception, SystemExit):
            data = None
    return _one_of(data, index, size) if design.study.vectorised else data, tracebacks


def _can_draw(design: Design, cell: Settings, block: int, size: int) -> bool:
    """On a worker: whether `generate` returns, without a crash or a timeout."""
    drawing = Step(Steps(design.study, design.seed, cell, ()).generate, "generate")
    return not isinstance(drawing(block, size), BaseException)


def _from_the_study(error: BaseException) -> str:
    """The traceback without the engine's own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _ENGINE:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _matches(store: Store, span: Span, results: pa.Table, volatile: Sequence[str]) -> list[bool | None]:
    """For each arm, whether its row equals the stored one in every digit, or None if none is stored."""
    stored = iter(store.read(span).to_pylist())
    lacking = store.index.count_missing(store.index.keys_of([span]))
    return [
        None if lacks else not any(differences([next(stored)], [new], 0, volatile))
        for lacks, new in zip(lacking, results.to_pylist(), strict=True)
    ]


def _one_of(data: Any, index: int, size: int) -> Any:
    """Take one replicate from each array, table or other sequence that is as long as the block."""
    if isinstance(data, dict):
        return {name: _one_of(item, index, size) for name, item in data.items()}
    if isinstance(data, tuple):
        items = [_one_of(item, index, size) for item in data]
        return data._make(items) if hasattr(data, "_make") else tuple(items)
    if not hasattr(data, "__getitem__") or isinstance(data, str) or length_hint(data) != size:
        return data
    return getattr(data, "iloc", data)[index]
