"""A run as a notebook shows it: its findings, and its first figures."""

from itertools import islice

from simstudy.reporting.figures import plots
from simstudy.reporting.figures.rendering import drawn
from simstudy.reporting.findings import cautions, findings
from simstudy.reporting.page import rendered
from simstudy.reporting.selection import EVERYTHING, views
from simstudy.summary.run import Run

_FIGURES = 6


def as_html(run: Run) -> str:
    found = views(run)
    every = (
        plot for i, view in enumerate(found.values()) for plot in plots(run, view, EVERYTHING, main=i == 0)
    )
    figures = [drawn(plot) for plot in islice(every, _FIGURES)]
    words = {"cautions": cautions(run), "findings": findings(run, found, run.summary)}
    return rendered("notebook.html.jinja", path=run.path, figures=figures, **words)
