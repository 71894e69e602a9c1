"""lavaan's defaults: the entries that `sem()`, `cfa()` and `growth()` add to a model, and those they fix.

The entries come in the order of lavaan's parameter table. Covariates' moments are free, as under
`fixed.x = FALSE`, which gives the other parameters the same estimates and errors.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from simstudy.data.lavaan.syntax import Term
from simstudy.errors import InputError, listing
from simstudy.sem.model import Entry

MAX_NODES = 2000  # of all groups together
MAX_ENTRIES = 12_000
GROUP_EQUAL = (
    *("loadings", "intercepts", "means", "regressions"),
    *("residuals", "residual.covariances", "lv.variances", "lv.covariances"),
)


@dataclass(frozen=True)
class Options:
    """The arguments of lavaan's call that change the model. `means` is its `meanstructure`."""

    groups: int = 1
    group_equal: tuple[str, ...] = ()
    group_partial: tuple[str, ...] = ()
    std_lv: bool = False
    orthogonal: bool = False
    growth: bool = False
    means: bool = False


class Row(NamedTuple):
    """A row of the parameter table.

    Attributes:
        value: The fixed value, or NaN if the entry is free.
        written: The value or starting value that the syntax gives, or NaN.
        tie: Rows with the same tie are equal. It is the label, or else the name of an entry.
    """

    entry: Entry
    value: float
    written: float
    tie: str


class Roles:
    """The parts that a model's terms give to its variables and factors, each in lavaan's order."""

    def __init__(self, terms: Sequence[Term]) -> None:
        def named(side: str, operator: str) -> dict[str, None]:
            return dict.fromkeys(getattr(term, side) for term in terms if term.operator == operator)

        self.factors, indicators = named("left", "=~"), named("right", "=~")
        outcomes, predictors = named("left", "~"), named("right", "~")
        described = named("left", "~~") | named("right", "~~") | named("left", "~1")
        self.variables = _without(indicators | outcomes | predictors | described, self.factors)
        # A predictor stops being a covariate once the syntax gives it a variance, covariance or intercept.
        self.covariates = _without(predictors, self.factors | indicators | outcomes | described)
        self.exogenous = _without(self.factors, indicators | outcomes)
        final = _without(outcomes, indicators | predictors)
        self.final = [name for name in self.factors if name in final] + [*_without(final, self.factors)]
        loadings = [term for term in terms if term.operator == "=~" and term.left != term.right]
        sizes, uses = Counter(term.left for term in loadings), Counter(term.right for term in loadings)
        self.sole = {term.right for term in loadings if sizes[term.left] == uses[term.right] == 1}
        self.markers = {term.left: term.right for term in reversed(loadings)}


def parameter_table(written: Sequence[Term], options: Options) -> tuple[Roles, list[Row]]:
    """Complete the terms with lavaan's defaults, for each group."""
    terms = _merged(written)
    first = Roles(terms)
    place = {name: number for number, name in enumerate([*first.factors, *first.variables])}
    terms = [_in_order(term, place) for term in terms]
    roles = Roles(terms)
    if (nodes := options.groups * (len(roles.variables) + len(roles.factors))) > MAX_NODES:
        raise InputError(f"a model may have {MAX_NODES:,} variables and factors in all groups, not {nodes:,}")
    has_means = options.means or options.growth or options.groups > 1
    has_means |= any(term.operator == "~1" for term in terms)
    given, added = set(map(_key, terms)), []
    for term in _default_terms(roles, has_means):
        if _key(term) not in given:
            added.append(term)
        if options.groups * (len(terms) + len(added)) > MAX_ENTRIES:
            raise InputError(f"a model may have at most {MAX_ENTRIES:,} free and fixed parameters")
    return roles, [
        _row(term, term_is_written, group, roles, options)
        for group in range(options.groups)
        for some, term_is_written in ((terms, True), (added, False))
        for term in some
    ]


def _without(names: Iterable[str], others: dict[str, None]) -> dict[str, None]:
    return dict.fromkeys(name for name in names if name not in others)


def _key(term: Term) -> tuple[str, ...]:
    """What is the same for all ways to write one entry."""
    if term.operator == "~~":
        return ("~~", *sorted((term.left, term.right)))
    return ("~", term.right, term.left) if term.operator == "=~" else (term.operator, term.left, term.right)


def _merged(terms: Sequence[Term]) -> list[Term]:
    """One term for each entry, with the modifiers of all its mentions, as in `NA*x1 + a*x1`."""
    found: dict[tuple[str, ...], Term] = {}
    for term in terms:
        if term.operator in ("=~", "~") and term.left == term.right and term.values != (0,):
            raise InputError(f"'{term}' is a path from {term.left} to itself")
        if term.operator == "~" and ":" in term.right:
            raise InputError(f"interactions are not supported: '{term}'. Add the product as a column.")
        first = found.setdefault(_key(term), term)
        modifiers = {name: getattr(term, name) for name in ("values", "starts", "labels")}
        for name, new in modifiers.items():
            if new and getattr(first, name) and repr(new) != repr(getattr(first, name)):
                raise InputError(f"'{term}' is given different {name}: {listing(getattr(first, name) + new)}")
        found[_key(term)] = first._replace(**{name: new for name, new in modifiers.items() if new})
    return list(found.values())


def _in_order(term: Term, place: dict[str, int]) -> Term:
    """A covariance under lavaan's name for it, with the earlier node first."""
    if term.operator == "~~" and place[term.left] > place[term.right]:
        return term._replace(left=term.right, right=term.left)
    return term


def _default_terms(roles: Roles, has_means: bool) -> Iterator[Term]:
    for name in [*_without(roles.variables, roles.covariates), *roles.factors]:
        yield Term(name, "~~", name)
    for pairs in (
        combinations(roles.exogenous, 2),
        combinations(roles.final, 2),
        combinations_with_replacement(roles.covariates, 2),
    ):
        yield from (Term(left, "~~", right) for left, right in pairs)
    if has_means:
        yield from (Term(name, "~1", "") for name in [*roles.variables, *roles.factors])


def _row(term: Term, is_written: bool, group: int, roles: Roles, options: Options) -> Row:
    for items in (term.values, term.starts, term.labels):
        if len(items) not in (0, 1, options.groups):
            count = "is one group" if options.groups == 1 else f"are {options.groups} groups"
            raise InputError(f"'{term}' has modifiers for {len(items)} groups, but there {count}")
    label = term.labels[group % len(term.labels)] if term.labels else ""
    written = term.starts[group % len(term.starts)] if term.starts else math.nan
    value = _default_value(term, is_written, group, roles, options)
    if term.values:
        value = term.values[group % len(term.values)]
    if term.values and not math.isnan(value):
        written = value
    elif not math.isnan(value) and not math.isnan(written):
        value = written  # lavaan fixes a marker at its starting value
    entry = Entry(term.left, term.operator, term.right, group, label)
    in_first_group = entry._replace(group=0).name
    is_equal = _family(term, roles) in options.group_equal and in_first_group not in options.group_partial
    return Row(entry, value, written, label or (in_first_group if is_equal else entry.name))


def _default_value(term: Term, is_written: bool, group: int, roles: Roles, options: Options) -> float:
    """The value at which lavaan fixes an entry that has no modifier, or NaN."""
    family, equal = _family(term, roles), options.group_equal
    if family == "loadings":
        return 1.0 if roles.markers.get(term.left) == term.right and not options.std_lv else math.nan
    if term.operator == "~~" and term.left == term.right in roles.sole and not is_written:
        return 0.0
    if family == "lv.variances" and options.std_lv:
        freed = group and not is_written and "loadings" in equal and "lv.variances" not in equal
        return math.nan if freed else 1.0
    if is_written:
        return math.nan
    if family == "lv.covariances" and term.right in roles.factors:
        return 0.0 if options.orthogonal else math.nan
    if family == "intercepts":
        return 0.0 if options.growth else math.nan
    if family == "means":
        freed = options.growth or (group and "intercepts" in equal and "means" not in equal)
        return math.nan if freed else 0.0
    return math.nan


def _family(term: Term, roles: Roles) -> str | None:
    """The word of `GROUP_EQUAL` that covers a term. None covers the moments of a covariate."""
    if term.operator in ("=~", "~"):
        return "loadings" if term.operator == "=~" else "regressions"
    if term.left in roles.covariates:
        return None
    latent = term.left in roles.factors
    if term.operator == "~1":
        return "means" if latent else "intercepts"
    if term.left == term.right:
        return "lv.variances" if latent else "residuals"
    return "lv.covariances" if latent else "residual.covariances"
