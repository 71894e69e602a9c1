"""Reading a first-order confirmatory model from lavaan's syntax."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simstudy.data.names import positions
from simstudy.errors import InputError, Problems, listing, option

MAX_CHARACTERS = 1_000_000
_OPERATOR = re.compile(r"=~|~~|~\*~|<~|:=|==|[~<>|:]")
_REFUSED = {
    "~": "regressions and intercepts",
    "<~": "formative factors",
    ":=": "defined parameters",
    "==": "equality constraints",
    "<": "inequality constraints",
    ">": "inequality constraints",
    "|": "thresholds",
    "~*~": "scaling factors",
    ":": "groups and levels",
}
_NUMBER = re.compile(r"\(?\s*([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*\)?")


@dataclass(frozen=True)
class Model:
    """Σ = ΛΦΛ' + Θ with chosen entries fixed at zero, and diag Φ = 1. Positions count from 0.

    Attributes:
        variables: The n indicators, in the order of their first mention.
        factors: The k factors, in the order of their definition.
        loadings: The free entries of Λ, as (variable, factor).
        correlations: The free entries of Φ, as (f, g) with f < g.
        edges: The free residual covariances, as (i, j) with i < j.
        markers: The variable written first for each factor. Its loading is reported as positive.
    """

    variables: tuple[str, ...]
    factors: tuple[str, ...]
    loadings: tuple[tuple[int, int], ...]
    correlations: tuple[tuple[int, int], ...]
    edges: tuple[tuple[int, int], ...] = ()
    markers: tuple[int, ...] = ()

    @property
    def k(self) -> int:
        return len(self.factors)

    @property
    def pattern(self) -> np.ndarray:
        """Whether each entry of Λ (n, k) is free."""
        free = np.zeros((len(self.variables), self.k), bool)
        free[tuple(np.transpose(self.loadings))] = True
        return free

    @property
    def correlated(self) -> np.ndarray:
        """Whether each entry of Φ (k, k) is free. Symmetric, and False on the diagonal."""
        free = np.zeros((self.k, self.k), bool)
        for f, g in self.correlations:
            free[f, g] = free[g, f] = True
        return free

    def only(self, names: Sequence[str]) -> "Model":
        """The model without its other variables, once `exclude` has left these. They are in its order."""
        if len(names) == len(self.variables):
            return self
        place = {old: new for new, old in enumerate(positions(names, self.variables))}
        loadings = tuple((place[i], f) for i, f in self.loadings if i in place)
        indicators = [[i for i, g in loadings if g == f] for f in range(self.k)]
        if short := [factor for factor, own in zip(self.factors, indicators, strict=True) if len(own) < 2]:
            raise InputError(f"{option('exclude')} leaves fewer than two indicators of {listing(short)}")
        return replace(
            self,
            variables=tuple(self.variables[i] for i in place),
            loadings=loadings,
            edges=tuple((place[i], place[j]) for i, j in self.edges if i in place and j in place),
            markers=tuple(place.get(i, own[0]) for i, own in zip(self.markers, indicators, strict=False)),
        )


class _Term(NamedTuple):
    """One parameter as written: `left operator modifier*right`."""

    left: str
    operator: str
    right: str
    fixed: float | None
    freed: bool  # by `NA*`
    labels: tuple[str, ...]

    def __str__(self) -> str:
        value = "" if self.fixed is None else f"{self.fixed:g}*"
        return f"'{self.left} {self.operator} {value}{self.right}'"


def read_model(source: "str | os.PathLike[str] | Model") -> Model:
    """Read lavaan's syntax from text or from a file, and refuse by name whatever a `Model` cannot express.

    >>> model = read_model("A =~ x1 + x2 + x3; B =~ x4 + x5; x1 ~~ x4")
    >>> model.factors, model.correlations, model.edges
    (('A', 'B'), ((0, 1),), ((0, 3),))
    """
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{option('model')} takes lavaan's syntax, as text or in a file, not {source!r:.60}")
    typed = isinstance(source, str) and ("~" in source[1:] or not source) and not os.path.isfile(source)  # noqa: PTH113
    text = str(source) if typed else _file_text(Path(source))
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a model may have at most {MAX_CHARACTERS:,} characters")
    return _parsed(text)


@lru_cache(maxsize=32)
def _parsed(text: str) -> Model:
    problems = Problems()
    terms: list[_Term] = []
    for statement in _statements(text):
        with problems.noted():
            terms += _terms(statement)
    if not any(term.operator == "=~" for term in terms):
        problems.add(
            "the model defines no factor: write each as 'F =~ x1 + x2 + x3'. "
            f"For residual covariances alone, use {option('edges')}."
        )
        problems.raise_any()
    return _model(terms, problems)


def _file_text(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(4 * MAX_CHARACTERS + 8)
    except OSError as error:
        raise InputError(f"cannot read the model {str(path)[:200]}: {error.strerror}") from None
    try:
        return raw.decode("utf-16" if raw[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _statements(text: str) -> list[str]:
    """Split at semicolons and line ends. A line with no operator continues the statement above it."""
    text = re.sub(r"[#!].*", "", text.replace("\r", "\n").replace("˜", "~"))
    if quoted := re.search(r"""(?:^|<-|=)\s*(['"])((?:(?!\1).)*=~(?:(?!\1).)*)\1""", text, re.DOTALL):
        text = quoted[2]  # R's `model <- '...'`
    text = re.sub(r"=[ \t]+~", "=~", re.sub(r"~[ \t]+~", "~~", text))
    statements: list[str] = []
    for line in filter(None, map(str.strip, re.split(r"[\n;]", text))):
        if statements and (not _OPERATOR.search(line) or not _OPERATOR.search(statements[-1])):
            statements[-1] += f" {line}"
        else:
            statements.append(line)
    return statements


def _terms(statement: str) -> Iterator[_Term]:
    """Expand `a + b ~~ c + 0*d` into its parameters."""
    shown, found = repr(statement[:60]), _OPERATOR.search(statement)
    if found is None:
        raise InputError(f"cannot read {shown}: it has neither '=~' nor '~~'")
    if found[0] in _REFUSED:
        raise InputError(f"{_REFUSED[found[0]]} are not supported: {shown}")
    left, right = statement[: found.start()], statement[found.end() :]
    for sign, what in (
        (r"\bc\(", "groups"),
        (r"\bequal\(", "equality constraints"),
        (r"\befa\(", "EFA blocks"),
    ):
        if re.search(sign, statement):
            raise InputError(f"{what} are not supported: {shown}")
    if _OPERATOR.search(right) or "*" in left:
        raise InputError(f"cannot read {shown}: write one statement on each line, or separate them with ';'")
    for first in left.split("+"):
        for part in right.split("+"):
            *modifiers, second = (each.strip() for each in re.sub(r"^[^*]*\?", "", part).split("*"))
            names = [name.strip().strip("`") for name in (first, second)]
            if not all(names + modifiers):
                raise InputError(f"a name is missing in {shown}")
            yield _Term(names[0], found[0], names[1], *_modified(modifiers, shown))


def _modified(modifiers: list[str], shown: str) -> tuple[float | None, bool, tuple[str, ...]]:
    """The fixed value, whether `NA` frees the parameter, and its labels. Starting values are ignored."""
    fixed, labels = None, []
    for modifier in modifiers:
        if number := _NUMBER.fullmatch(modifier):
            fixed = float(number[1])
        elif label := re.fullmatch(r"""(?:label\()?['"]?([\w.]+)['"]?\)?""", modifier):
            labels += [label[1]] * (label[1] != "NA")
        elif not modifier.startswith("start("):
            raise InputError(f"the modifier {modifier!r} is not supported: {shown}")
    return fixed, "NA" in modifiers, tuple(labels)


def _model(terms: list[_Term], problems: Problems) -> Model:
    measured = [term for term in terms if term.operator == "=~"]
    factors = {name: f for f, name in enumerate(dict.fromkeys(term.left for term in measured))}
    absent = {(term.left, term.right) for term in measured if term.fixed == 0}
    measured = [term for term in measured if (term.left, term.right) not in absent]
    indicators = dict.fromkeys(term.right for term in measured if term.right not in factors)
    variables = {name: i for i, name in enumerate(indicators)}
    _check_labels(terms, problems)
    for factor in factors:
        _check_factor(factor, [term for term in measured if term.left == factor], terms, factors, problems)
    if idle := sorted({name for term in terms for name in (term.left, term.right)} - {*factors, *variables}):
        problems.add(f"every variable must load on a factor, but these do not: {listing(idle)}")

    uncorrelated, edges = set(), set()
    for term in terms:
        if term.operator == "=~":
            continue
        ends = term.left, term.right
        latent, variance = sum(end in factors for end in ends), term.left == term.right
        if term.fixed not in (None, 1 if variance and latent else None if variance else 0):
            problems.add(f"fixed values are not supported, except to set a scale or a zero: {term}")
        elif latent == 1 and term.fixed is None:
            problems.add(f"covariances between a factor and a variable are not supported: {term}")
        elif latent == 2 and term.fixed == 0:
            uncorrelated.add(frozenset(ends))
        elif not (latent or variance) and term.fixed is None:
            edges.add(ends)
    problems.raise_any()
    names = list(factors)
    return Model(
        tuple(variables),
        tuple(factors),
        tuple(sorted({(variables[term.right], factors[term.left]) for term in measured})),
        tuple(
            (f, g)
            for f in range(len(names))
            for g in range(f + 1, len(names))
            if frozenset((names[f], names[g])) not in uncorrelated
        ),
        tuple(sorted({(min(variables[a], variables[b]), max(variables[a], variables[b])) for a, b in edges})),
        tuple(next(variables[term.right] for term in measured if term.left == name) for name in names),
    )


def _check_labels(terms: list[_Term], problems: Problems) -> None:
    """A label on two parameters makes them equal."""
    uses = {
        (label, term.operator, frozenset((term.left, term.right))) for term in terms for label in term.labels
    }
    for label, count in sorted(Counter(use[0] for use in uses).items()):
        if count > 1:
            problems.add(
                f"equality constraints are not supported: {count} parameters share the label {label!r}"
            )


def _check_factor(
    factor: str, own: list[_Term], terms: list[_Term], factors: dict[str, int], problems: Problems
) -> None:
    """A factor needs two observed indicators, and at most one value fixed at 1, which sets its scale."""
    indicators = list(dict.fromkeys(term.right for term in own))
    if lower := [name for name in indicators if name in factors]:
        problems.add(f"second-order factors are not supported: {factor} is measured by {listing(lower)}")
        return
    if len(indicators) < 2:
        problems.add(f"single-indicator factors are not supported: {factor} needs two indicators or more")
        return
    for term in own:
        if term.fixed not in (None, 1):
            problems.add(f"fixed values are not supported, except to set a scale or a zero: {term}")
    ones = {term.right: term for term in own if term.fixed == 1}
    ones |= {term.left: term for term in terms if term.left == term.right == factor and term.fixed == 1}
    first = [term for term in own if term.right == indicators[0]]
    if len(ones) > 1:
        problems.add(
            f"fixed values are not supported beyond the one that sets the scale of {factor}: "
            f"{listing(ones.values())}"
        )
    elif set(ones) - {factor, indicators[0]} and not any(term.freed for term in first):
        problems.add(
            f"equality constraints are not supported: lavaan fixes the first loading of {factor} at 1, "
            f"as well as {listing(ones.values())}. Free it with 'NA*{indicators[0]}'."
        )
