"""A fit's picture: the data by class, each component's contours, and with a chain the classes in time."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy import style
from simstudy.mixture.classification import Classification
from simstudy.mixture.model import Mixture, polar_rotation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VARIABLES, MOST_POINTS, MOST_STEPS = 4, 4000, 400
MASSES = (0.95, 0.8, 0.5)  # the shares of a component that its contours enclose


def draw(model: Mixture, fit: Classification) -> "Figure":
    """A histogram for one variable; otherwise a panel for each pair of the first few."""
    pairs = list(combinations(range(min(model.p, MOST_VARIABLES)), 2))
    markov = fit.path is not None
    across = min(max(len(pairs), 1), 3)
    down = max(len(pairs) // 3, 1)
    figure, axes = style.panels(down + markov, across, size=(6.4 if across == 1 else 4.0, 3.8))
    for panel, pair in zip(axes.flat, pairs, strict=False):
        _scatter(panel, model, fit, list(pair))
    if not pairs:
        _histogram(axes[0, 0], model, fit)
    if markov:
        for panel in axes[-1]:
            panel.remove()
        _timeline(figure.add_subplot(axes[0, 0].get_gridspec()[-1, :]), fit)
    handles, names = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=min(len(names), 4), frameon=False)
    title = f"{model.family}, g = {model.g}" + (", Markov labels" if markov else "")
    if pairs:
        title += "; contours hold 50, 80 and 95%"
    if model.p > MOST_VARIABLES:
        title += f"; the first {MOST_VARIABLES} of {model.p} variables"
    figure.suptitle(title, fontsize="medium")
    return figure


def marginal(mixture: Mixture, j: int, variables: list[int]) -> Mixture:
    """Component j on some variables. It stays in its family, and keeps its entries of μ, Σ and Δ."""
    scale, delta = mixture.scales[j][np.ix_(variables, variables)], mixture.delta[j, variables]
    lower = np.linalg.cholesky(scale)
    whitened = np.linalg.solve(lower, delta)
    slant = whitened / np.sqrt(max(1 - whitened @ whitened, 1e-12))
    skewness = polar_rotation(lower[None])[0] @ slant
    return Mixture(mixture.family, [mixture.locations[j, variables]], [scale], [skewness], mixture.nu)


def _look(j: int) -> tuple[str, str, str]:
    """A class's colour, marker and line. The markers shift each time that the colours run out."""
    turn, place = divmod(j, len(style.COLOURS))
    return (
        style.COLOURS[place],
        style.MARKERS[(j + turn) % len(style.MARKERS)],
        style.LINES[j % len(style.LINES)],
    )


def _span(column: np.ndarray) -> tuple[float, float]:
    """The range to show. It leaves out values so far away that the rest would shrink to a dot."""
    column = column[~np.isnan(column)]
    low, high = np.quantile(column, [0.02, 0.98], method="nearest")
    near = column[(column >= low - 2 * (high - low)) & (column <= high + 2 * (high - low))]
    near = near if high > low else column
    margin = 0.06 * np.ptp(near)
    return near.min() - margin, near.max() + margin


def _count_hidden(panel: Any, values: np.ndarray, spans: list[tuple[float, float]]) -> None:
    low, high = np.transpose(spans)
    if hidden := ((values < low) | (values > high)).any(axis=1).sum():
        panel.set_title(f"{hidden:,} beyond the frame", loc="right", fontsize="small")


def _name(fit: Classification, j: int) -> str:
    return f"class {j + 1} ({fit.shares[j]:.0%})"


def _scatter(panel: Any, model: Mixture, fit: Classification, pair: list[int]) -> None:
    values, rng = fit.data.values[:, pair], np.random.default_rng(0)
    shown = rng.choice(fit.n_obs, min(fit.n_obs, MOST_POINTS), replace=False)
    spans = [_span(column) for column in values.T]
    for j in range(model.g):
        colour, marker, _ = _look(j)
        own = values[shown[fit.labels[shown] == j]]
        panel.scatter(*own.T, s=11, color=colour, marker=marker, alpha=0.5, linewidths=0, label=_name(fit, j))
        component = marginal(model, j, pair)
        draws = component.sample(4000, rng)[0]
        levels = np.quantile(component.log_density(draws), 1 - np.array(MASSES))
        low, high = np.quantile(draws, [0.002, 0.998], axis=0)
        reach = np.clip([low - (high - low) / 6, high + (high - low) / 6], *np.transpose(spans))
        grid = np.stack(np.meshgrid(*np.linspace(reach[0], reach[1], 200).T), axis=-1)
        heights = component.log_density(grid.reshape(-1, 2)).reshape(grid.shape[:2]).clip(levels[0] - 3)
        panel.contour(*grid.transpose(2, 0, 1), heights, levels, colors=colour, linewidths=1, linestyles="-")
    across, up = (style.literal(fit.data.names[k]) for k in pair)
    panel.set(xlim=spans[0], ylim=spans[1], xlabel=across, ylabel=up)
    _count_hidden(panel, values, spans)


def _histogram(panel: Any, model: Mixture, fit: Classification) -> None:
    column = fit.data.values[:, 0]
    span = _span(column)
    edges = np.linspace(*span, int(np.clip(np.sqrt(fit.n_obs) * 1.3, 10, 80)))
    grid, total, below = np.linspace(*span, 600), 0.0, np.zeros(len(edges) - 1)
    for j in range(model.g):
        colour, _, line = _look(j)
        above = below + np.histogram(column[fit.labels == j], edges)[0] / (fit.n_obs * np.diff(edges))
        panel.stairs(above, edges, baseline=below, fill=True, color=colour, alpha=0.3)
        density = fit.shares[j] * np.exp(marginal(model, j, [0]).log_density(grid))
        panel.plot(grid, density, line, color=colour, linewidth=2, label=_name(fit, j))
        total, below = total + density, above
    panel.plot(grid, total, color="black", linewidth=0.8, label="mixture")
    panel.set(xlabel=style.literal(fit.data.names[0]), ylabel="density")
    _count_hidden(panel, fit.data.values, [span])


def _timeline(panel: Any, fit: Classification) -> None:
    """The first variable along the first few hundred steps, marked by the Viterbi path."""
    assert fit.path is not None and fit.data.opens is not None
    first, path = fit.data.in_sequence(np.column_stack([fit.data.values[:, 0], fit.path]))[:MOST_STEPS].T
    steps, breaks = np.arange(1, len(path) + 1), np.flatnonzero(fit.data.opens[1:MOST_STEPS]) + 1
    panel.plot(np.insert(steps, breaks, 0), np.insert(first, breaks, np.nan), color="0.7", linewidth=0.6)
    for place in breaks:
        panel.axvline(place + 0.5, color="0.85", linewidth=0.6, zorder=0)
    for j in range(len(fit.shares)):
        colour, marker, _ = _look(j)
        panel.scatter(
            steps[path == j], first[path == j], s=11, color=colour, marker=marker, linewidths=0, zorder=3
        )
    label = "step, with the sequences end to end" if len(breaks) else "step"
    panel.set(xlabel=label, ylabel=style.literal(fit.data.names[0]), ylim=_span(fit.data.values[:, 0]))
    panel.set_title("Viterbi path", loc="left", fontsize="medium")
    panel.spines[["top", "right"]].set_visible(False)
