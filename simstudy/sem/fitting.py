"""Fitting any model in lavaan's syntax to a user's data. It sits above `identifiability`, which it asks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args

from simstudy import identifiability
from simstudy.data import SampleOptions
from simstudy.errors import InputError, checked_keywords, option
from simstudy.factor.inference import choices
from simstudy.factor.inference.choices import StandardErrors, Test
from simstudy.factor.inference.freedom import MAX_VARIABLES
from simstudy.factor.model_fit import as_vouched_for, option_problems
from simstudy.moments import Correlation, Latent, Missing
from simstudy.result import warn_unconverged
from simstudy.sem.choices import suited
from simstudy.sem.reading import Source, group_column, read_model
from simstudy.sem.result import SemFit
from simstudy.sem.samples import read_groups, split_groups
from simstudy.sem.solution import solve_model

Method = Literal["auto", "ml", "dwls", "uls", "gls"]


@checked_keywords
def fit(
    data: Any,
    model: Source,
    *,
    group: str | None = None,
    group_equal: str | Sequence[str] | None = None,
    std_lv: bool = False,
    orthogonal: bool = False,
    growth: bool = False,
    n_obs: int | None = None,
    method: Method = "auto",
    correlation: Correlation = "auto",
    ordinal: Sequence[str] | None = None,
    latent: Latent = "auto",
    missing: Missing = "auto",
    weights: str | None = None,
    cluster: str | None = None,
    test: Test = "auto",
    se: StandardErrors = "auto",
    starts: int | None = None,
    seed: int = 0,
    compiled: bool = False,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    matrix: Literal["correlation", "covariance"] | None = None,
) -> SemFit:
    """Fit a structural equation model to observations or, if `n_obs` is given, to a covariance matrix.

    Args:
        model: lavaan's syntax, as text or in a file or R script. It names the columns to use.
        group: The column that names each row's group.
        group_equal, std_lv, orthogonal, growth: How to read the model, as in `read_model`.
        method: `ml`, `dwls`, `uls` or `gls`. `auto` is `dwls` if a column other than a covariate is ordinal,
            and otherwise `ml`, which for incomplete rows is full-information ML.
        correlation, ordinal, latent, missing: Which moments to fit, as in `simstudy.moments.choose`.
        weights, cluster: The columns that hold the sampling weights, and each row's cluster.
        test: `scaled`, which holds without normality, `normal` or `small_sample`. `auto` is `scaled`,
            except for a matrix and for rows that look normal.
        se: The standard errors: `robust` or `normal`. `auto` is `robust` unless the rows look normal.
        starts: How many starts to try. By default, more where rival minima are likely.
        seed: Of the random starts.
        compiled: Whether to use machine code, which is faster for many fits but slower to load for one.
        exclude, na, matrix: As in `simstudy.data.sample`.

    >>> import pandas as pd
    >>> matrix = pd.DataFrame([[1, 0.5, 0.3], [0.5, 1, 0.6], [0.3, 0.6, 1]], columns=["x", "m", "y"])
    >>> result = fit(matrix, "m ~ a*x; y ~ b*m; indirect := a*b", n_obs=200)
    >>> result.table().loc["indirect", ["estimate", "se"]].astype(float).round(3).tolist(), result.df
    ([0.3, 0.046], 1)
    """
    problems = option_problems(latent, missing, test, se, starts, seed)
    problems.choice("method", method, get_args(Method))
    group = group_column(model) if group is None else group
    if group is not None and n_obs is not None:
        problems.add(f"{option('group')} needs the observations, not a matrix")
    problems.raise_any()

    parts, notes = ({"": data}, []) if group is None else split_groups(data, group, na)
    read = partial(
        read_model, model, groups=len(parts), group_equal=group_equal, std_lv=std_lv, orthogonal=orthogonal
    )
    written = read(growth=growth)
    if len(written.variables) > MAX_VARIABLES:
        raise InputError(f"a fit takes up to {MAX_VARIABLES:,} variables, not {len(written.variables):,}")
    reading = SampleOptions(
        columns=written.variables, exclude=exclude, na=na, matrix=matrix, weights=weights, cluster=cluster
    )
    chosen = {"correlation": correlation, "ordinal": ordinal, "latent": latent, "missing": missing}
    samples, moments = read_groups(parts, written, n_obs, reading, **chosen)
    moments = [as_vouched_for(each, test, se) for each in moments]
    if any(each.kind == "em" for each in moments):  # FIML estimates the means, so it reports intercepts
        written = read(growth=growth, means=True)
    written, estimator = suited(written.only(samples[0].names), moments, method)
    choices.check_options(moments, estimator, test, se)
    if written.df < 0:
        shown = identifiability.identification(moments[0], len(written.factors), model=written)
        raise InputError(
            f"the model has {written.n_parameters:,} parameters, but the data have only "
            f"{written.n_parameters + written.df:,} moments. {shown.sentence}"
        )

    minimum, fitted = solve_model(written, moments, estimator, starts=starts, seed=seed, compiled=compiled)
    if not fitted.converged:
        warn_unconverged("the fit did not converge, so its estimates and test are in doubt")
    return SemFit(
        fitted=fitted,
        asked_test=test,
        asked_se=se,
        model=written,
        minimum=minimum,
        samples=tuple(samples),
        groups=tuple(parts) if group is not None else (),
        group_notes=tuple(notes),
    )
