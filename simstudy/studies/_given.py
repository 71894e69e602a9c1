"""The user's own loadings, Θ and residual edges: typed in a design or read from files, by number or name."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.data.frames import has_labels
from simstudy.data.graphs import PossibleHeader, residual_graph
from simstudy.data.names import default_names, matches, positions
from simstudy.engine.design.axes import Axis, Level, kinds, real
from simstudy.errors import InputError

Names = tuple[str, ...]


def or_edges(named: Mapping[str, Any], default: Any) -> Axis:
    """An axis whose levels are one of the `named` kinds of graph, `{edges: ...}` or `{file: ...}`.

    A file's first row is kept apart as `first_row`: only the variables' names show whether it is a header.
    """
    options = {"edges": Axis(_edges, str), "first_row": Axis(_names, str, None)}
    return _or_given(named, "edges", options, _read_edges, default)


def or_matrix(named: Mapping[str, Any], default: Any) -> Axis:
    """An axis whose levels are one of the `named` kinds of matrix, `{matrix: ...}` or `{file: ...}`.

    The option `variables` names the matrix's rows.
    """
    options = {"matrix": Axis(_matrix, str), "variables": Axis(_names, str, None)}
    return _or_given(named, "matrix", options, _read_matrix, default)


def _or_given(
    named: Mapping[str, Any], own: str, options: dict[str, Axis], read: Callable[[Path], Any], default: Any
) -> Axis:
    axis = kinds({**named, own: options})

    def parse(typed: Any) -> Level:
        if isinstance(typed, list | int | float):
            raise InputError(f"{typed!r} is not a kind; write your own values as {{{own}: [[...], ...]}}")
        if isinstance(typed, str) and "." in typed:
            raise InputError(f"{typed!r} is not a kind; write a file as {{file: {typed}}}")
        if isinstance(typed, Mapping) and "file" in typed:
            path = Path(str(typed["file"])).expanduser()
            if not path.is_file():
                raise InputError(f"there is no file {path}")
            typed = {"name": path.name, **read(path)} | {k: v for k, v in typed.items() if k != "file"}
        return axis.parse({"kind": own, **typed} if isinstance(typed, Mapping) and own in typed else typed)

    return Axis(parse, str, default)


def _names(typed: Any) -> list[str]:
    if not isinstance(typed, list | tuple):
        raise InputError("give a list of names")
    return [str(name).strip() for name in typed]


def _edges(typed: Any) -> list[list[Any]]:
    """Pairs of variables, by name or counted from 1, sorted so that the order typed changes no `cell_id`."""
    if not isinstance(typed, list) or not all(isinstance(e, list | tuple) and len(e) == 2 for e in typed):
        raise InputError("give a list of pairs of variables, such as [[1, 2], [3, 5]]")
    pairs = [_names(pair) for pair in typed]
    numbered = all(end.isdecimal() for pair in pairs for end in pair)
    end: Callable[[str], Any] = int if numbered else str
    return [list(pair) for pair in sorted({tuple(sorted(map(end, pair))) for pair in pairs})]


def _matrix(typed: Any) -> list[list[float]]:
    if not isinstance(typed, list) or not typed:
        raise InputError("give a list of rows, such as [[0.7, 0], [0, 0.7], ...]")
    rows = [row if isinstance(row, list) else [row] for row in typed]
    for i, row in enumerate(rows):
        if len(row) != len(rows[0]) or not row:
            raise InputError(f"row {i + 1} has {len(row)} values, but row 1 has {len(rows[0])}")
    number = real().parse
    return [[number(value) for value in row] for row in rows]


def _read_edges(path: Path) -> dict[str, Any]:
    from simstudy.files import read_edges

    pairs = read_edges(path)
    doubtful = pairs and isinstance(pairs[0], PossibleHeader)
    return {"edges": pairs[1:], "first_row": pairs[0]} if doubtful else {"edges": pairs}


def _read_matrix(path: Path) -> dict[str, Any]:
    from simstudy.files import read_matrix

    frame = read_matrix(path)
    found, header = {"matrix": frame.to_numpy().tolist()}, frame.columns.tolist()
    if has_labels(frame) and frame.index.dtype.kind == "O":
        return found | {"variables": frame.index.tolist()}
    named = len(frame) == len(header) and header != default_names(len(header))
    return found | {"variables": header} if named else found


def by_position(cell: Mapping[str, Any]) -> dict[str, Level]:
    """The cell's given matrices and edges, with the variables' names replaced by their positions.

    The positions are those of the rows of the loadings or, if these have no names, of Θ.
    """
    given = {
        axis: level for axis, level in cell.items() if getattr(level, "kind", None) in ("matrix", "edges")
    }
    labelled = (given[axis].options.get("variables") for axis in ("loadings", "theta") if axis in given)
    names = tuple(next(filter(None, labelled), ()))
    return {axis: _by_position(level, level.name, names, cell["n"]) for axis, level in given.items()}


@lru_cache(maxsize=256)
def _by_position(level: Level, name: str | None, names: Names, n: int) -> Level:
    try:
        options = _numbered(level, names, n) if level.kind == "edges" else _aligned(level, names)
    except InputError as error:
        raise InputError(f"{level.label}: {error}") from None
    return level if options == level.options else Level(level.kind, options, level.label)


def _numbered(level: Level, names: Names, n: int) -> dict[str, Any]:
    """The edges as sorted pairs of numbers from 1."""
    first = [PossibleHeader(level.options["first_row"])] if "first_row" in level.options else []
    try:
        graph = residual_graph(first + level.options["edges"], names or default_names(n))
    except InputError as error:
        unnamed = not names and any(isinstance(pair[0], str) for pair in level.options["edges"])
        advice = "\nTo use other names, label the rows of the loadings." if unnamed else ""
        raise InputError(f"{error}{advice}") from None
    return {"edges": sorted(sorted([i + 1, j + 1]) for i, j in graph.edges)}


def _aligned(level: Level, names: Names) -> dict[str, Any]:
    """Put a square matrix in the order of `names`, unless it shares none (as with R's V1, V2, ...)."""
    matrix, own = level.options["matrix"], level.options.get("variables", ())
    if own and len(own) != len(matrix):
        raise InputError(f"there are {len(own)} variables for {len(matrix)} rows")
    if (
        tuple(own) == names
        or np.shape(matrix) != (len(names),) * 2
        or not any(matches(n, own) for n in names)
    ):
        return {"matrix": matrix}
    order = positions(names, own)
    return {"matrix": np.array(matrix)[np.ix_(order, order)].tolist()}
