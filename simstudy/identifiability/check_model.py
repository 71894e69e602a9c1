"""`check`: is a model identified in these data, at these loadings, or for almost all loadings?"""

from collections.abc import Sequence
from typing import Any, Unpack

from simstudy import moments as sample_moments
from simstudy.data import Sample, SampleOptions, sample
from simstudy.errors import InputError, Problems, option
from simstudy.factor.syntax import read_model
from simstudy.identifiability import question as questions
from simstudy.identifiability import verdicts
from simstudy.identifiability.certification import ALPHA, CRITERION, Certification, default_method, tester_for
from simstudy.identifiability.judge import CRITERIA
from simstudy.identifiability.question import Question
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.result import Check
from simstudy.moments import Moments


def check(
    data: Any = None,
    k: int | None = None,
    *,
    edges: Any = None,
    model: Any = None,
    n: int | None = None,
    loadings: Any = None,
    theta: Any = None,
    n_obs: int | None = None,
    method: str | None = None,
    criterion: str = CRITERION,
    alpha: float = ALPHA,
    correlation: str = "auto",
    ordinal: Sequence[str] | None = None,
    missing: str = "auto",
    **reading: Unpack[SampleOptions],
) -> Check:
    """Find out whether a factor model with correlated residuals is globally identified.

    Args:
        data: Observations as a DataFrame or array or, with `n_obs`, a covariance or correlation matrix.
            Without data, the model is decided for almost all loadings, or at those given.
        k: The number of factors, from 1 to 8. `model` and `loadings` imply it.
        edges: Pairs of variables by name or by number from 1, text such as "a ~~ b", or a networkx graph.
        model: A confirmatory model in lavaan's syntax, as text or the path of a file.
        n: The number of variables, where nothing else gives it.
        loadings: Λ (n, k), for uncorrelated factors. `theta` is Θ (n, n), or its diagonal.
        method: The rank test. The default is `focused_robust`, or `focused` for a matrix.
        criterion: `cover`, `closure` or `fill`. The paper's procedure is `wald` with `cover`.
        alpha: The most that the chance of a false certificate may be.
        correlation: `auto`, `pearson` or `polychoric`. `ordinal` names the ordinal columns.
        missing: `auto` uses incomplete rows too, and `listwise` drops them.
        reading: `columns`, `exclude`, `na` and `matrix`, as for `simstudy.data.sample`.

    >>> import numpy as np
    >>> check((np.eye(4) + 1) / 2, 1, n_obs=100).verdict
    'identified'
    >>> check(n=5, k=2, edges="1-2, 2-3").headline
    'NOT IDENTIFIED: there are infinitely many solutions.'
    """
    chosen = {"correlation": correlation, "ordinal": ordinal, "missing": missing}
    given = dict(k=k, edges=edges, model=model, n=n, loadings=loadings, theta=theta, n_obs=n_obs, **reading)
    _check_values(k, n, method, criterion, alpha, correlation, missing)
    _check_combination(data is not None, {name for name, value in (given | chosen).items() if _is_set(value)})
    question = None if model is None else questions.confirmatory(read_model(model))
    if question:
        questions.check_size(len(question.names), question.k)
        reading["columns"] = question.names
    if loadings is not None:
        question = _agreed(questions.at_values(loadings, theta, edges), n, k)
        return verdicts.at_loadings(question, criterion, alpha)
    if data is None:
        question = question or questions.unrestricted(n or 0, k or 0, edges)
        return verdicts.without_data(_agreed(question, n, k), criterion, alpha)
    method = method or default_method(has_rows=n_obs is None)
    found, moments = _read(data, n_obs, method, chosen, reading)
    question = _agreed(question or questions.unrestricted(found.names, k or 0, edges), n, k)
    tests = Certification(question, tester_for(moments, method), criterion, alpha)
    return verdicts.with_data(tests, found, moments)


def _agreed(question: Question, n: int | None, k: int | None) -> Question:
    """The question, unless a given n or k contradicts it."""
    if n not in (None, len(question.names)):
        raise InputError(
            f"{option('n', n)} was given, but there are {len(question.names)} variables. "
            f"The sample size is {option('n_obs')}."
        )
    if k not in (None, question.k):
        raise InputError(f"{option('k', k)} was given, but there are {question.k} factors")
    return question


def _is_set(value: Any) -> bool:
    """Whether an option differs from its default. The command passes an empty list for no edges."""
    return value is not None and not (isinstance(value, str | list) and value in ("auto", []))


def _check_values(
    k: Any, n: Any, method: Any, criterion: Any, alpha: Any, correlation: Any, missing: Any
) -> None:
    problems = Problems()
    if k is not None:
        problems.whole("k", k, 1)
    if n is not None:
        problems.whole("n", n, 1)
    problems.choice("method", method, (None, *METHODS))
    problems.choice("criterion", criterion, CRITERIA)
    problems.real("alpha", alpha, 0, 1, closed=False)
    problems.choice("correlation", correlation, sample_moments.CORRELATIONS)
    problems.choice("missing", missing, sample_moments.MISSING)
    problems.raise_any()


def _check_combination(has_data: bool, given: set[str]) -> None:
    """Refuse options that contradict each other, or that would be ignored. `given` has their names."""
    problems, model, loadings = Problems(), option("model"), option("loadings")
    if not given & {"k", "model", "loadings"}:
        problems.add(f"give the number of factors, {option('k')}, or a confirmatory {model}")
    if "model" in given:
        for name in sorted(given & {"edges", "columns", "exclude", "loadings"}):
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


def _read(
    data: Any, n_obs: int | None, method: str, chosen: dict[str, Any], reading: SampleOptions
) -> tuple[Sample, Moments]:
    """The sample and its moments. Only the default method has tests for ordinal and incomplete data."""
    default = default_method(has_rows=n_obs is None)
    if n_obs is not None and METHODS[method].needs_rows:
        raise InputError(f"the method {method} needs the observations, not a matrix; use {default}")
    if n_obs is None and not METHODS[method].takes_gaps:
        if chosen["correlation"] == "polychoric" or chosen["ordinal"] is not None:
            raise InputError(f"the method {method} takes every column as continuous; use {default}")
        chosen = {"correlation": "pearson", "missing": "listwise"}
    found = sample(
        data, n_obs=n_obs, missing="keep" if chosen["missing"] == "auto" else "listwise", **reading
    )
    questions.check_size(len(found.names))
    return found, sample_moments.choose(found, **chosen)
