"""The graph of correlated residuals, from pairs of variables or from lavaan's syntax."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from simstudy.data.lavaan import syntax
from simstudy.data.lavaan.script import read_script
from simstudy.data.names import matches, position
from simstudy.errors import InputError, Problems, option

if TYPE_CHECKING:
    import networkx as nx

Pair = tuple[str, str]


class PossibleHeader(tuple[str, str]):
    """A file's first row, such as `var1,var2`: an edge if such variables exist, or else its header."""


def residual_graph(edges: Any, names: Sequence[str]) -> "nx.Graph":
    """Build the graph on nodes 0..n−1 from None, text, a graph, or pairs by name or by number from 1.

    A networkx graph has the variables' names as its nodes, or integers counted from 0 as in the result.

    >>> list(residual_graph("a ~~ c, 2-3", ["a", "b", "c"]).edges)
    [(0, 2), (1, 2)]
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
    node = cache(partial(_node, names))
    for pair in () if edges is None else edges:
        if not isinstance(pair, PossibleHeader) or any(matches(end, names) for end in pair):
            with problems.noted():
                graph.add_edges_from(_edges(pair, names, node))
        elif len(edges) == 1:
            problems.add("the edge file has only a header. For a model without edges, leave the file out.")
    problems.raise_any()
    return graph


def _graph_pairs(graph: "nx.Graph", names: list[str]) -> list[Any]:
    if any(isinstance(node, str) for node in graph):
        return list(graph.edges())
    if not set(graph) <= set(range(len(names))):
        raise InputError(f"a graph's nodes must be the variables' names, or 0 to {len(names) - 1}")
    return [(names[i], names[j]) for i, j in graph.edges()]


def _edges(pair: Any, names: list[str], node: Callable[[str, bool], int]) -> list[tuple[int, int]]:
    if isinstance(pair, str):
        return [edge for each in parse_edges(pair) for edge in _edges(each, names, node)]
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"an edge is a pair of variables, not {pair!r}")
    i, j = (node(str(end).strip(), isinstance(end, str)) for end in pair)
    if i == j:
        raise InputError(f"an edge joins {names[i]!r} to itself")
    return [(i, j)]


def _node(names: list[str], text: str, may_be_name: bool) -> int:
    """The place of a variable that is given by its name, or by its number counted from 1."""
    if not re.fullmatch(r"-?\d+(\.0*)?", text) or (may_be_name and matches(text, names)):
        return position(text, names, "edge variable")
    if not 1 <= float(text) <= len(names):
        raise InputError(f"an edge names variable {text}, but the variables count from 1 to {len(names)}")
    return int(float(text)) - 1


def parse_edges(text: str) -> list[Pair]:
    """Read `a~~b, c~~d` or `1-2,3-5`. Whatever else lavaan's syntax can say is refused by name.

    >>> parse_edges("a ~~ b + 0*c  # c is fixed at zero, so no edge")
    [('a', 'b')]
    """
    text = re.sub(r"['\"`]", "", syntax.without_comments(read_script(text)[0]))
    text = re.sub(
        r"(\+|~~|=~)[\s,]*", r"\1 ", re.sub(r"\s+(?=\+|~~|=~)", " ", text)
    )  # a statement goes on there
    pairs: list[Pair] = []
    labelled: dict[str, str] = {}
    for statement in filter(None, syntax.split(text, r"[\n;,]")):
        if re.search(r"~|:=|==|[<>]", statement):
            pairs += _covariances(statement, labelled)
            continue
        ends = re.split(r"\s+[-–]+\s+", statement)
        ends = [end.strip() for end in (ends if len(ends) == 2 else re.split(r"[-–]+", statement))]
        if len(ends) != 2 or not all(ends):
            raise _unreadable(statement)
        pairs.append((ends[0], ends[1]))
    return pairs


def _unreadable(statement: str) -> InputError:
    return InputError(f"cannot read {statement[:60]!r} as an edge: write pairs as 'a~~b, c~~d' or '1-2, 3-4'")


def _covariances(statement: str, labelled: dict[str, str]) -> Iterator[Pair]:
    """The edges in one statement of lavaan's syntax. Free variances, and covariances fixed at 0, are none.

    `labelled` maps each label seen so far to its parameter, and is added to.
    """
    if "equal(" in statement or "~" not in statement:
        raise InputError(f"the constraint {statement[:60]!r} cannot be honoured: every edge is free")
    for term in syntax.parse(statement)[0]:
        if term.operator == "=~":
            raise InputError(
                "the edges include `=~` lines, which say what each factor measures. Give the whole model "
                f"with {option('model')}, or keep only the `~~` lines to let every variable load on every "
                "factor."
            )
        if term.operator != "~~":
            raise _unreadable(statement)
        if term.values == (0,) and term.left != term.right:
            continue
        _require_free(term, labelled)
        if term.left != term.right:
            yield term.left, term.right


def _require_free(term: syntax.Term, labelled: dict[str, str]) -> None:
    """`NA*`, a starting value and a label that is used once all leave a parameter free."""
    parameter = " ~~ ".join(sorted([term.left, term.right]))
    for value in term.values:
        if not math.isnan(value):
            raise InputError(
                f"`{value:g}*` makes {parameter} fixed, which cannot be honoured: every edge is free. "
                "Delete it to free the parameter."
            )
    for label in filter(None, term.labels):
        if labelled.setdefault(label, parameter) != parameter:
            raise InputError(
                f"the label `{label}*` constrains {labelled[label]} and {parameter} to be equal, which "
                "cannot be honoured: every edge is free. Delete the labels to free them."
            )
