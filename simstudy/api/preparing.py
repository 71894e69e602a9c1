"""From what the user gave to a checked design."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simstudy.engine.design.cells import Design, Options, read_design
from simstudy.engine.design.config import Config, compose
from simstudy.engine.design.study import Study
from simstudy.studies import find_study


def prepare(design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]) -> tuple[Design, Options]:
    """Check a design: a preset, a file, a config as a dict, a study, or None for the default preset.

    >>> design, options = prepare("quick", ["grid.N=70"], {"replicates": 10})
    >>> len(design.cells), design.rows, options.out.name
    (2, 180, 'quick')
    """
    return read_design(*config_and_study(design, overrides, settings))


def config_and_study(
    design: Any, overrides: Sequence[Any], settings: Mapping[str, Any]
) -> tuple[Config, Study]:
    """Compose the config and load its study, without yet checking one against the other."""
    if design is None:
        design = {} if "study" in settings else "paper"
    elif not isinstance(design, str | Path | Mapping):
        design = {"study": design}
    flat = [each for typed in overrides for each in ([typed] if isinstance(typed, str) else typed)]
    config = compose(design, flat, **settings)
    study = find_study(config.get("study") or "identifiability")
    if own := getattr(study, "design", None):
        config = compose(design, flat, own, **settings)
    if isinstance(design, Mapping) and "out" not in design and config["out"] == "runs/design":
        config["out"] = f"runs/{study.name}"
    return config, study


def files_named(design: str | None, overrides: Sequence[str]) -> Iterator[str]:
    """The files from which a design takes levels, as `{file: ...}`."""
    for grid in compose(design or "paper", list(overrides))["grid"]:
        for typed in grid.values():
            for level in typed if isinstance(typed, list) else [typed]:
                if isinstance(level, Mapping) and "file" in level:
                    yield str(Path(str(level["file"])).expanduser())
