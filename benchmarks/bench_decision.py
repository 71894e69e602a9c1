"""The decision without data: its time with witness and repair, and its counts over all small graphs."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from benchmarks.timing import best, table, under
from simstudy.identifiability import check
from simstudy.identifiability.generic import decide_graph

ANSWERS = ("identified", "several", "infinite")
EXPECTED = {1: (924, 4, 324), 2: (190, 19, 1043), 3: (7, 3, 1242)}
TEXTBOOK = Path(__file__).parents[1] / "tests" / "sem" / "cases" / "models.json"
SIZES = [(30, 5, 0.1), (100, 8, 2)]  # n, k, and the seconds allowed


def counts(k: int, largest: int = 7) -> tuple[int, ...]:
    """How many graphs on 1 to `largest` variables get each of `ANSWERS`. Isomorphic graphs count once."""
    graphs = [graph for graph in nx.graph_atlas_g() if 1 <= len(graph) <= largest]
    found = Counter(decide_graph(graph, k, details=False).answer for graph in graphs)
    return tuple(found[answer] for answer in ANSWERS)


def with_spare_equations(n: int, k: int, spare: int) -> nx.Graph:
    """A random residual graph that leaves `spare` more covariances than there are loadings to find."""
    unjoined, rng = nx.random_regular_graph(2 * k - 2, n, seed=0), np.random.default_rng(0)
    while unjoined.size() < n * k - k * (k - 1) // 2 + spare:
        unjoined.add_edge(*rng.choice(n, 2, replace=False).tolist())
    return nx.complement(unjoined)


def timed(name: str, graph: nx.Graph, k: int, allowed: float, repeats: int = 3) -> list[str]:
    answers = []
    seconds = best(lambda: answers.append(str(check(None, k, n=len(graph), edges=graph))), repeats)
    return [
        f"{len(graph)}, {k}",
        name,
        answers[0].split(".")[0].split(":")[0].lower(),
        under(seconds, allowed),
    ]


def textbook_rows() -> list[list[str]]:
    """The median and longest time to decide and print the textbook models, and that of a large one."""

    def seconds(syntax: str, **options: Any) -> float:
        return best(lambda: str(check(model=syntax, **options)))

    times = {
        case["name"]: seconds(
            case["syntax"], group_equal=case.get("group_equal"), growth=case["function"] == "growth"
        )
        for case in json.loads(TEXTBOOK.read_text())
    }
    slowest = max(times, key=times.__getitem__)
    large = [f"F{f} =~ " + " + ".join(f"x{f}_{i}" for i in range(10)) for f in range(20)]
    large += [f"F{f} ~ F{f - 1}" for f in range(1, 20)]
    return [
        [f"median of {len(times)} textbook models", under(float(np.median([*times.values()])), 1)],
        [f"the slowest, {slowest}", under(times[slowest], 1)],
        ["a chain of 20 factors with 200 indicators", under(seconds("\n".join(large)), 1)],
    ]


if __name__ == "__main__":
    table("`check` of a model in lavaan's syntax, printed", ["model", "time"], textbook_rows())
    found = {k: counts(k) for k in EXPECTED}
    rows = [[k, *found[k], "yes" if found[k] == EXPECTED[k] else "MISSED"] for k in EXPECTED]
    table("All 1,252 graphs on at most 7 variables", ["k", *ANSWERS, "as known"], rows)
    rows = []
    for n, k, allowed in SIZES:
        graphs = {"no edges": nx.empty_graph(n), "path": nx.path_graph(n), "star": nx.star_graph(n - 1)}
        graphs |= {f"{share:.0%} of pairs": nx.gnp_random_graph(n, share, seed=0) for share in (0.2, 0.5)}
        graphs |= {f"{spare:+} equations": with_spare_equations(n, k, spare) for spare in (1, 0, -1, -20)}
        rows += map(partial(timed, k=k, allowed=allowed), graphs, graphs.values())
    rows.append(timed("star", nx.star_graph(499), 8, 30, 1))
    rows.append(timed("-5 equations", with_spare_equations(500, 8, -5), 8, 30, 1))
    table("`check` of a graph alone, printed", ["n, k", "graph", "answer", "time"], rows)
