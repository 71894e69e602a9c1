"""From what the user gave to a checked design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from simstudy.engine.design.config import Config, compose
from simstudy.engine.design.design import Design, Options, read_design
from simstudy.engine.design.overrides import multirun, read_override
from simstudy.engine.design.study import Study
from simstudy.engine.design.yamls import to_yaml
from simstudy.errors import InputError, option
from simstudy.studies import find_study


class DesignKeys(TypedDict, total=False):
    """The top-level keys of a design, and where to find its files, as keywords. `docs/config.md` has each."""

    study: Any
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame
    exclude: str | Sequence[str] | None
    seed: int
    replicates: int
    precision: float | None
    timeout: float | None
    complete_cases: bool
    trust_edits: bool
    overwrite: bool
    out: str | Path
    workers: int | None
    executor: str | Mapping[str, Any]
    shard: str | None
    report: bool
    config_dir: str | Path | None
    config_name: str | None


def prepare(design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]) -> tuple[Design, Options]:
    """Check a design: a preset, a file, a config as a dict, a study, or None for the default preset.

    >>> design, options = prepare("quick", ["grid.N=70"], {"replicates": 10})
    >>> len(design.cells), design.rows, options.out.name
    (2, 180, 'quick')
    """
    return read_design(*config_and_study(design, overrides, settings))


def prepare_each(
    design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]
) -> list[tuple[Design, Options]]:
    """Check the designs of a multirun: one for each combination of the values swept outside the grid.

    Unless `out` differs between them, each gets a folder such as `seed=1`. It lies in the `out` that was
    typed, or else beside the design's usual folder, which a single run may still want.

    >>> [options.out.as_posix() for _, options in prepare_each("quick", ["seed=1,2"], {})]
    ['runs/quick-multirun/seed=1', 'runs/quick-multirun/seed=2']
    """
    runs = multirun(_flat(overrides))
    prepared = [prepare(design, [each], settings) for each in runs.values()]
    if len({options.out for _, options in prepared}) == len(prepared):
        return prepared
    is_typed = "out" in settings or any(each.key == "out" for run in runs.values() for each in run)
    suffix = "" if is_typed else "-multirun"
    return [
        (checked, replace(options, out=Path(f"{options.out}{suffix}", name)))
        for name, (checked, options) in zip(runs, prepared, strict=True)
    ]


def config_and_study(
    design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]
) -> tuple[Config, Study]:
    """Compose the config and load its study, without yet checking one against the other."""
    design, settings = _source(design, overrides, settings)
    config = compose(design, _flat(overrides), **settings)
    study = find_study(config.get("study") or "identifiability")
    if study.design:
        config = compose(design, _flat(overrides), study.design, **settings)
    if isinstance(design, Mapping) and "out" not in design and config["out"] == "runs/design":
        config["out"] = f"runs/{study.name}"
    return config, study.for_grids(config["grid"])


def config_text(design: str | None, overrides: Sequence[str], settings: Mapping[str, Any]) -> str:
    """The composed config as YAML, before it is checked."""
    config, _ = config_and_study(design, overrides, settings)
    grids = config.pop("grid")
    return to_yaml(config | {"grid": grids[0] if len(grids) == 1 else grids})


def _source(design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The design as `compose` takes it, and the settings that are left."""
    rest = dict(settings)
    if name := rest.pop("config_name", None):
        if design is not None:
            raise InputError(f"name the design once: either {design} or {option('config_name', name)}")
        return name, rest | {"config_dir": rest.get("config_dir") or Path.cwd()}
    if design is None:  # the preset `paper`, unless another study is named
        typed = [each.value for each in map(read_override, _flat(overrides)) if each.key == "study"]
        is_another = "study" in rest or (typed and typed[-1] != "identifiability")
        return {} if is_another else "paper", rest
    return design if isinstance(design, str | Path | Mapping) else {"study": design}, rest


def _flat(overrides: Sequence[Any]) -> list[Any]:
    return [each for typed in overrides for each in ([typed] if isinstance(typed, str) else typed)]


def files_named(design: str | None, overrides: Sequence[str], settings: Mapping[str, Any]) -> Iterator[str]:
    """The files from which a design takes levels, as `{file: ...}`."""
    source, settings = _source(design, overrides, settings)
    for grid in compose(source, overrides, **settings)["grid"]:
        for typed in grid.values():
            for level in typed if isinstance(typed, list) else [typed]:
                if isinstance(level, Mapping) and "file" in level:
                    yield str(Path(str(level["file"])).expanduser())
