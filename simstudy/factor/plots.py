"""The scree plot, the heat map of loadings and the biplot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.factor.parallel_analysis import ParallelAnalysis
from simstudy.style import COLOURS, LINES, MARKERS, literal, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROOTS, MOST_NAMES, MOST_ARROWS, MOST_POINTS = 30, 40, 36, 5000
RING = 0.56  # the radius of the biplot's circle of names, as a share of the frame
NAME_ANGLE = 0.16  # the least angle between two names on it, in radians


def overview(
    parallel: ParallelAnalysis,
    loadings: np.ndarray,
    variables: Sequence[str],
    factors: Sequence[str],
    scores: np.ndarray | None,
) -> "Figure":
    """The three panels, for loadings (n, k) of standardised variables. One factor has no biplot."""
    height = np.clip(0.16 * len(variables) + 1, 4.0, 7.0)
    figure, (axes,) = panels(1, 3 if len(factors) > 1 else 2, size=(4.4, height))
    factors = _labels(factors, 12)
    scree(axes[0], parallel)
    heat_map(axes[1], loadings, _labels(variables, 24), factors)
    if len(factors) > 1:
        biplot(axes[2], loadings[:, :2], _labels(variables, 10), factors, scores)
    return figure


def scree_figure(parallel: ParallelAnalysis) -> "Figure":
    figure, ((axes,),) = panels(1, 1, size=(4.4, 4.0))
    scree(axes, parallel)
    return figure


def _labels(names: Sequence[str], width: int) -> list[str]:
    """Shorten long names by cutting out their middle, since names often differ only at the end."""
    return [literal(name if len(name) <= width else f"{name[: width - 4]}…{name[-3:]}") for name in names]


def scree(axes: Any, parallel: ParallelAnalysis) -> None:
    shown = np.arange(min(max(MOST_ROOTS, parallel.keep + 5), len(parallel.eigenvalues)))
    axes.plot(shown + 1, parallel.eigenvalues[shown], color=COLOURS[0], marker=MARKERS[0], label="observed")
    axes.plot(
        shown + 1, parallel.thresholds[shown], color=COLOURS[1], ls=LINES[1], label="chance, 95th percentile"
    )
    axes.set(xlabel="Number", ylabel="Eigenvalue of the correlations")
    axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    axes.set_title(f"Scree plot: parallel analysis keeps {parallel.keep}")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)


def heat_map(axes: Any, loadings: np.ndarray, names: Sequence[str], factors: Sequence[str]) -> None:
    limit = max(1.0, abs(loadings).max())
    image = axes.imshow(
        loadings, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    rows, columns = slice(None, None, -(-len(names) // MOST_NAMES)), slice(None, None, -(-len(factors) // 10))
    axes.set_yticks(range(len(names))[rows], names[rows], fontsize=8)
    axes.set_xticks(range(len(factors))[columns], factors[columns], fontsize=8)
    axes.set_title("Loadings")
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
    if len(names) <= MOST_NAMES and len(factors) <= 6:
        for (i, j), value in np.ndenumerate(loadings):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(j, i, f"{value:z.2f}", ha="center", va="center", fontsize=7, color=colour)


def biplot(
    axes: Any, loadings: np.ndarray, names: Sequence[str], factors: Sequence[str], scores: np.ndarray | None
) -> None:
    """The longest rows of the loadings as arrows, over standardised scores shrunk to the same frame."""
    limit = 1.1 * np.hypot(*loadings.T).max() / RING
    if scores is not None:
        points = scores[:: -(-len(scores) // MOST_POINTS), :2] / np.maximum(scores[:, :2].std(axis=0), 1e-300)
        shrink = RING * limit / np.hypot(*points.T).max()
        axes.scatter(*(shrink * points.T), s=6, color=COLOURS[7], alpha=0.5, linewidths=0)
        units = (lambda loading: loading / shrink, lambda score: score * shrink)
        axes.secondary_xaxis("top", functions=units).set_xlabel("Standardised score", color="0.4")
        axes.secondary_yaxis("right", functions=units)
    _arrows(axes, loadings, names, RING * limit)
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    axes.set(xlabel=f"Loading on {factors[0]}", ylabel=f"Loading on {factors[1]}")
    axes.set_title(f"Biplot, the {MOST_ARROWS} longest arrows" if len(names) > MOST_ARROWS else "Biplot")


def _arrows(axes: Any, tips: np.ndarray, names: Sequence[str], radius: float) -> None:
    """The names stand round a circle, pointing outwards, and a thin line joins each to its arrow."""
    shown = np.argsort(-np.hypot(*tips.T))[:MOST_ARROWS]
    for i, angle in zip(shown, spread(np.arctan2(tips[shown, 1], tips[shown, 0]), NAME_ANGLE), strict=True):
        place = radius * np.array([np.cos(angle), np.sin(angle)])
        arrow = {"arrowstyle": "->", "color": COLOURS[0], "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", tips[i], (0, 0), arrowprops=arrow)
        axes.plot(*np.transpose([tips[i], place]), color="0.5", linewidth=0.4)
        leftward = place[0] < 0
        slant = {"rotation": np.degrees(angle) + 180 * leftward, "rotation_mode": "anchor"}
        axes.text(*(1.03 * place), names[i], ha="right" if leftward else "left", va="center", size=7, **slant)


def spread(angles: np.ndarray, gap: float) -> np.ndarray:
    """Move angles as little as possible, in their order round the circle, until they are `gap` apart."""
    from scipy.optimize import isotonic_regression

    ordered = np.sort(angles)
    first = ordered[np.diff(ordered, prepend=ordered[-1] - 2 * np.pi).argmax()]  # after the widest gap
    turned, steps = (angles - first) % (2 * np.pi), gap * np.arange(len(angles))
    order = np.argsort(turned)
    moved = isotonic_regression(turned[order] - steps).x
    middle, room = (moved[0] + moved[-1]) / 2, np.pi - gap * len(angles) / 2
    turned[order] = moved.clip(middle - room, middle + room) + steps
    return first + turned
