"""The part of a study's source that can change its rows.

Comments and docstrings cannot. Nor can `axes`, `methods` and `measures`, with the definitions and imports
that only they use, unless the rest of the study reads them.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

DESIGN_NAMES = frozenset({"axes", "methods", "measures", "depends", "why_not"})
ROW_NAMES = ("generate", "analyse", "analyze", "resolve", "columns", "block_size", "part_blocks")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FILLERS = {"append", "extend", "insert", "add", "update", "setdefault"}


def deciding_statements(modules: Sequence[ast.Module]) -> list[list[ast.stmt]]:
    """For each module of a study, its own file first, the top-level statements that can change its rows."""
    bodies = [[each for each in _single_imports(module.body) if not _is_idle(each)] for module in modules]
    statements = [each for body in bodies for each in body]
    defined = {each: _names_defined(each) for each in statements}
    for each in statements[len(bodies[0]) :]:  # what another module defines can be read as its attribute
        defined[each] |= {f".{name}" for name in defined[each]}
    optional = _defining(DESIGN_NAMES, defined) | set(filter(_is_named_import, statements))
    essential = [each for each in statements if each not in optional]
    kept = {*essential, *_defining({*ROW_NAMES, *names_read(essential)}, defined)}
    return [[each for each in body if each in kept] for body in bodies]


def outline(node: Any) -> Any:
    """A syntax tree as nested tuples, without docstrings. Newer Pythons add empty fields, which are left out.

    >>> outline(ast.parse("def f(x):\\n    'Doubles.'\\n    return (2 * x)  # even")) == outline(
    ...     ast.parse("def f(x): return 2*x")
    ... )
    True
    """
    if isinstance(node, list):
        return tuple(outline(item) for item in node if not _is_idle(item))
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        return type(node).__name__, *((name, outline(item)) for name, item in ast.iter_fields(node) if item)
    return node


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    """The imported names and outer variables that this code reads, and each attribute after a dot.

    >>> sorted(names_read([ast.parse("def f(x): y = x.mean(); return y + SHIFT")]))
    ['.mean', 'SHIFT']
    """
    return {name for node in nodes for name in _names_read(node)}


def names_written(node: ast.AST) -> set[str]:
    """The outer variables and attributes that a function assigns or fills, such as counters and caches."""
    found: set[str] = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Global | ast.Nonlocal):
            found.update(part.names)
        elif isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
            found |= _assigned(part)
        elif isinstance(part, ast.Call):
            found |= _filled(part)
    return found


def _names_read(node: ast.AST) -> set[str]:
    found = names_read(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return {node.id}
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        return {f".{node.attr}", *found}
    if isinstance(node, ast.ImportFrom):
        return {alias.name for alias in node.names}
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return (found - _local_names(node)) | names_read([node.args])
    return found


def _local_names(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    parts = list(ast.walk(function))
    arguments = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    assigned = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    outer = {name for part in parts if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names}
    return (arguments | assigned) - outer


def _defining(names: Iterable[str], defined: Mapping[ast.stmt, set[str]]) -> set[ast.stmt]:
    """The statements that define these names, those that define what they read, and so on."""
    wanted, found = set(names), set()
    while new := [each for each in defined if each not in found and defined[each] & wanted]:
        found.update(new)
        wanted |= names_read(new)
    return found


def _names_defined(node: ast.AST) -> set[str]:
    """The names that a statement defines or fills. Empty if it may do anything else."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _filled(node.value)
    if isinstance(node, ast.For | ast.If):
        inner = [_names_defined(each) for each in (*node.body, *node.orelse)]
        return set().union(*inner) if all(inner) else set()
    return set()


def _assigned(target: ast.AST) -> set[str]:
    """The last name in `x`, `x[i]` or `self.x[i]`."""
    if isinstance(target, ast.Subscript):
        return _assigned(target.value)
    if isinstance(target, ast.Attribute):
        return {target.attr}
    return {target.id} if isinstance(target, ast.Name) else set()


def _filled(call: ast.Call) -> set[str]:
    """The name `x` in a call such as `x.append(...)`."""
    method = call.func
    return _assigned(method.value) if isinstance(method, ast.Attribute) and method.attr in _FILLERS else set()


def _single_imports(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements, with an import of several names split into one for each."""
    for node in body:
        if isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        else:
            yield node


def _is_named_import(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.names[0].name != "*" or node.module == "simstudy.measures"
    return isinstance(node, ast.Import)


def _is_idle(node: Any) -> bool:
    """Whether this is a docstring, a block that runs only as a script, or such as `self.measures = ...`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.If):
        return not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
        return target.attr in DESIGN_NAMES and ast.unparse(target.value) == "self"
    return False
