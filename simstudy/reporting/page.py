"""A run's report: one self-contained HTML page, and its figures and tables as files."""

import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from simstudy import atomic, style
from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name
from simstudy.engine.design.config import STUDY_SUFFIXES
from simstudy.errors import counted, listing
from simstudy.files import writing
from simstudy.reporting import tables
from simstudy.reporting.figures import plots
from simstudy.reporting.figures.rendering import drawn
from simstudy.reporting.findings import cautions, failures, findings
from simstudy.reporting.labels import labelled, levels_of, varying
from simstudy.reporting.selection import EVERYTHING, Choices, selected, views
from simstudy.reporting.view import EFFECTIVE, FAILED, FREEDOM, View
from simstudy.summary.run import Run

FORMATS = tuple(suffix[1:] for suffix in (*style.FORMATS, *writing.FORMATS))
_FIGURES, _TABLE_VALUES, _TABLE_ARMS, _CONFIG_CHARACTERS = 20, 40_000, 60, 50_000  # at most, on the page


def write_report(
    run: Run, choices: Choices = EVERYTHING, formats: Sequence[str] = (), to: Path | None = None
) -> Path:
    """Write the page, save the figures and tables in these `formats`, and return the page's path.

    `RUN/report.html` is always of the whole, finished design. Any other page goes with the saved files.
    """
    folder, found = export_folder(run, choices, to), views(run, choices)
    page = (run.path if choices == EVERYTHING and run.finished and not to else folder) / "report.html"
    captions = _save_tables(found, choices, [f for f in formats if f".{f}" in writing.FORMATS], folder)
    figures: list[dict[str, Any]] = []
    for i, (stem, view) in enumerate(zip(_stems(found), found.values(), strict=True)):
        if len(figures) >= _FIGURES and not formats:
            break
        for plot in plots(run, view, choices, main=i == 0):
            paths = [folder / f"{stem}-{plot.kind}.{f}" for f in formats if f".{f}" in style.FORMATS]
            figures.append(drawn(plot, paths))
            captions |= {path.stem: plot.caption for path in paths}
    if captions:
        mark = "" if run.finished else "Unfinished run. "
        marked = [(name, mark + text) for name, text in captions.items()]
        writing.write_table(pd.DataFrame(sorted(marked), columns=["file", "caption"]), folder / "captions.md")
    page.parent.mkdir(parents=True, exist_ok=True)
    atomic.replace(page, _page(run, found, figures, choices).encode())
    return page


def export_folder(run: Run, choices: Choices, to: Path | None) -> Path:
    """Where figures and tables are saved."""
    return to or run.path / "export" / ("" if run.finished else "unfinished") / _folder_name(choices.where)


def _save_tables(
    found: dict[str, View], choices: Choices, formats: list[str], folder: Path
) -> dict[str, str]:
    """Save a table for each measure, and one of all if the user laid it out. Return their captions."""
    parts = {f"{stem}-table": [view] for stem, view in zip(_stems(found), found.values(), strict=True)}
    if choices.lays_out_table and found:
        parts["table"] = [*found.values()]
    for stem, its_views in parts.items():
        for suffix in formats:
            if stem == "table" or suffix in ("md", "tex"):
                options = {"numbers": suffix not in ("md", "tex"), "grouped": suffix == "tex"}
                table = tables.every_value(its_views, choices.rows, choices.columns, **options)
            else:
                table = _long_table(its_views[0])
            writing.write_table(table, folder / f"{stem}.{suffix}")
    return {stem: table_caption(its_views) for stem, its_views in parts.items() if formats}


def _long_table(view: View) -> pd.DataFrame:
    """The measure's lines of the summary, with the number that `failed` if any did."""
    lines = view.with_lost(view.lines)
    unwanted = ["measure", FREEDOM, EFFECTIVE]
    if not lines[FAILED].any():
        unwanted.append(FAILED)
    if view.averaged:
        unwanted.append("cell_id")
    lines = lines.drop(columns=unwanted, errors="ignore")
    return lines if "failed" in lines else lines.rename(columns={FAILED: "failed"})


def _folder_name(where: Mapping[str, Any]) -> str:
    """Such as `N=10,method=wald+pooled`, so that one part of a design does not overwrite another."""
    levels = {name: each if isinstance(each, list | tuple) else [each] for name, each in where.items()}
    text = ",".join(f"{config_name(name)}={'+'.join(map(shown, each))}" for name, each in levels.items())
    safe = re.sub(r"[^\w=,+.-]+", "_", text)[:80]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"


def table_caption(found: Sequence[View]) -> str:
    """What a table of these measures shows, and what its marks mean."""
    text = "; ".join(view.heading for view in found)
    if len({view.scope for view in found}) == 1:  # which then is said once
        text = ", ".join([found[0].capitalised, *(view.title for view in found[1:])])
        if found[0].scope:
            text += f" ({found[0].scope})"
    text += ", with Monte Carlo errors."
    if any(view.off.any() for view in found):
        text += " A star marks a value that misses its nominal one by more than chance explains."
    if any(view.with_lost(view.lines)[FAILED].any() for view in found):
        text += " Replicates that failed are counted, and left out of the measures."
    return text


def _stems(names: Iterable[str]) -> list[str]:
    """A safe and distinct file name for each measure."""
    stems: list[str] = []
    for name in names:
        stem = re.sub(r"\W+", "_", name.lower()).strip("_")[:60] or "measure"
        stems.append(f"{stem}-{len(stems) + 1}" if stem in stems else stem)
    return stems


def _page(run: Run, found: dict[str, View], figures: list[dict[str, Any]], choices: Choices) -> str:
    where, every = choices.where, [*found.values()]
    manifest, design = run.folder.manifest, selected(run, run.design, where)
    summary = selected(run, run.summary, where)
    laid_out = None
    if choices.lays_out_table and every:
        table = tables.every_value(every, choices.rows, choices.columns)
        laid_out = (table_caption(every), table) if table.size <= _TABLE_VALUES else None
    config = (run.path / "config.yaml").read_text("utf-8")
    return rendered(
        "report.html.jinja",
        manifest=manifest,
        size=_size(design),
        where="; ".join(f"{config_name(name)} = {_levels(summary, name)}" for name in where),
        cautions=cautions(run),
        findings=findings(run, found, summary),
        failures=failures(summary),
        laid_out=laid_out,
        design=_design(run, design),
        figures=figures[:_FIGURES],
        tables=list(_tables(found.values())),
        troubles=_troubles(run, design),
        command=f"simstudy run {shlex.quote(str(run.path / 'config.yaml'))} out=runs/again",
        is_object=_is_object(config, manifest["study_version"]),
        config=config if len(config) <= _CONFIG_CHARACTERS else None,
    )


def rendered(template: str, **values: Any) -> str:
    """Fill in one of the templates beside this file. Users' text is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template).render(values)


def _is_object(config: str, version: str) -> bool:
    """Whether no command can name the study: it has no file, and not the plain version of a built-in one."""
    study = yaml.safe_load(config.partition("\nseed:")[0])["study"]
    return not (str(study).endswith(STUDY_SUFFIXES) or version.isdigit())


def _size(design: pd.DataFrame) -> str:
    counts = design["replicates"]
    each = counted(counts.max(), "replicate")
    if counts.min() < counts.max():
        each = f"{counts.min():,} to {each}"
    cells = counted(design["cell_id"].nunique(), "cell")
    return f"{cells}, {counted(design['arm_id'].nunique(), 'method')}, {each} of each"


def _levels(design: pd.DataFrame, name: str) -> str:
    return listing([shown(level) or "none" for level in levels_of(design[name])], 40)


def _design(run: Run, design: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for group, role in (("axes", "data"), ("methods", "analysis")):
        for name in [name for name in run.folder.manifest[group] if design[name].notna().any()]:
            model = name.removeprefix("true_")
            same = model != name and model in design and design[name].equals(design[model])
            rows.append((config_name(name), role, f"as {model}" if same else _levels(design, name)))
    return pd.DataFrame(rows, columns=["axis", "sets the", "levels"])


def _tables(found: Iterable[View]) -> Iterator[tuple[View, pd.DataFrame | None, pd.DataFrame | None]]:
    """Each measure by arm, if it has several cells, and in full while the page has room."""
    room = _TABLE_VALUES
    for view in found:
        cells, arms = view.cell_count, view.arm.nunique()
        size = cells * (arms + len(view.axes))
        full = tables.every_value([view]) if size <= room and arms <= _TABLE_ARMS else None
        room -= 0 if full is None else size
        yield view, tables.by_arm(view, _TABLE_ARMS) if cells > 1 or full is None else None, full


def _troubles(run: Run, design: pd.DataFrame) -> pd.DataFrame:
    manifest, found = run.folder.manifest, run.troubles(design.index)
    examples = run.design.loc[found["group"]]
    names = varying(run.design, [*manifest["axes"], *manifest["methods"]])
    return pd.DataFrame(
        {
            "": found["kind"],
            "rows": found["rows"].map("{:,}".format),
            "message": found["message"],
            "first in": labelled(examples, names).to_numpy(),
            "cell_id": examples["cell_id"].to_numpy(),
            "replicate": found["replicate"],
        }
    )
