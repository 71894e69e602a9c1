"""The part of a study's source that can change its rows.

Comments, docstrings and type annotations cannot. Nor can `axes`, `methods` and `measures`, with the
definitions and imports that only they use, unless the rest of the study reads them.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

DESIGN_ATTRIBUTES = frozenset({"axes", "methods", "measures", "depends", "why_not", "volatile"})
_DESIGN_NAMES = DESIGN_ATTRIBUTES | {"grid", "replicates", "seed", "study"}
ROW_NAMES = ("prepare", "generate", "analyse", "analyze", "resolve", "columns", "block_size", "part_blocks")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FILLERS = {"append", "extend", "insert", "add", "update", "setdefault", "fill"}
_ALLOCATORS = {"empty", "empty_like", ".empty", ".empty_like"}


def deciding_statements(modules: Sequence[ast.Module]) -> list[list[ast.stmt]]:
    """For each module of a study, its own file first, the top-level statements that can change its rows."""
    in_annotations = names_read(_annotations(modules))
    modules = [without_annotations(module) for module in modules]
    bodies = [[each for each in _single_imports(module.body) if not _is_idle(each)] for module in modules]
    statements = [each for body in bodies for each in body]
    defined = {each: _names_defined(each) for each in statements}
    for each in statements[len(bodies[0]) :]:  # what another module defines can be read as its attribute
        defined[each] |= {f".{name}" for name in defined[each]}
    optional = _defining(_DESIGN_NAMES | in_annotations, defined) | set(filter(_is_named_import, statements))
    essential = [each for each in statements if each not in optional]
    kept = {*essential, *_defining({*ROW_NAMES, *names_read(essential)}, defined)}
    return [[each for each in body if each in kept] for body in bodies]


def without_annotations(tree: Any) -> Any:
    """Remove a syntax tree's type annotations, in place.

    >>> print(ast.unparse(without_annotations(ast.parse("def f(x: int) -> int: y: int = x"))))
    def f(x):
        y = x
    """
    return _AnnotationRemover().visit(tree)


class _AnnotationRemover(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """A bare annotation in a class may declare a field, so its name stays."""
        node.body = [
            ast.Expr(each.target) if isinstance(each, ast.AnnAssign) and not each.value else each
            for each in node.body
        ]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)


def _annotations(trees: Iterable[ast.AST]) -> list[ast.AST]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    return [
        each for node in nodes for name in ("annotation", "returns") if (each := getattr(node, name, None))
    ]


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


def names_written(functions: Iterable[ast.AST]) -> set[str]:
    """The outer variables, and attributes after a dot, that these functions assign or fill.

    >>> sorted(names_written([ast.parse("def f(x): x[0] = 1; self.calls += 1; np.square(x, out=WORK[:5])")]))
    ['.calls', 'WORK']
    """
    return {name for function in functions for name in _names_written(function)}


def names_uninitialised(nodes: Iterable[ast.AST]) -> set[str]:
    """The names given to arrays from `np.empty`, which begin with whatever was in memory."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and names_read([node.value]) & _ALLOCATORS:
            targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
            found.update(*map(_assigned, targets))
        inner = names_uninitialised(ast.iter_child_nodes(node))
        found |= inner - _local_names(node) if isinstance(node, ast.FunctionDef) else inner
    return found


def _names_written(node: ast.AST) -> set[str]:
    found = names_written(ast.iter_child_nodes(node))
    if isinstance(node, ast.Global | ast.Nonlocal):
        return set(node.names)
    if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
        return found | _assigned(node)
    if isinstance(node, ast.keyword) and node.arg == "out":
        return found | _assigned(node.value)
    if isinstance(node, ast.Call):
        return found | _filled(node)
    return found - _local_names(node) if isinstance(node, ast.FunctionDef | ast.Lambda) else found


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
    if isinstance(node, ast.Assign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return {name.lstrip(".") for name in _filled(node.value)}
    if isinstance(node, ast.For | ast.If):
        inner = [_names_defined(each) for each in (*node.body, *node.orelse)]
        return set().union(*inner) if all(inner) else set()
    return set()


def _assigned(target: ast.AST) -> set[str]:
    """The name `x` in `x` or `x[i]`, and `.x` in `self.x[i]`."""
    if isinstance(target, ast.Subscript):
        return _assigned(target.value)
    if isinstance(target, ast.Attribute):
        return {f".{target.attr}"}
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
    """Whether this is a docstring, a block that a worker never runs, or such as `self.measures = ...`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.If):
        test = ast.unparse(node.test)
        return not node.orelse and (test == "__name__ == '__main__'" or test.endswith("TYPE_CHECKING"))
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
        return target.attr in DESIGN_ATTRIBUTES and ast.unparse(target.value) == "self"
    return False
