"""Figures of a regression: the path of its coefficients, beside the criterion that chose the model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

NAMED = 12  # paths that get a colour and a name; the rest are grey
MOST_DRAWN = 200
MOST_BARS = 30
_CRITERIA = {"aic": "AIC", "bic": "BIC", "cp": "Mallows' Cp", "adjusted_r2": "Adjusted R²"}


def draw(
    title: str,
    table: "pd.DataFrame",
    vif: "pd.Series",
    selected: Sequence[str],
    *,
    level: float,
    chosen: float | None,
    path: "pd.DataFrame | None",
    steps: "pd.DataFrame | None",
    validation: "pd.DataFrame | None",
) -> "Figure":
    """Draw the fields of a `Regression`. `chosen` is its penalty or number of components, if it has one."""
    alone = path is not None and steps is None and validation is None
    figure, axes = style.panels(1, 1 if alone else 2, size=(6.0 if alone else 5.0, 3.8))
    left, right, worst = axes[0, 0], axes[0, -1], vif.sort_values().tail(MOST_BARS)
    if path is None:
        _intervals(left, table.loc[worst.index], level)
    else:
        _path(left, path, table["standardised"], chosen)
    if validation is not None:
        _validation(right, validation, chosen)
    elif steps is not None and "vif" not in steps:
        _criterion(right, steps)
    elif not alone:
        _vifs(right, worst, selected)
    figure.suptitle(style.literal(title))
    return figure


def _path(axes: Any, path: "pd.DataFrame", final: "pd.Series", chosen: float | None) -> None:
    sizes = np.lexsort((path.abs().max(), final.abs()))
    path = path.iloc[:, sizes[::-1][:MOST_DRAWN]]
    path = path.loc[:, path.any()]
    if path.shape[1] > NAMED:
        axes.plot(path.index, path.iloc[:, NAMED:], color="0.8", linewidth=0.7)
    lines = []
    for i, name in enumerate(path.columns[:NAMED]):
        look = {"color": style.COLOURS[i % 7], "linestyle": style.LINES[i % 4], "markersize": 3}
        lines += axes.plot(path[name], marker=style.MARKERS[i % 7] if len(path) < 30 else "", **look)
    labels = [style.literal(name[:24]) for name in path.columns[:NAMED]]
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    axes.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    axes.set(ylabel="Standardised coefficient", title="Coefficient path")
    _settings_axis(axes, chosen, str(path.index.name))


def _validation(axes: Any, curve: "pd.DataFrame", chosen: float | None) -> None:
    low, high = curve["mse"] - curve["se"], curve["mse"] + curve["se"]
    axes.fill_between(curve.index, low, high, color=style.COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(curve["mse"], color=style.COLOURS[0], marker="o" if len(curve) < 30 else "", markersize=3)
    axes.set(ylabel="Mean squared error ± 1 SE", title="Cross-validation")
    _settings_axis(axes, chosen, str(curve.index.name))


def _settings_axis(axes: Any, chosen: float | None, setting: str) -> None:
    """Label the horizontal axis, and mark the setting that was used."""
    if setting == "penalty":
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if chosen:
        axes.axvline(chosen, color="0.3", linestyle=":", linewidth=1)
    axes.set_xlabel(setting.capitalize() + (f" (dotted: {chosen:.3g})" if chosen else ""))


def _criterion(axes: Any, steps: "pd.DataFrame") -> None:
    name = steps.columns[-1]
    axes.plot(steps[name], color=style.COLOURS[0], marker="o", markersize=4)
    axes.set(xlabel="Step", ylabel=_CRITERIA[name], title="Selection")
    if len(steps) <= MOST_BARS:
        moves = zip(steps["action"].iloc[1:], steps["variable"].iloc[1:], strict=True)
        labels = [style.literal(f"{'+' if action == 'add' else '−'} {what[:24]}") for action, what in moves]
        axes.set_xticks(steps.index, ["start", *labels], rotation=45, ha="right")


def _intervals(axes: Any, table: "pd.DataFrame", level: float) -> None:
    half = (table["standardised"] * (table["upper"] / table["estimate"] - 1)).abs()
    axes.errorbar(table["standardised"], range(len(table)), xerr=half, fmt="o", color=style.COLOURS[0])
    axes.set_yticks(range(len(table)), [style.literal(name[:24]) for name in table.index])
    axes.axvline(0, color="0.6", linewidth=0.6, zorder=0)
    axes.set(xlabel=f"Standardised coefficient, {100 * level:g}% interval", title="Coefficients")


def _vifs(axes: Any, vif: "pd.Series", selected: Sequence[str]) -> None:
    finite = np.isfinite(vif)
    shown = vif.where(finite, 10 * max([10, *vif[finite]]))
    notes = np.where(vif.index.isin(selected), "", " (dropped)") + np.where(finite, "", " ∞")
    axes.plot(shown, range(len(vif)), "o", color=style.COLOURS[0])
    axes.set_yticks(
        range(len(vif)),
        [style.literal(name[:24] + note) for name, note in zip(vif.index, notes, strict=True)],
    )
    axes.axvline(10, color="0.3", linestyle=":", linewidth=1)
    axes.set(
        xscale="log", xlim=(0.9, None), xlabel="VIF among all predictors (dotted: 10)", title="Collinearity"
    )
