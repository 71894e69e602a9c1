"""Validating the options of `check`, and turning them into a model and a sample."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from simstudy import moments as sample_moments
from simstudy.data import Sample, SampleOptions, residual_graph, sample
from simstudy.data.frames import has_labels
from simstudy.data.names import default_names
from simstudy.data.printed import BELOW_LOADINGS, BESIDE_LOADINGS
from simstudy.errors import InputError, Problems, listing, option
from simstudy.identifiability.checking.all_tests import default_method
from simstudy.identifiability.checking.model import MAX_FACTORS, MAX_VARIABLES, FactorModel
from simstudy.identifiability.generic.arithmetic import ZERO
from simstudy.identifiability.minor_graph import MAX_K, apart
from simstudy.identifiability.rank_tests import METHODS
from simstudy.moments import Moments

Method = Literal["wald", "exact", "pooled", "robust", "focused", "focused_robust", "blocks", "expected"]
Criterion = Literal["cover", "closure", "fill"]


def agreed(model: FactorModel, n: int | None, k: int | None) -> FactorModel:
    """The model, unless a given n or k contradicts it."""
    if n not in (None, len(model.names)):
        raise InputError(
            f"{option('n', n)} was given, but there are {len(model.names)} variables. "
            f"The sample size is {option('n_obs')}."
        )
    if k not in (None, model.k):
        raise InputError(f"{option('k', k)} was given, but there are {model.k} factors")
    return model


def check_values(k: Any, n: Any, method: Any, criterion: Any, alpha: Any, chosen: dict[str, Any]) -> None:
    """Refuse any option whose value is out of its range."""
    problems = Problems()
    if k is not None:
        problems.whole("k", k, 1)
    if n is not None:
        problems.whole("n", n, 1)
    problems.choice("method", method, (None, *get_args(Method)))
    problems.choice("criterion", criterion, get_args(Criterion))
    problems.real("alpha", alpha, 0, 1, closed=False)
    problems.choice("correlation", chosen["correlation"], sample_moments.CORRELATIONS)
    problems.choice("missing", chosen["missing"], sample_moments.MISSING)
    problems.choice("latent", chosen["latent"], sample_moments.LATENT)
    problems.raise_any()


def check_combination(has_data: bool, options: dict[str, Any]) -> None:
    """Refuse options that contradict each other, or that would be ignored."""
    given = {  # those that differ from their defaults. The command passes an empty list for no edges
        name
        for name, value in options.items()
        if value is not None and not (isinstance(value, str | list) and value in ("auto", []))
    }
    problems, model, loadings = Problems(), option("model"), option("loadings")
    if not given & {"k", "model", "loadings", "expected"}:
        problems.add(f"give the number of factors, {option('k')}, or a {model}")
    if "model" in given:
        for name in sorted(given & {"edges", "columns", "loadings"}):
            problems.add(f"{option(name)} cannot be used with {model}, which gives the variables and edges")
    if "theta" in given and "loadings" not in given:
        problems.add(f"{option('theta')} needs {loadings}")
    if has_data and "loadings" in given:
        problems.add(
            f"give either data or {loadings}: loadings fitted to data prove nothing about those data"
        )
    if not has_data:
        if not given & {"n", "model", "loadings"}:
            problems.add(
                f"give data, or else the number of variables, {option('n')}, or {model} or {loadings}"
            )
        for name in sorted(given - {"k", "n", "edges", "model", "loadings", "theta"}):
            problems.add(f"{option(name)} needs data")
    problems.raise_any()


def check_method(method: str | None, criterion: str, *, has_model: bool, has_expected: bool) -> None:
    """Refuse options that the methods `blocks` and `expected` would ignore, or that they lack."""
    if has_expected and method not in (None, "expected"):
        raise InputError(f"{option('expected')} cannot be used with {option('method', method)}")
    if method == "expected" and not has_expected:
        raise InputError(f"the method expected needs the loadings that you expected, as {option('expected')}")
    if method == "blocks" or has_expected:
        chosen = option("expected") if has_expected else option("method", method)
        if has_model:
            raise InputError(f"{chosen} tests a model with no fixed zeros; give {option('k')}, not a model")
        if criterion != "fill":
            raise InputError(f"{chosen} has its own criterion, so leave out {option('criterion')}")


def expected_loadings(expected: Any, names: Sequence[str]) -> np.ndarray:
    """The expected loadings (n, k) in the order of `names`. Labelled rows are matched by name."""
    frame = _loadings_table("expected", expected)
    if has_labels(frame):
        frame = frame.set_axis(frame.index.map(str))
        if absent := listing(name for name in names if name not in frame.index):
            raise InputError(
                f"{option('expected')} has no row for {absent}. Add them, or use {option('exclude')}"
            )
        return frame.loc[list(names)].to_numpy()
    if len(frame) != len(names):
        raise InputError(f"{option('expected')} has {len(frame)} rows, but there are {len(names)} variables")
    return frame.to_numpy()


def read_sample(
    data: Any, n_obs: int | None, method: str, chosen: dict[str, Any], reading: SampleOptions
) -> tuple[Sample, Moments]:
    """The sample and its moments. Only the default method has tests for rows that are not plain."""
    default = default_method(has_rows=n_obs is None)
    if n_obs is not None and METHODS[method].needs_rows:
        raise InputError(f"the method {method} needs the observations, not a matrix; use {default}")
    plain_only = n_obs is None and not METHODS[method].takes_gaps
    if plain_only:
        if chosen["correlation"] == "polychoric" or chosen["ordinal"] is not None:
            raise InputError(f"the method {method} takes every column as continuous; use {default}")
        if chosen["missing"] == "pairwise":
            raise InputError(f"the method {method} uses only the complete rows; use {default}")
        chosen = chosen | {"correlation": "pearson", "missing": "listwise"}
    found = sample(
        data, n_obs=n_obs, missing="listwise" if chosen["missing"] == "listwise" else "keep", **reading
    )
    if plain_only and (found.weights is not None or found.clusters is not None):
        raise InputError(
            f"the method {method} cannot allow for weights or clusters; use {default}, or for a file that "
            f"declares its weights, {option('weights', 'none')}"
        )
    check_size(len(found.names))
    if chosen["latent"] == "auto":  # a certificate must not rest on a preliminary test of the scale
        chosen = chosen | {"latent": "scaled"}
    return found, sample_moments.choose(found, **chosen)


def unrestricted_model(variables: Sequence[str] | int, k: int, edges: Any) -> FactorModel:
    """The model of k factors with no zeros. `variables` is their names, or their number."""
    check_size(len(variables) if isinstance(variables, Sequence) else variables)
    names = variables if isinstance(variables, Sequence) else default_names(variables)
    if k > MAX_K:
        raise InputError(f"{option('k')} must be a whole number from 1 to {MAX_K}, not {k}")
    return FactorModel(tuple(names), int(k), residual_graph(edges, names))


def model_at_values(loadings: Any, theta: Any, edges: Any) -> FactorModel:
    """The model at given Λ and perhaps Θ. Without `edges`, the non-zero entries of Θ are the edges."""
    frame = _loadings_table("loadings", loadings)
    (n, k), labelled = frame.shape, has_labels(frame)
    check_size(n)
    names = tuple(map(str, frame.index) if labelled else default_names(n))
    graph, matrix = residual_graph(edges, names), None
    if theta is not None:
        matrix = _residual_covariances(_numbers("theta", theta), names, by_name=labelled)
        outside = np.argwhere(np.triu(matrix != 0) & apart(graph)).tolist()
        if outside and graph.number_of_edges():
            pairs = listing(f"{names[i]}~~{names[j]}" for i, j in outside)
            raise InputError(
                f"{option('theta')} is not zero at {pairs}, which {option('edges')} does not list"
            )
        graph.add_edges_from(outside)
    return FactorModel(names, k, graph, loadings=frame.to_numpy(), theta=matrix)


def check_size(n: int, k: int = 1) -> None:
    """Refuse more variables, or factors of a confirmatory model, than the check takes."""
    if k > MAX_FACTORS:
        raise InputError(f"the check takes a model of up to {MAX_FACTORS} factors, not {k:,}")
    if not 1 <= n <= MAX_VARIABLES:
        raise InputError(f"the check takes 1 to {MAX_VARIABLES} variables, not {n:,}")


def _loadings_table(name: str, values: Any) -> pd.DataFrame:
    """The option's loadings, with a row for each variable and a column for each factor."""
    frame = _numbers(name, values)
    if not 1 <= frame.shape[1] <= MAX_K:
        raise InputError(
            f"{option(name)} must have a row for each variable and a column for each of 1 to {MAX_K} "
            f"factors, but it has {frame.shape[1]:,} columns"
        )
    labels = [*map(str, frame.index)]
    beside = [name for name in map(str, frame.columns) if BESIDE_LOADINGS.fullmatch(name.strip())]
    below = [label for label in labels if BELOW_LOADINGS.fullmatch(label.strip())]
    if summaries := [repr(each) for each in beside + below]:
        raise InputError(
            f"{option(name)} has {listing(summaries)}, which would be read as a factor or variable. "
            "Keep only the loadings, or rename it."
        )
    if has_labels(frame) and len(set(labels)) < len(labels):
        raise InputError(f"{option(name)} has several rows named {max(labels, key=labels.count)!r}")
    return frame


def _numbers(name: str, values: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(values).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{option(name)} must be a matrix of numbers, as an array or a DataFrame") from None
    if not (abs(frame.to_numpy()) < 1e100).all():
        raise InputError(f"{option(name)} has a missing or infinite entry; for a zero, write 0")
    return frame


def _residual_covariances(frame: pd.DataFrame, names: tuple[str, ...], *, by_name: bool) -> np.ndarray:
    """Θ (n, n), in the order of `names`, from a matrix or from one row or column of variances.

    Entries that are only rounding error, as Σ − ΛΛ' leaves them, become zero, and so are not edges.
    """
    n, frame = len(names), frame.T if len(frame) == 1 else frame
    if frame.shape not in ((n, n), (n, 1)):
        raise InputError(
            f"{option('theta')} must be {n} × {n}, or hold {n} variances, to match the loadings; "
            f"but it is {frame.shape[0]} × {frame.shape[1]}"
        )
    theta = frame.to_numpy() if frame.shape[1] > 1 else np.diag(frame.to_numpy()[:, 0])
    labels = [*map(str, frame.index if has_labels(frame) else frame.columns)]
    if by_name and sorted(labels) == sorted(names):
        order = [*map(labels.index, names)]
        theta = theta[order][:, order]
    elif by_name and has_labels(frame):
        absent = listing(name for name in names if name not in labels)
        raise InputError(f"{option('theta')} has no row for {absent}, which {option('loadings')} has")
    scale = np.sqrt(abs(np.outer(theta.diagonal(), theta.diagonal())))
    if (abs(theta - theta.T) > 1e-8 * scale).any():
        raise InputError(f"{option('theta')} must be symmetric")
    if theta.diagonal().min() <= 0 or np.linalg.eigvalsh(theta / scale)[0] <= 0:
        raise InputError(f"{option('theta')} must be positive definite, as a matrix of residual covariances")
    return np.where(abs(theta + theta.T) > 2 * ZERO * scale, (theta + theta.T) / 2, 0)
