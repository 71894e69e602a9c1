"""The figure of a check: the residual graph, and the cycle that certifies or refutes the model."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from simstudy import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.identifiability.result import Check

_CYCLE, _WARNING, _STEP = style.COLOURS[0], style.COLOURS[1], style.COLOURS[7]


def plot_check(check: "Check") -> "Figure":
    side = float(np.clip(len(check.variables) / 12, 5, 12))
    figure, ((left, right),) = style.panels(1, 2, size=(side, side))
    _draw_residual_graph(left, check)
    if check.negative_cycle:
        _draw_links(right, check.negative_cycle, [], "Cycle that refutes the model")
    elif check.certificate is not None:
        _draw_links(right, check.certificate.graph["cycle"], check.certificate.graph["steps"], "Certificate")
    else:
        right.text(0.5, 0.5, "No certificate", ha="center", va="center")
    for axes in (left, right):
        axes.set_axis_off()
    return figure


def _legend(axes: Any) -> None:
    handles = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    axes.legend(
        handles.values(), handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False
    )


def _draw_residual_graph(axes: Any, check: "Check") -> None:
    names = check.variables
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    for i, j in check.inquiry.graph.edges:
        t = np.linspace(0, 1, 20)[:, None]
        bend = (places[i] + places[j]) * 0.3  # towards the centre, so that neighbours' edges show
        axes.plot(
            *((1 - t) ** 2 * places[i] + 2 * t * (1 - t) * bend + t**2 * places[j]).T, color="black", lw=1
        )
    missed = np.isin(names, check.unreached)
    for chosen, colour, marker, label in (
        (~missed, _CYCLE, "o", "variable"),
        (missed, _WARNING, "X", "not reached"),
    ):
        if chosen.any():
            axes.scatter(
                *places[chosen].T,
                s=min(70, 2000 / len(names)),
                c=colour,
                marker=marker,
                label=label,
                zorder=3,
            )
    longest = max(map(len, names))
    size = min(10, 900 / len(names), 130 / longest)
    for name, place, angle in zip(names, places, np.degrees(angles), strict=True):
        turn = (
            {"ha": "left", "rotation": angle}
            if place[0] > -1e-9
            else {"ha": "right", "rotation": angle + 180}
        )
        axes.text(*1.07 * place, style.literal(name), va="center", rotation_mode="anchor", size=size, **turn)
    reach = 1.1 / (1 - 0.008 * size * longest / (axes.figure.get_figheight() / 2 - 0.5))  # room for the names
    axes.set(title="Residual graph", aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach))
    if missed.any():
        _legend(axes)


def _draw_links(axes: Any, cycle: list[dict[str, Any]], steps: list[dict[str, Any]], title: str) -> None:
    """Subsets are boxes, and what a step reaches hangs from its source."""
    lines: list[tuple[Any, Any, dict[str, Any]]] = []
    for link in cycle:
        kind = {1: "positive minor", -1: "negative minor"}.get(link.get("sign", 0), "odd cycle")
        look: dict[str, Any] = (
            {"color": _WARNING, "ls": "--"} if link.get("sign") == -1 else {"color": _CYCLE}
        )
        lines.append((link["from"], link["to"], {"label": kind, "lw": 2.5, **look}))
    for step in steps:
        if not any({step["from"], step["to"]} == {a, b} for a, b, _ in lines):
            lines.append((step["from"], step["to"], {"label": "kept minor", "color": _STEP}))
        if not set(step["reaches"]) <= set(step["to"]):
            shown = step["reaches"] if len(step["reaches"]) <= 12 else [f"{len(step['reaches'])} variables"]
            lines.append((step["from"], ", ".join(shown), {"label": "reaches", "color": _STEP, "ls": ":"}))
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
    _legend(axes)
