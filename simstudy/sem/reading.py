"""Reading a model from lavaan's syntax, as text, in a file or in an R script."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.data.lavaan.expressions import Expression
from simstudy.data.lavaan.script import read_script
from simstudy.data.lavaan.syntax import Formula, Term, parse
from simstudy.errors import InputError, Problems, checked_keywords, listing, option, unknown
from simstudy.sem.defaults import GROUP_EQUAL, Options, Row, parameter_table
from simstudy.sem.model import PATH, Model

MAX_CHARACTERS = 1_000_000
MAX_PARAMETERS = 5000

Source = str | os.PathLike[str] | Model


@checked_keywords
def read_model(
    source: Source,
    *,
    groups: int | None = None,
    group_equal: str | Sequence[str] | None = None,
    std_lv: bool = False,
    orthogonal: bool = False,
    growth: bool = False,
    means: bool = False,
) -> Model:
    """Read a model as lavaan's `sem()` does, and refuse by name what a `Model` cannot express.

    Args:
        source: The syntax, or the path of a file with it. An R script's call adds its own options.
        groups: The number of groups. By default, as many as the modifiers have, or 2 if the options need it.
        group_equal: What is equal across the groups, in lavaan's words, such as "loadings,intercepts".
        std_lv: Whether each factor's scale is set by a variance of 1, and not by a first loading of 1.
        orthogonal: Whether factors are uncorrelated, unless the syntax says otherwise.
        growth: Whether factors have free means and variables no intercepts, as under lavaan's `growth()`.
        means: Whether to add intercepts to a model that mentions none.

    >>> model = read_model("F =~ x1 + a*x2 + a*x3; F ~ z")
    >>> model.variables, model.names[:4], model.df
    (('x1', 'x2', 'x3', 'z'), ('F=~x1', 'F=~x2', 'F=~x3', 'F~z'), 3)
    """
    words = group_equal.split(",") if isinstance(group_equal, str) else group_equal or ()
    asked = Options(0, tuple(str(word).strip() for word in words), (), std_lv, orthogonal, growth, means)
    if isinstance(source, Model):
        if replace(asked, means=False) != Options(0) or groups not in (None, source.n_groups):
            raise InputError("this model is already read; give its options to `read_model`")
        return source
    problems = Problems()
    problems.whole("groups", 1 if groups is None else groups, 1)
    problems.raise_any()
    return _model(model_text(source), replace(asked, groups=groups or 0))


def model_text(source: Any) -> str:
    """The text of a file, or the text that was given in its place."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{option('model')} takes lavaan's syntax, as text or in a file, not {source!r:.60}")
    if isinstance(source, str) and ("~" in source[1:] or not source) and not os.path.isfile(source):  # noqa: PTH113
        text = source
    else:
        try:
            with Path(source).expanduser().open(encoding="utf-8-sig") as file:
                text = file.read(MAX_CHARACTERS + 1)
        except OSError as error:
            raise InputError(f"cannot read the model {str(source)[:200]}: {error.strerror}") from None
        except UnicodeError:
            raise InputError(f"cannot read the model {source}: it is not UTF-8 text; save it so") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a model may have at most {MAX_CHARACTERS:,} characters")
    return text


def group_column(source: Source) -> str | None:
    """The column that an R script's call names in `group=`."""
    if isinstance(source, Model):
        return source.group_column
    return read_script(model_text(source))[1].get("group")


@lru_cache(maxsize=32)
def _model(text: str, asked: Options) -> Model:
    syntax, called = read_script(text)
    terms, formulas = parse(syntax)
    flags: dict[str, Any] = {
        name: True for name in ("std_lv", "orthogonal", "growth", "means") if called.get(name)
    }
    options = replace(
        asked,
        group_equal=tuple(word for word in asked.group_equal + called.get("group_equal", ()) if word),
        group_partial=tuple("".join(name.split()) for name in called.get("group_partial", ())),
        **flags,
    )
    for word in options.group_equal:
        if word not in GROUP_EQUAL:
            raise unknown(f"word of {option('group_equal')}", word, GROUP_EQUAL)
    if options.group_equal and options.groups == 1:
        raise InputError(f"{option('group_equal')} needs several groups: give {option('group')}")
    least = 2 if options.group_equal or "group" in called else 1
    model = build(terms, formulas, replace(options, groups=options.groups or max(least, count_groups(terms))))
    unread = [f"{name}=" for name in called.get("unread", ())]
    notes = [f"The script's {listing(unread)} did not choose the method; see the options."] if unread else []
    return replace(model, group_column=called.get("group"), notes=tuple(notes))


def count_groups(terms: Sequence[Term]) -> int:
    """The most groups that any modifier, such as `c(a, b)*`, is written for."""
    return max([1, *(len(items) for term in terms for items in (term.values, term.starts, term.labels))])


def build(terms: Sequence[Term], formulas: Sequence[Formula], options: Options) -> Model:
    """Complete the terms with lavaan's defaults, and solve the equalities for the free parameters."""
    if not terms:
        raise InputError("the model is empty: write it as in 'F =~ x1 + x2 + x3' or 'y ~ x1 + x2'")
    roles, rows = parameter_table(terms, options)
    if not roles.variables:
        raise InputError("the model has no observed variable")
    labels = {f".p{number + 1}.": number for number in range(len(rows))}
    for number, row in enumerate(rows):
        if row.entry.label:
            labels.setdefault(row.entry.label, number)
    defined = _definitions([each for each in formulas if each.operator == ":="], labels)
    offset, weights = _tied(rows)
    for constraint in formulas:
        if constraint.operator == "==":
            offset, weights = _constrained(offset, weights, constraint, labels, defined)
    used = {name: labels[name] for formula in defined.values() for name in formula.names if name in labels}
    entries = tuple(row.entry for row in rows)
    model = Model(
        tuple(roles.variables), tuple(roles.factors), entries, offset, weights, options.groups, defined, used
    )
    require_effects(model)
    return model


def require_effects(model: Model) -> None:
    """Refuse fixed paths that make I − A singular, whatever the other paths are."""
    values = model.values(np.random.default_rng(0).uniform(0, 1e-3, model.n_parameters))
    sources = np.unique(model.column[model.kind == PATH])
    paths = model.matrices(values)[0][:, sources[:, None], sources]
    if np.linalg.slogdet(np.eye(len(sources)) - paths)[1].min() < -30:
        raise InputError("the fixed paths form a loop whose effects add up without end")


def _tied(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
    """`offset` and `weights`, with one parameter for each tie. A tie takes its first fixed value."""
    names, fixed = {row.entry.name for row in rows}, dict[str, float]()
    tie_of = {row.entry.name: row.tie for row in rows}
    ties = [tie_of.get(row.tie, row.tie) if "~" in row.entry.label else row.tie for row in rows]
    for row, tie in zip(rows, ties, strict=True):
        if "~" in row.entry.label and row.entry.label not in names:
            raise unknown("parameter in equal()", row.entry.label, sorted(names))
        if not math.isnan(row.value):
            fixed.setdefault(tie, row.value)
    free = {tie: number for number, tie in enumerate(dict.fromkeys(t for t in ties if t not in fixed))}
    if len(free) > MAX_PARAMETERS:
        raise InputError(f"a model may have at most {MAX_PARAMETERS:,} parameters, not {len(free):,}")
    offset, weights = np.zeros(len(rows)), np.zeros((len(rows), len(free)))
    for number, tie in enumerate(ties):
        if tie in free:
            weights[number, free[tie]] = 1
        else:
            offset[number] = fixed[tie]
    return offset, weights


def _definitions(formulas: Sequence[Formula], labels: Mapping[str, int]) -> dict[str, Expression]:
    """The `:=` formulas, each after those that it uses."""
    waiting: dict[str, Expression] = {}
    for name, _, text in formulas:
        if name in waiting or name in labels or not name:
            raise InputError(f"'{name} := {text[:60]}' needs a name that no label or other definition has")
        waiting[name] = Expression(text)
    for formula in waiting.values():
        _require_known(formula, labels, waiting)
    found: dict[str, Expression] = {}
    while waiting:
        before = len(found)
        for name in list(waiting):
            if not any(each in waiting for each in waiting[name].names):
                found[name] = waiting.pop(name)
        if len(found) == before:
            raise InputError(f"the definitions of {listing(waiting)} depend on themselves")
    return found


def _require_known(formula: Expression, labels: Mapping[str, int], defined: Mapping[str, Any]) -> None:
    for name in formula.names:
        if name not in labels and name not in defined:
            raise InputError(
                f"the formula {formula.text[:60]!r} uses {name}, which labels no parameter. "
                f"Label one as in 'y ~ {name}*x'."
            )


def _constrained(
    offset: np.ndarray,
    weights: np.ndarray,
    constraint: Formula,
    labels: Mapping[str, int],
    defined: Mapping[str, Expression],
) -> tuple[np.ndarray, np.ndarray]:
    """Solve a linear constraint for the last parameter in it."""
    formula, q = Expression(f"({constraint.left}) - ({constraint.right})"), weights.shape[1]
    _require_known(formula, labels, defined)
    probes = np.random.default_rng(0).uniform(-2, 2, (3, q))
    needed = {name for each in (formula, *defined.values()) for name in each.names if name in labels}
    # Each label's value at θ = 0, at each unit vector, and at the probes.
    values = {
        name: offset[labels[name]] + np.r_[0, weights[labels[name]], probes @ weights[labels[name]]]
        for name in needed
    }
    for name, definition in defined.items():
        values[name] = definition(values)
    found = np.broadcast_to(formula(values), q + 4)
    constant, slopes = found[0], found[1 : q + 1] - found[0]
    if not np.isfinite(found).all() or not np.allclose(found[q + 1 :], constant + probes @ slopes, 1e-9):
        raise InputError(f"nonlinear constraints are not supported: '{constraint}'")
    involved = np.flatnonzero(abs(slopes) > 1e-12)
    if not len(involved):
        if abs(constant) > 1e-9:
            raise InputError(f"the constraint '{constraint}' contradicts the rest of the model")
        return offset, weights
    last = involved[-1]
    share = weights[:, last] / slopes[last]
    solved = np.delete(weights - np.outer(share, slopes), last, axis=1)
    return offset - share * constant, solved.round(12)
