"""Compiling the slow kernels in other processes, by calling each on a tiny problem (see `kernels.ahead`)."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.columns import Columns
from simstudy.identifiability._kernels.edge_tests import EdgeRule, keep_edges
from simstudy.identifiability._kernels.filling import filled
from simstudy.identifiability._kernels.focusing import focus
from simstudy.identifiability._kernels.graph_search import search
from simstudy.identifiability._kernels.scoring import score_statistics
from simstudy.identifiability.minor_graph import induced
from simstudy.kernels import lanes
from simstudy.kernels.ahead import compiling_ahead


def warming_up(k: int, kernels: Iterable[str]) -> AbstractContextManager[None]:
    """If the body has to compile, compile these too: `search`, `fill`, `edges`, `focus`, `score`."""
    return compiling_ahead(__name__, [f"{kernel}:{k}" for kernel in kernels])


def call(kernel: str, k: int) -> None:
    """Call a kernel with arguments of the types that `check` and a study give it."""
    n = 2 * k
    graph, sample = induced(~np.eye(n, dtype=bool), np.arange(n).reshape(2, k)), np.eye(n)[None]
    kept, wanted = bits.blank(1, 1, 2)[0], np.ones((1, 2), bool)
    columns = Columns(lanes.pack(np.ones((1, 1, n))), sample, np.ones(1, int))
    calls = {
        "search": lambda: search(graph, kept),
        "fill": lambda: filled(graph, kept, kept, np.ones(1, np.int64)),
        "edges": lambda: keep_edges(graph, lanes.pack(sample), [[EdgeRule(0.5)]]),
        "focus": lambda: focus(graph, sample, wanted),
        "score": lambda: score_statistics(columns, graph.members, graph.free, wanted),
    }
    calls[kernel]()


if __name__ == "__main__":
    for job in sys.argv[1:]:
        name, size = job.split(":")
        call(name, int(size))
