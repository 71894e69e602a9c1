"""Choosing the moments that suit a sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from simstudy.data import Sample, positions
from simstudy.data.names import default_names
from simstudy.errors import InputError, Problems, counted, listing, option
from simstudy.moments.estimates import Moments
from simstudy.moments.margins import FEW_VALUES, MAX_CATEGORIES, distinct, looks_heaped, looks_ordinal
from simstudy.moments.straight_lining import straight_liners

Correlation = Literal["auto", "pearson", "polychoric"]
Missing = Literal["auto", "listwise", "pairwise"]
Latent = Literal["auto", "normal"]
CORRELATIONS, MISSING, LATENT = get_args(Correlation), get_args(Missing), get_args(Latent)
_MAX_CELLS = 100_000_000  # in the tables of all pairs together


def choose(
    sample: Sample,
    *,
    correlation: str = "auto",
    ordinal: Sequence[str] | None = None,
    missing: str = "auto",
    latent: str = "auto",
) -> Moments:
    """Decide which columns are ordinal, and what to do with incomplete rows.

    Args:
        sample: From `data.sample`, with `missing="keep"` if incomplete rows are to be used.
        correlation: `auto` takes a column as ordinal if it has at most 12 distinct values, or a heap at one
            end, or if the file says so. `pearson` takes none, and `polychoric` each that has at most 101.
        ordinal: The names of the ordinal columns, in place of that rule.
        missing: `auto` uses every row, and allows for gaps that depend on other answers. `pairwise` takes
            each correlation from the rows that have both values, and `listwise` from the complete rows.
        latent: `normal` takes the variables behind ordinal answers as normal. `auto` allows for the
            respondents' scale if the data show that it varies, and `scaled`, which `check` uses, always does.
            Both leave out straight-liners, so the moments may have fewer rows than the sample.

    >>> from simstudy.data import sample
    >>> answers = np.random.default_rng(0).integers(1, 6, (100, 4))
    >>> choose(sample(answers)).description
    'polychoric correlations of 4 ordinal variables'
    """
    problems = Problems()
    problems.choice("correlation", correlation, CORRELATIONS)
    problems.choice("missing", missing, MISSING)
    if latent != "scaled":
        problems.choice("latent", latent, LATENT)
    if ordinal is not None and correlation == "pearson":
        problems.add(f"{option('ordinal')} cannot be used with {option('correlation', 'pearson')}")
    if sample.values is None and (ordinal is not None or correlation == "polychoric"):
        asked = option("correlation", correlation) if ordinal is None else option("ordinal")
        problems.add(f"{asked} needs the observations, not a matrix")
    problems.raise_any()
    names, values, remarks = sample.names, sample.values, []
    if values is None:
        return Moments(names, sample.n_obs, None, np.zeros(len(names), bool), sample.covariance)
    weights, clusters = sample.weights, sample.clusters
    complete = ~np.isnan(values).any(axis=1)
    if missing == "listwise" and not complete.all():
        values = values[complete]
        weights, clusters = (None if each is None else each[complete] for each in (weights, clusters))
        if len(values) <= len(names):
            raise InputError(f"{len(names):,} variables need more than the {len(values):,} complete rows")
        remarks.append(f"{np.count_nonzero(~complete):,} incomplete rows were dropped.")
    chosen = _ordinal_columns(values, names, correlation, ordinal)
    heaped = declared = np.zeros(len(names), bool)
    if correlation != "pearson" and ordinal is None:
        heaped, declared = looks_heaped(values) & ~chosen, np.isin(names, sample.ordinal) & ~chosen
    coarse = bool((heaped | declared).any())
    if ordinal is not None and (left := (looks_ordinal(values) | looks_heaped(values)) & ~chosen).any():
        named = listing(names[i] for i in np.flatnonzero(left))
        remarks.append(f"These have few values or a heap, but are taken as continuous: {named}.")
    if heaped.any():
        remarks.append(
            "These have a heap of values at one end, so they are taken as ordinal: "
            f"{listing(names[i] for i in np.flatnonzero(heaped))}."
        )
    at_hand = complete.all() and weights is None and not (coarse or chosen.any())
    found = Moments(
        names,
        len(values),
        values,
        chosen | heaped | declared,
        sample.covariance if at_hand else None,
        tuple(remarks),
        weights=weights,
        clusters=clusters,
        latent=latent,
        missing=missing,
        coarse=coarse,
    )
    if not complete.all():  # otherwise `data.sample` has checked the columns
        found.require_answers()
    return _without_straight_liners(found) if latent != "normal" and found.ordinal.any() else found


def _without_straight_liners(moments: Moments) -> Moments:
    try:
        marked = straight_liners(moments)
    except InputError:  # whatever needs the estimates will report it
        return moments
    if not marked.any():
        return moments
    remark = (
        f"Left out {counted(int(marked.sum()), 'row')} with the same answer to every item, beyond the number "
        f"that honest answers would give. They would show as a further factor. {option('latent', 'normal')} "
        "keeps them."
    )
    return replace(moments.part(~marked), remarks=(*moments.remarks, remark))


def of_rows(
    values: np.ndarray,
    ordinal: np.ndarray | bool,
    names: Sequence[str] | None = None,
    *,
    missing: str = "auto",
    latent: str = "auto",
    weights: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
) -> Moments:
    """The moments of rows (N, n) with NaN for missing. `ordinal` marks columns, or is one flag for all.

    `weights` and `clusters` have an entry for each row. The other keywords are as in `choose`, and
    `missing="em"` keeps EM for unweighted continuous rows even where it would mislead.

    >>> of_rows(np.array([[0, 0], [1, 2], [2, 1], [3, 3], [9, np.nan]]), False).kind
    'em'
    """
    (n_obs, n), used = values.shape, ~np.isnan(values).all(axis=1)
    found = Moments(
        tuple(names or default_names(n)),
        n_obs,
        values,
        np.full(n, ordinal, bool),
        weights=weights,
        clusters=clusters,
        latent=latent,
        missing=missing,
    )
    return found if used.all() else found.part(used)


def _ordinal_columns(
    values: np.ndarray, names: Sequence[str], correlation: str, declared: Sequence[str] | None
) -> np.ndarray:
    if declared is None and correlation != "polychoric":
        return looks_ordinal(values) if correlation == "auto" else np.zeros(len(names), bool)
    counts, n = distinct(values), len(names)
    possible = counts <= MAX_CATEGORIES
    chosen = possible if declared is None else np.isin(np.arange(n), positions(declared, names))
    if not chosen.any():
        raise InputError(
            f"{option('correlation', correlation)} needs ordinal columns, but each has more than "
            f"{MAX_CATEGORIES} different values"
        )
    most = min(MAX_CATEGORIES, max(FEW_VALUES, int((2 * _MAX_CELLS) ** 0.5 / n)))
    if too_fine := [repr(names[i]) for i in np.flatnonzero(chosen & (counts > most)).tolist()]:
        raise InputError(
            f"among {n:,} variables, an ordinal column may have at most {most} different values, but these "
            f"have more: {listing(too_fine)}"
        )
    return chosen
