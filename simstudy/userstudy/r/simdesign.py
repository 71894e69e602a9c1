"""A script for R's SimDesign (Chalmers and Adkins 2020) as a study.

The script runs up to its call of `runSimulation`, whose arguments `simdesign.R` takes instead.
"""

import hashlib
import json
import logging
import math
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design.axes import python_name
from simstudy.engine.design.study import RESERVED, SUMMARY_COLUMNS, SUPPLIED, Settings
from simstudy.errors import InputError, listing
from simstudy.summary.measure import Measure
from simstudy.summary.resampling import RESAMPLES
from simstudy.userstudy.r import to_r
from simstudy.userstudy.r.method import RMethod
from simstudy.userstudy.r.process import RError

log = logging.getLogger("simstudy")
_CALL = re.compile(r"(?<![\w.])(SimDesign:::?)?runSimulation(?=\s*\()")
_SAFE = "The stored rows are safe: mend it, and run again."
_TAKEN = RESERVED.union(SUMMARY_COLUMNS, *SUPPLIED.values(), {"failures", "seconds", "parameter", "prepared"})


@dataclass(frozen=True)
class _Function(RMethod):
    """A function of `simdesign.R`. Its code is only what decides the rows, not the whole script."""

    deciding: str = ""

    @property
    def code(self) -> str:
        return self.deciding


def study_of(path: Path) -> SimpleNamespace:
    """The names of a study, from a SimDesign script."""
    script = _intercepted(path.expanduser())
    try:
        return _study(script)
    except ImportError as error:  # which names the script
        raise InputError(str(error)) from None
    except RError as error:
        raise InputError(f"{path}: {error}") from None


def _intercepted(path: Path) -> _Function:
    """The script, with `simdesign.R` before it on its first line, so that its lines keep their numbers."""
    if not path.is_file():
        raise InputError(f"there is no R script {path}")
    script = RMethod.of(path, "")
    calls = len(_CALL.findall(script.code))
    if not _CALL.search(script.text) or not calls:
        raise InputError(
            f"{path} does not call runSimulation, so it is no SimDesign script. To use its functions in a "
            "study, name them with simstudy.r_method."
        )
    if calls > 1:
        log.warning(f"{path} calls runSimulation {calls} times. Only the first call that it reaches is run.")
    adapter = json.dumps(Path(__file__).with_suffix(".R").read_text("utf-8"))
    text = f"eval(parse(text = {adapter})); " + _CALL.sub(".simstudy_capture", script.text)
    return _Function(script.path, "", text, script.sourced)


def _study(script: _Function) -> SimpleNamespace:
    described = replace(script, function=".simstudy_describe")()
    if re.search(r"\bREPLICATION\b", described["code"]):
        raise InputError("condition$REPLICATION is not supplied: a replicate has only its random numbers")
    if described["ignored"]:
        log.warning(f"These arguments of runSimulation are not used: {listing(described['ignored'], 30)}.")
    script = replace(script, deciding=hashlib.sha256(described["code"].encode()).hexdigest())
    grid = _grid(described["design"] or {})
    axes = tuple(python_name(name) for name in grid)
    study = SimpleNamespace(
        name=Path(script.path).stem,
        generate=partial(_generate, replace(script, function=".simstudy_generate", converted=False), axes),
        analyse=partial(_analyse, replace(script, function=".simstudy_analyse"), axes),
        ragged=True,
    )
    if described["summarised"]:
        study.measures = _measures(script, axes, grid)
    counts = [int(count) for count in described["replications"]]
    study.grid = grid.assign(replicates=counts) if len(set(counts)) > 1 else grid
    study.replicates = counts[0]
    if described["seed"]:
        study.seed = abs(int(described["seed"][0]))
    return study


def _grid(design: dict[str, list[Any]]) -> pd.DataFrame:
    """The design, under names that an override can type. Without a design there is one condition."""
    columns = {_free(re.sub(r"\W", "_", name)): _levels(column) for name, column in design.items()}
    return pd.DataFrame(columns or {"condition": [1]}, dtype=object)


def _levels(column: list[Any]) -> list[Any]:
    """R has no type for sizes such as 20, so a column of whole numbers above 1 is taken to hold them."""
    levels = [None if isinstance(level, float) and math.isnan(level) else level for level in column]
    present = [level for level in levels if level is not None]
    if all(isinstance(level, float) and level.is_integer() and level > 1 for level in present):
        return [None if level is None else int(level) for level in levels]
    return levels


def _free(name: str, axes: tuple[str, ...] = ()) -> str:
    """The name, with `_` after it if simstudy or an axis has it already."""
    return f"{name}_" if name in _TAKEN or python_name(name) in axes else name


def _generate(function: _Function, axes: tuple[str, ...], rng: np.random.Generator, cell: Settings) -> Any:
    """The script's Generate. Its data reach Analyse as R's own bytes."""
    return function(tuple(getattr(cell, name) for name in axes), rng=rng)


def _analyse(
    function: _Function, axes: tuple[str, ...], data: Any, cell: Settings, rng: np.random.Generator
) -> dict[str, Any]:
    results = function(data, tuple(getattr(cell, name) for name in axes), rng=rng)
    return {_free(name, axes): value for name, value in results.items()}


def _measures(script: _Function, axes: tuple[str, ...], grid: pd.DataFrame) -> list[Measure]:
    """A measure for each number that Summarise gives, found by trying it in each condition."""
    names_in = replace(script, function=".simstudy_measure_names")
    names = dict.fromkeys(name for row in grid.itertuples(index=False) for name in names_in(tuple(row)))
    summarise = _Summarise(replace(script, function=".simstudy_summarise"), axes, tuple(names))
    return [
        Measure(name=_free(name, axes), kind="custom", inputs=(), statistic=partial(summarise, name))
        for name in names
    ]


class _Summarise:
    """The script's Summarise, with bootstrap errors. One call of R serves all the measures of a cell."""

    def __init__(self, function: _Function, axes: tuple[str, ...], names: tuple[str, ...]) -> None:
        self._function, self._axes, self._names = function, axes, names
        self._found: dict[bytes, dict[str, Any]] = {}

    def __call__(self, name: str, rows: pd.DataFrame) -> tuple[float, float]:
        key = to_r.digest(rows)
        if key not in self._found:
            self._found[key] = self._of(rows)
        estimate, error = self._found[key].get(name, (math.nan, math.nan))
        return float(estimate), float(error)

    def _of(self, rows: pd.DataFrame) -> dict[str, Any]:
        first = [rows[axis].iloc[0] if axis in rows else None for axis in self._axes]
        levels = tuple(None if pd.isna(level) else level for level in first)
        results = rows.drop(columns=[*self._axes, *_TAKEN], errors="ignore")
        results.columns = [name[:-1] if name == _free(name[:-1], self._axes) else name for name in results]
        try:
            found = self._function(levels, results, RESAMPLES) or {}
        except RError as error:
            raise InputError(f"Summarise failed: {error}. {_SAFE}") from None
        if further := [name for name in found if name not in self._names]:
            raise InputError(
                f"Summarise gives {listing(further)} for some results only. It must give the same names "
                f"whatever a condition's results are, as table(factor(x, levels = ...)) does. {_SAFE}"
            )
        return found
