"""Turning a plot into SVG for a page, and into files. Most of a report's time is spent here."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib

from simstudy import style
from simstudy.reporting.figures import Plot

_SETTINGS: Any = {
    "svg.fonttype": "none",  # text stays text, so that a browser finds any glyph
    "svg.hashsalt": "simstudy",
    "text.usetex": False,
    "text.hinting": "none",  # as in the vector formats, and several times quicker to measure
    "axes.titley": 1.0,  # or each title is placed by measuring its whole panel
}


def drawn(plot: Plot, paths: Sequence[Path] = ()) -> dict[str, Any]:
    """The caption and the SVG, in base 64, that a page shows. The figure is saved to the `paths` too."""
    svg = io.BytesIO()
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", style.MISSING_GLYPH)
        figure = plot.draw()
        _lay_out(figure)
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        for path in paths:
            style.save(figure, path)
    return {"caption": plot.caption, "svg": base64.b64encode(svg.getvalue()).decode()}


def _lay_out(figure: Any) -> None:
    """Place the panels once for all formats, measuring only what can take up room."""
    for axes in figure.axes:
        axes.spines[:].set_in_layout(False)
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)  # or it is placed by measuring every tick's label
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)
