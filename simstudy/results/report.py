"""A run's report: one self-contained HTML page, and its figures and tables as files."""

import base64
import io
import os
import re
import shlex
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from simstudy import atomic, style
from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name, python_name
from simstudy.errors import listing, unknown
from simstudy.files import writing
from simstudy.results import console, digest
from simstudy.results.figures import Plot, plots
from simstudy.results.findings import findings
from simstudy.results.run import Run
from simstudy.results.view import View, labelled, levels_of, selected, varying, views

FORMATS = tuple(suffix[1:] for suffix in (*style.FORMATS, *writing.FORMATS))
_FIGURES, _TABLE_VALUES, _TABLE_ARMS, _CONFIG_CHARACTERS = 20, 40_000, 60, 50_000  # at most, on the page


def report(
    run: str | os.PathLike[str],
    *,
    formats: str | Sequence[str] = (),
    where: Mapping[str, Any] | None = None,
    to: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a finished run's report, and return the page's path.

    Args:
        run: The run, or its folder.
        formats: Also save each figure as `pdf`, `svg` or `png`, and each table as `csv`, `md` or `tex`.
        where: Keep only these levels, such as `{"n": 12, "method": ["wald", "pooled"]}`.
        to: The folder for what is saved: `RUN/export` by default, or a folder in it named after `where`.
            Given either, the page goes there too, so that `RUN/report.html` is always of the whole design.
    """
    run = run if isinstance(run, Run) else Run(Path(run))
    formats = [formats] if isinstance(formats, str) else formats
    for name in set(formats) - set(FORMATS):
        raise unknown("format", name, FORMATS)
    folder, found = Path(to or run.path / "export" / _folder_name(where or {})), views(run, where)
    page = (folder if to or where else run.path) / "report.html"
    figures: list[dict[str, Any]] = []
    captions: dict[str, str] = {}
    with _drawing():
        for i, (stem, view) in enumerate(zip(_stems(found), found.values(), strict=True)):
            for plot in plots(run, view, main=i == 0) if formats or len(figures) < _FIGURES else []:
                paths = [folder / f"{stem}-{plot.kind}.{f}" for f in formats if f".{f}" in style.FORMATS]
                figures.append(_drawn(plot, paths))
                captions |= {path.stem: plot.caption for path in paths}
            for name in [f for f in formats if f".{f}" in writing.FORMATS]:
                table = (
                    digest.every_value(view) if name in ("md", "tex") else view.lines.drop(columns="measure")
                )
                writing.write_table(table, folder / f"{stem}-table.{name}")
                captions[f"{stem}-table"] = _table_caption(view)
    if captions:
        writing.write_table(
            pd.DataFrame(captions.items(), columns=["file", "caption"]), folder / "captions.md"
        )
    page.parent.mkdir(parents=True, exist_ok=True)
    atomic.replace(page, _page(run, found, figures, where).encode())
    return page


def write_report(run: Run) -> Path:
    """Write `report.html` in the run's folder."""
    return report(run)


def _folder_name(where: Mapping[str, Any]) -> str:
    """Such as `N=10,method=wald+pooled`, so that one part of a design does not overwrite another."""
    levels = {name: each if isinstance(each, list | tuple) else [each] for name, each in where.items()}
    text = ",".join(f"{name}={'+'.join(map(shown, each))}" for name, each in levels.items())
    safe = re.sub(r"[^\w=,+.-]+", "_", text)[:80]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"


def _table_caption(view: View) -> str:
    starred = " A star marks a value that misses its nominal one by more than chance explains."
    return f"{view.heading}, with Monte Carlo errors.{starred * bool(view.off.any())}"


def _stems(names: Iterable[str]) -> list[str]:
    """A safe and distinct file name for each measure."""
    stems: list[str] = []
    for name in names:
        stem = re.sub(r"\W+", "_", name.lower()).strip("_")[:60] or "measure"
        stems.append(f"{stem}-{len(stems) + 1}" if stem in stems else stem)
    return stems


@contextmanager
def _drawing() -> Iterator[None]:
    """Draw alike whatever the user's settings are. Text stays text in SVG, so a browser finds any glyph."""
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "simstudy", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", style.MISSING_GLYPH)
        yield


def _drawn(plot: Plot, paths: list[Path]) -> dict[str, Any]:
    figure, svg = plot.draw(), io.BytesIO()
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)  # or each saving would lay it out and draw it an extra time
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    for path in paths:
        style.save(figure, path)
    return {"caption": plot.caption, "svg": base64.b64encode(svg.getvalue()).decode()}


def _page(
    run: Run, found: dict[str, View], figures: list[dict[str, Any]], where: Mapping[str, Any] | None
) -> str:
    manifest, design = run.folder.manifest, selected(run, run.design, where)
    config = (run.path / "config.yaml").read_text("utf-8")
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    options: dict[str, Any] = {
        "trim_blocks": True,
        "lstrip_blocks": True,
        "undefined": jinja2.StrictUndefined,
    }
    return jinja2.Template(template, autoescape=True, **options).render(
        manifest=manifest,
        size=_size(design),
        where=where and "; ".join(f"{name} = {_levels(design, name)}" for name in where),
        findings=zip(found.values(), findings(found).values(), strict=True),
        design=_design(run, design),
        figures=figures[:_FIGURES],
        tables=list(_tables(found.values())),
        failures=console.failures(selected(run, run.summary, where)),
        troubles=_troubles(run, design),
        command=f"simstudy run {shlex.quote(str(run.path / 'config.yaml'))} out=runs/again",
        is_object=len(manifest["study_version"]) == 16 and ".py" not in config.partition("\nseed")[0],
        config=config if len(config) <= _CONFIG_CHARACTERS else None,
    )


def _size(design: pd.DataFrame) -> str:
    counts = design["replicates"]
    each = f"{counts.min():,} to " * bool(counts.min() < counts.max()) + digest.counted(
        counts.max(), "replicate"
    )
    cells = digest.counted(design["cell_id"].nunique(), "cell")
    return f"{cells}, {digest.counted(design['arm_id'].nunique(), 'arm')}, {each} of each"


def _levels(design: pd.DataFrame, name: str) -> str:
    return listing([shown(level) or "none" for level in levels_of(design[python_name(name)])], 40)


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
        cells, arms = view.lines["cell_id"].nunique(), view.arm.nunique()
        size = cells * (arms + len(view.axes))
        full = digest.every_value(view) if size <= room and arms <= _TABLE_ARMS else None
        room -= 0 if full is None else size
        yield view, digest.by_arm(view, _TABLE_ARMS) if cells > 1 or full is None else None, full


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
