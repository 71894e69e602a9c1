"""The graph of correlated residuals, from pairs of variables or from lavaan's syntax."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from simstudy.data.names import matches, position
from simstudy.errors import InputError, Problems

if TYPE_CHECKING:
    import networkx as nx

Pair = tuple[str, str]


class PossibleHeader(tuple[str, str]):
    """A file's first row, such as `var1,var2`: an edge if such variables exist, or else its header."""


def residual_graph(edges: Any, names: Sequence[str]) -> "nx.Graph":
    """Build the graph on nodes 0..n−1 from None, text, a graph, or pairs by name or by number from 1.

    A networkx graph has the variables' names as its nodes, or integers counted from 0 as in the result.
    """
    import networkx as nx

    names = [str(name) for name in names]
    graph, problems = nx.empty_graph(len(names)), Problems()
    if isinstance(edges, nx.Graph):
        edges = _graph_pairs(edges, names)
    elif isinstance(edges, str):
        edges = parse_edges(edges)
    elif hasattr(edges, "itertuples"):
        edges = edges.itertuples(index=False)
    for pair in () if edges is None else edges:
        if not isinstance(pair, PossibleHeader) or any(matches(end, names) for end in pair):
            with problems.noted():
                graph.add_edges_from(_edges(pair, names))
    problems.raise_any()
    return graph


def _graph_pairs(graph: "nx.Graph", names: list[str]) -> list[Any]:
    if any(isinstance(node, str) for node in graph):
        return list(graph.edges())
    if not set(graph) <= set(range(len(names))):
        raise InputError(f"a graph's nodes must be the variables' names, or 0 to {len(names) - 1}")
    return [(names[i], names[j]) for i, j in graph.edges()]


def _edges(pair: Any, names: list[str]) -> list[tuple[int, int]]:
    if isinstance(pair, str):
        return [edge for each in parse_edges(pair) for edge in _edges(each, names)]
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"an edge is a pair of variables, not {pair!r}")
    i, j = (_node(end, names) for end in pair)
    if i == j:
        raise InputError(f"an edge joins {names[i]!r} to itself")
    return [(i, j)]


def _node(end: Any, names: list[str]) -> int:
    text = str(end).strip()
    if not re.fullmatch(r"-?\d+(\.0*)?", text) or (isinstance(end, str) and matches(text, names)):
        return position(text, names, "edge variable")
    if not 1 <= float(text) <= len(names):
        raise InputError(f"an edge names variable {text}, but the variables count from 1 to {len(names)}")
    return int(float(text)) - 1


def parse_edges(text: str) -> list[Pair]:
    """Read `a~~b, c~~d`, `1-2,3-5`, or a lavaan model, of which only the residual covariances count."""
    statements = list(_statements(text))
    factors = {statement.split("=~")[0].strip() for statement in statements if "=~" in statement}
    pairs: list[Pair] = []
    for statement in statements:
        if statement.count("~~") == 1:
            pairs += [pair for pair in _covariances(statement) if not set(pair) <= factors]
        elif "~~" in statement or not re.search(r"~|:=|==|[<>|]" if factors else r"=~|:=|==", statement):
            ends = [end.strip() for end in re.split(r"\s+[-–]+\s+", statement)]
            ends = ends if len(ends) == 2 else re.split(r"[-–]+", statement)
            if len(ends) != 2 or not all(ends):
                raise InputError(
                    f"cannot read {statement[:60]!r} as an edge: write pairs as 'a~~b, c~~d' or '1-2, 3-4'"
                )
            pairs.append((ends[0].strip(), ends[1].strip()))
    return pairs


def _statements(text: str) -> Iterator[str]:
    text = re.sub(r"[#!].*", "", text)
    text = re.sub(r"[\w.]+\s*(<-|=)\s*(?=['\"])|['\"`]", "", text)  # R's `model <- '...'`
    text = re.sub(
        r"\s*(\+|~~|=~)[\s,]*", r" \1 ", text
    )  # a statement goes on over a line that ends in a sign
    for statement in re.split(r"[\n\r;,](?![^()\n]*\))", text):
        if statement.strip():
            yield statement.strip()


def _covariances(statement: str) -> list[Pair]:
    """Expand `a + b ~~ c + 0*d`. Variances, and covariances fixed at zero, are not edges."""
    left, right = ([term.split("*") for term in side.split("+")] for side in statement.split("~~"))
    if not all(term[-1].strip() for term in left + right):
        raise InputError(f"the edge {statement[:60]!r} lacks a variable")
    free = [term for term in right if not any(re.fullmatch(r"\s*0*\.?0+\.?\s*", each) for each in term[:-1])]
    pairs = [(a[-1].strip(), b[-1].strip()) for a in left for b in free]
    return [(a, b) for a, b in pairs if a != b]
