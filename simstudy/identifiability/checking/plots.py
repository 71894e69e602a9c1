"""The panels of a check's figure. Each draws on the matplotlib axes that it is given."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from simstudy import style
from simstudy.identifiability.certificate import Certificate, FillStep, Link, Subset

_Line = tuple[Any, Any, dict[str, Any]]  # two ends, each a tuple of names or a caption, and a look
_CYCLE, _WARNING, _STEP = style.COLOURS[0], style.COLOURS[1], style.COLOURS[7]


def panels(n: int) -> tuple[Any, Any, Any]:
    """A figure and its two axes, sized for n variables."""
    side = float(np.clip(n / 12, 5, 12))
    figure, ((left, right),) = style.panels(1, 2, size=(side, side))
    return figure, left, right


def message(axes: Any, text: str) -> None:
    """A panel with only this text."""
    axes.text(0.5, 0.5, fill(text, 40), ha="center", va="center")
    axes.set_axis_off()


def residual_graph(
    axes: Any, graph: nx.Graph, marked: Sequence[str], meaning: str, dropped: Sequence[tuple[str, str]]
) -> None:
    """The variables on a circle. Those `marked` are crosses, and the `dropped` edges are dashed."""
    names, repair = list(graph), set(map(frozenset, dropped))
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places, t = np.column_stack([np.cos(angles), np.sin(angles)]), np.linspace(0, 1, 20)[:, None]
    place = dict(zip(names, places, strict=True))
    looks: dict[bool, dict[str, Any]] = {
        False: {"color": "black"},
        True: {"color": _WARNING, "ls": "--", "label": "covariance to drop"},
    }
    for is_dropped, look in looks.items():
        ends = [(place[a], place[b]) for a, b in graph.edges if (frozenset((a, b)) in repair) == is_dropped]
        if ends:  # one line for all, with gaps. Each bends towards the centre, so that neighbours' edges show
            a, b = np.transpose(ends, (1, 0, 2))[:, :, None]
            curves = (1 - t) ** 2 * a + 0.6 * t * (1 - t) * (a + b) + t**2 * b
            curves = np.pad(curves, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
            axes.plot(*curves.reshape(-1, 2).T, lw=1, **look)
    crossed, area = np.isin(names, marked), min(70, 2000 / len(names))
    for chosen, colour, marker, label in (
        (~crossed, _CYCLE, "o", "variable"),
        (crossed, _WARNING, "X", meaning),
    ):
        if chosen.any():
            axes.scatter(*places[chosen].T, s=area, c=colour, marker=marker, label=label, zorder=3)
    longest = max(map(len, names))
    size = min(10, 900 / len(names), 130 / longest)
    for name, (x, y), angle in zip(names, 1.07 * places, np.degrees(angles), strict=True):
        turn = {"ha": "left", "rotation": angle} if x > -1e-9 else {"ha": "right", "rotation": angle + 180}
        axes.text(x, y, style.literal(name), va="center", rotation_mode="anchor", size=size, **turn)
    reach = 1.1 / (1 - 0.008 * size * longest / (axes.figure.get_figheight() / 2 - 0.5))  # room for the names
    axes.set(title="Correlated residuals", aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    if crossed.any() or repair:
        _legend(axes)


def links(axes: Any, title: str, names: Sequence[str], proof: Certificate) -> None:
    """Subsets as boxes, joined by the tests that were kept. What a step reaches hangs from its source."""

    def named(subset: Subset) -> tuple[str, ...]:
        return tuple(names[variable] for variable in subset)

    lines: list[_Line] = [
        (named(link.source), named(link.target), {"label": "ring of odd length", "lw": 2.5, "color": _CYCLE})
        for link in proof.cycle
    ]
    for link, reaches in proof.steps:
        source, target = named(link.source), named(link.target)
        if not any({source, target} == {a, b} for a, b, _ in lines):
            lines.append((source, target, {"label": "full rank", "color": _STEP}))
        if not set(reaches) <= set(link.target):
            lines.append((source, _summary(names, reaches), {"label": "fixes", "color": _STEP, "ls": ":"}))
    for link in proof.pairs:
        lines.append(
            (named(link.source), named(link.target), {"label": "non-zero covariance", "color": _CYCLE})
        )
    for link in proof.ranks:
        lines.append(
            (named(link.source), _summary(names, link.target), {"label": "full rank", "color": _STEP})
        )
    _network(axes, title, lines)


def negative_cycle(axes: Any, cycle: Sequence[dict[str, Any]]) -> None:
    """The cycle of minors that refutes the model, with the negative ones dashed."""
    looks = {
        1: {"label": "positive determinant", "lw": 2.5, "color": _CYCLE},
        -1: {"label": "negative determinant", "lw": 2.5, "color": _WARNING, "ls": "--"},
    }
    lines = [(link["from"], link["to"], looks[link["sign"]]) for link in cycle]
    _network(axes, "Blocks of covariances that contradict the model", lines)


def _network(axes: Any, title: str, lines: Sequence[_Line]) -> None:
    graph = nx.Graph([line[:2] for line in lines])
    places = nx.kamada_kawai_layout(graph) if nx.is_connected(graph) else nx.circular_layout(graph)
    for a, b, look in lines:
        axes.plot(*np.transpose([places[a], places[b]]), **look)
    for node, place in places.items():
        subset = isinstance(node, tuple)
        box = {"boxstyle": "round", "fc": "white", "ec": "black" if subset else "none"}
        text = fill(style.literal(", ".join(node) if subset else node), 16, break_long_words=False)
        axes.text(*place, text, ha="center", va="center", bbox=box, size=9 if len(graph) < 15 else 6)
    axes.set_title(title)
    axes.margins(0.15)
    axes.set_axis_off()
    _legend(axes)


def fill_steps(axes: Any, title: str, names: Sequence[str], steps: Sequence[FillStep]) -> None:
    """A `fill` certificate: the matrix C = ΛΛ', with the number of the step that fixes each unknown entry."""
    n = len(names)
    numbers, size = np.zeros((n, n), int), min(10, 200 / n)
    for number, step in enumerate(steps, 1):
        for v, w in step.fixes:
            numbers[v, w] = numbers[w, v] = number
    axes.pcolormesh(
        numbers > 0, cmap=ListedColormap(["0.92", _CYCLE]), vmin=0, vmax=1, ec="white", lw=size / 10
    )
    if n <= 60:
        for i, j in np.argwhere(numbers):
            axes.text(j + 0.5, i + 0.5, numbers[i, j], ha="center", va="center", color="white", size=size)
    key = ["The covariances that the factors explain. Grey ones are observed."]
    for number, step in enumerate(steps[:12], 1):
        key.append(f"{number}: S = {{{_summary(names, step.s)}}}, T = {{{_summary(names, step.t)}}}")
    if len(steps) > 12:
        key.append("The printed result has the rest.")
    axes.set_xlabel(style.literal("\n".join(key)), size=7, loc="left", multialignment="left")
    _label_variables(axes.xaxis, names, 0.5, rotation=90)
    _label_variables(axes.yaxis, names, 0.5)
    axes.set(title=f"{title}: which step fixes each entry", aspect="equal", ylim=(n, 0), frame_on=False)
    axes.grid(False)


def splits(axes: Any, title: str, names: Sequence[str], passed: Sequence[Sequence[Link]]) -> None:
    """A column for each split, with the letter of the block that each variable is in."""
    for column, split in enumerate(passed, 1):
        for letter, colour, link in zip("ABC", style.COLOURS, split, strict=False):
            size = min(12, 300 / len(names))
            axes.plot(
                [column] * len(link.source), link.source, marker=f"${letter}$", ms=size, ls="", c=colour
            )
    _label_variables(axes.yaxis, names, 0)
    axes.set(title=f"{title}: three blocks of full rank", xlabel="split", xticks=range(1, len(passed) + 1))
    axes.set(xlim=(0.5, len(passed) + 0.5), ylim=(len(names) - 0.5, -0.5))


def witness(axes: Any, values: pd.DataFrame) -> None:
    """The columns `first` and `second` of a table that has a row for each parameter."""
    axes.plot(values["first"], range(len(values)), "o", color=_CYCLE, mfc="none", ms=8, label="first")
    axes.plot(values["second"], range(len(values)), "x", color=_WARNING, label="second")
    _label_variables(axes.yaxis, list(values.index), 0)
    axes.set(title="Two solutions with the same covariances", xlabel="value", ylim=(len(values) - 0.5, -0.5))
    axes.legend()


def _label_variables(axis: Any, names: Sequence[str], offset: float, **look: Any) -> None:
    labels = [style.literal(name) for name in names]
    axis.set_ticks(np.arange(len(names)) + offset, labels, size=min(9, 250 / len(names)), **look)


def _summary(names: Sequence[str], subset: Subset) -> str:
    return ", ".join(names[v] for v in subset) if len(subset) <= 12 else f"{len(subset)} variables"


def _legend(axes: Any) -> None:
    handles = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    axes.legend(
        handles.values(), handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False
    )
