"""The look that every figure shares, and how figures are saved."""

import io
import logging
import re
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette. Pair a colour with the marker or line of the same index: never use colour alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
LINES = ("-", "--", "-.", ":")
FORMATS = (".pdf", ".svg", ".png")
MISSING_GLYPH = "Glyph .* missing"
log = logging.getLogger("simstudy")


def panels(rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (4.0, 3.2), **grid: Any) -> Any:
    """Return a figure and its 2-d array of axes, each `size` inches. No global state of pyplot is touched."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **grid)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
    # A notebook draws a figure by itself only once pyplot has been used.
    figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
    return figure, axes


def _png(figure: "Figure") -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def literal(label: object) -> str:
    """Keep a user's label from being read as mathematics."""
    return str(label).replace("$", r"\$")


def check_figure_path(path: str | Path) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"cannot save a figure as {path}: the name must end in {', '.join(FORMATS)}")


def save(figure: "Figure", path: str | Path) -> None:
    """Save as PDF, SVG or PNG, by the file's ending. PDF embeds TrueType fonts, as journals ask."""
    from matplotlib import rc_context

    check_figure_path(path)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", MISSING_GLYPH)
        figure.savefig(path, dpi=200)
    if (
        any(re.match(MISSING_GLYPH, str(each.message)) for each in caught)
        and Path(path).suffix.lower() != ".svg"
    ):
        log.warning(f"The font lacks some characters of the labels in {path}. An SVG file would keep them.")
