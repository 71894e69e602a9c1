"""`check`: is a model identified in these data, at these loadings, or for almost all loadings?"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from simstudy.data import Sample, SampleOptions
from simstudy.errors import InputError, checked_keywords, listing, option
from simstudy.identifiability.certificate import Certificate
from simstudy.identifiability.checking import options
from simstudy.identifiability.checking.all_tests import ALPHA, CRITERION, AllTests, default_method
from simstudy.identifiability.checking.model import FactorModel
from simstudy.identifiability.checking.result import Check, Verdict
from simstudy.identifiability.checking.split_tests import BlocksTests, ExpectedTests
from simstudy.identifiability.generic import Decision, decide_at_loadings
from simstudy.identifiability.generic.limits import SECONDS
from simstudy.identifiability.minor_graph import MAX_K, apart
from simstudy.identifiability.p_values import RankTest
from simstudy.identifiability.rank_tests.focused_robust import row_test
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.recovery import recover
from simstudy.identifiability.three_blocks.expected import Expected
from simstudy.moments import Correlation, Latent, Missing, Moments
from simstudy.moments.margins import looks_heaped, looks_ordinal
from simstudy.sem.reading import read_model
from simstudy.sem.samples import moments_for


@checked_keywords
def check(
    data: Any = None,
    k: int | None = None,
    *,
    edges: Any = None,
    model: Any = None,
    groups: int | None = None,
    group_equal: str | Sequence[str] | None = None,
    std_lv: bool = False,
    orthogonal: bool = False,
    growth: bool = False,
    n: int | None = None,
    loadings: Any = None,
    theta: Any = None,
    n_obs: int | None = None,
    method: options.Method | None = None,
    expected: Any = None,
    criterion: options.Criterion = CRITERION,
    alpha: float = ALPHA,
    correlation: Correlation = "auto",
    ordinal: Sequence[str] | None = None,
    latent: Latent = "auto",
    missing: Missing = "auto",
    weights: str | None = None,
    cluster: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    matrix: Literal["correlation", "covariance"] | None = None,
) -> Check:
    """Find out whether a factor model with correlated residuals is globally identified.

    Args:
        data: Observations as a DataFrame or array or, with `n_obs`, a covariance or correlation matrix.
            Without data, the model is decided for almost all loadings, or at those given.
        k: The number of factors, from 1 to 8. `model` and `loadings` imply it.
        edges: Pairs of variables by name or by number from 1, text such as "a ~~ b", or a networkx graph.
        model: Any model in lavaan's syntax, as text or the path of a file. `groups`, `group_equal`, `std_lv`,
            `orthogonal` and `growth` say how to read it, as in `simstudy.sem.read_model`.
        n: The number of variables, where nothing else gives it.
        loadings: Λ (n, k), for uncorrelated factors. `theta` is Θ (n, n), or its diagonal.
        method: The test. The default is `focused_robust`, or `focused` for a matrix.
        expected: The loadings (n, k) that were expected before the data were seen, such as 1, 0 and −1.
            They choose the method `expected`, which needs the fewest observations.
        criterion: `cover`, `closure` or `fill`. The paper's procedure is `wald` with `cover`.
        alpha: The most that the chance of a false certificate may be.
        correlation: `auto`, `pearson` or `polychoric`. `ordinal` names the ordinal columns.
        latent: `auto` allows for how extremely each respondent answers ordinal items. `normal` does not.
        missing: `auto` allows for gaps that depend on other answers. `pairwise` takes them to fall by
            chance, and `listwise` drops incomplete rows.
        weights: The column of sampling weights. `cluster` is the one that names each row's cluster.
        columns: The variables to use. `exclude` names those to leave out.
        na: Codes for a missing value.
        matrix: With `n_obs`, what `data` holds. By default its diagonal decides.

    >>> import numpy as np
    >>> check((np.eye(4) + 1) / 2, 1, n_obs=100).verdict
    'identified'
    >>> check(n=5, k=2, edges="1-2, 2-3").headline
    'NOT IDENTIFIED: there are infinitely many solutions.'
    """
    chosen = {"correlation": correlation, "ordinal": ordinal, "missing": missing, "latent": latent}
    reading = SampleOptions(
        columns=columns, exclude=exclude, na=na, matrix=matrix, weights=weights, cluster=cluster
    )
    given = dict(k=k, edges=edges, model=model, n=n, loadings=loadings, theta=theta, n_obs=n_obs, **reading)
    options.check_values(k, n, method, criterion, alpha, chosen)
    options.check_combination(data is not None, given | chosen | {"expected": expected})
    options.check_method(method, criterion, has_model=model is not None, has_expected=expected is not None)
    lavaan: dict[str, Any] = {"groups": groups, "group_equal": group_equal}
    lavaan |= {"std_lv": std_lv, "orthogonal": orthogonal, "growth": growth}
    if model is None and (needless := listing(option(name) for name in lavaan if lavaan[name])):
        raise InputError(f"{needless} can be used only with {option('model')}")
    asked = None if model is None else FactorModel.of(read_model(model, **lavaan))
    if asked and asked.written:
        options.check_size(len(asked.names), asked.k if asked.confirmatory else 1)
        reading["columns"] = asked.names
        if data is not None and asked.written.n_groups > 1:
            raise InputError("a model in groups is checked without data; `fit sem` gives its rank in yours")
    if loadings is not None:
        asked = options.model_at_values(loadings, theta, edges)
        return _at_loadings(options.agreed(asked, n, k), criterion, alpha)
    if data is None:
        asked = asked or options.unrestricted_model(n or 0, k or 0, edges)
        return _without_data(options.agreed(asked, n, k), criterion, alpha)
    default = default_method(has_rows=n_obs is None)
    name = "expected" if expected is not None else method or default
    test = {"expected": default, "blocks": "focused"}.get(name, name)  # it reads the data, and checks signs
    found, moments = options.read_sample(data, n_obs, test, chosen, reading)
    if expected is not None:
        guess = options.expected_loadings(expected, found.names)
        asked = options.unrestricted_model(found.names, guess.shape[1], edges)
    if asked and asked.written:
        asked = FactorModel.of(asked.written.only(found.names))
    asked = options.agreed(asked or options.unrestricted_model(found.names, k or 0, edges), n, k)
    if asked.written and asked.is_general:
        return _without_test(asked, criterion, alpha, found, moments_for(asked.written, found, **chosen))
    arguments = asked, RankTest.of(moments, test), criterion, alpha
    if expected is not None:
        tests: AllTests = ExpectedTests(*arguments, Expected.of(apart(asked.graph), guess))
    else:
        tests = BlocksTests(*arguments) if name == "blocks" else AllTests(*arguments)
    return _with_data(name, tests, found, moments)


def _at_loadings(model: FactorModel, criterion: str, alpha: float) -> Check:
    """The check at given loadings."""
    assert model.loadings is not None
    generic = model.decide(details=False, seconds=SECONDS / 3).answer
    decision = decide_at_loadings(model.graph, model.loadings, model.theta, seconds=SECONDS * 2 / 3)
    verdicts: dict[str, Verdict] = {"identified": "identified", "not_identified": "not_identified"}
    return Check(
        verdict=verdicts.get(decision.answer, "not_shown"),
        generic=generic,
        at_loadings=decision.answer,
        reason=None,
        certifiable=None,
        **_shared_fields(model, decision, criterion, alpha),
    )


def _without_data(model: FactorModel, criterion: str, alpha: float) -> Check:
    """The check for almost all loadings. Only data, or given loadings, can make its verdict `identified`."""
    if model.is_general:
        return _without_test(model, criterion, alpha)
    decision = model.decide()
    ideal = AllTests(model, RankTest.at_population(np.eye(len(model.names))), criterion, alpha)
    certifiable, best = _best_case(ideal, decision)
    return Check(
        verdict=_verdict(decision),
        generic=decision.answer,
        reason=_no_certificate(ideal, decision) if certifiable is False else "no_data",
        certifiable=certifiable,
        searched=certifiable is None,
        tests=ideal.minors.family(edges=False) if ideal.minors else 0,
        unreached=model.named(best.unreached) if best else (),
        proof=best if best and not best.unreached else None,
        **_shared_fields(model, decision, criterion, alpha),
    )


def _without_test(
    model: FactorModel,
    criterion: str,
    alpha: float,
    found: Sample | None = None,
    moments: Moments | None = None,
) -> Check:
    """The check of a model that has more than zeros. Data add only a test of fit and a rank."""
    decision = model.decide()
    of_data: dict[str, Any] = {}
    if found and moments:
        of_data = {
            "n_obs": moments.n_obs,
            "correlations": moments.description,
            "ordinal": model.named(np.flatnonzero(moments.ordinal).tolist()),
            "notes": (*found.notes, *moments.notes),
            "sample": found,
            "moments": moments,
        }
    return Check(
        verdict=_verdict(decision),
        generic=decision.answer,
        reason="no_test" if decision.answer == "identified" else "graph",
        certifiable=False,
        **of_data,
        **_shared_fields(model, decision, criterion, alpha),
    )


def _with_data(method: str, tests: AllTests, found: Sample, moments: Moments) -> Check:
    """The check on a sample: a rejection first, then a certificate, and failing both the decision."""
    model, minors, certified, proof = tests.model, tests.minors, tests.certified, tests.certificate
    has_signs = model.k <= MAX_K
    refutation = (tests.unrestricted.negative_cycle or ()) if has_signs else ()
    decision = Decision("identified") if certified else model.decide()
    certifiable, best = (True, None) if certified else _best_case(tests, decision)
    unreached = tests.unreached
    if certifiable is False:  # the variables that no data could reach
        unreached = best.unreached if best else ()
    recovery = None
    if proof and not (refutation or model.confirmatory):
        recovery = recover(moments.covariance, proof, model.k)
    reason = None
    if not certified:
        reason = _no_certificate(tests, decision) if certifiable is False else _reason(tests, moments)
    negative_cycle = [
        {"from": model.named(minor.source), "to": model.named(minor.target), "sign": minor.sign}
        for minor in refutation
    ]
    return Check(
        verdict=_verdict(decision, certified=certified, refuted=bool(refutation)),
        certified=certified,
        p_value=None if reason == "no_test" else tests.p_value,
        method=method,
        n_obs=moments.n_obs,
        generic=decision.answer,
        tests=tests.family,
        kept=tests.kept,
        reason=reason,
        unreached=model.named(unreached),
        certifiable=certifiable,
        searched=bool(minors and not minors.p_values.graph.whole),
        signs_searched=has_signs and not tests.unrestricted.signs_enumerated,
        sign_violation=bool(refutation),
        negative_cycle=negative_cycle or None,
        proof=proof,
        loadings=recovery.loadings if recovery else None,
        theta=recovery.theta if recovery else None,
        correlations=moments.description,
        ordinal=model.named(np.flatnonzero(moments.ordinal).tolist()),
        trimmed=_trimmed(tests.rank_test.rows, found),
        notes=(*found.notes, *moments.notes, *_cautions(tests.rank_test.rows, moments)),
        sample=found,
        moments=moments,
        all_tests=tests,
        **_shared_fields(model, decision, tests.criterion, tests.alpha),
    )


def _verdict(decision: Decision, *, certified: bool = False, refuted: bool = False) -> Verdict:
    if refuted:
        return "model_rejected"
    if certified:
        return "identified"
    return "not_identified" if decision.answer == "infinite" else "not_shown"


def _shared_fields(model: FactorModel, decision: Decision, criterion: str, alpha: float) -> dict[str, Any]:
    """The fields of every check: what was asked, and the decision with its parts by name."""
    repair = None
    if decision.repair:
        repair = {
            "drop_edges": [model.named(edge) for edge in decision.repair.drop],
            "add_variables": decision.repair.add,
            "add_to": [model.factors[factor] for factor in decision.repair.add_to],
        }
    return {
        "model": model,
        "k": model.k,
        "df": model.df,
        "variables": model.names,
        "factors": model.factors,
        "criterion": criterion,
        "alpha": alpha,
        "decision": decision,
        "undetermined": tuple(map(model.label, decision.undetermined)),
        "witness": tuple(solution._asdict() for solution in decision.witness or ()) or None,
        "repair": repair,
    }


def _best_case(tests: AllTests, decision: Decision) -> tuple[bool | None, Certificate | None]:
    """Whether enough data could certify the model. That would prove it identified for almost all loadings."""
    if decision.answer == "identified":
        return tests.best_case()
    return None if decision.answer == "undecided" else False, None


def _no_certificate(tests: AllTests, decision: Decision) -> str:
    """Why no data could give a certificate."""
    return "no_test" if decision.answer == "identified" and not tests.route else "graph"


def _reason(tests: AllTests, moments: Moments) -> str:
    """Why these data give no certificate, although others could."""
    if moments.bias:
        return "unasked"
    if moments.em_failure:
        return "too_sparse"
    main = tests.pairs or tests.minors
    if main and main.p_value < tests.alpha:
        return "rank"
    return "unreached" if tests.unreached else "no_odd_cycle"


def _trimmed(rows: Rows | None, found: Sample) -> tuple[Any, ...]:
    """The labels of the rows that trimming drops."""
    if rows is None or found.labels is None:
        return ()
    stays = rows.trimming[0][0] if rows.plain else row_test(rows).stays
    return tuple(found.labels[np.flatnonzero(~stays)].tolist())


def _cautions(rows: Rows | None, moments: Moments) -> list[str]:
    """Sentences on what in the data defeats the tests that were run."""
    sentences = []
    if moments.em_failure:
        sentences.append(moments.em_failure)
    elif rows and not rows.plain and not (moments.bias or row_test(rows).signed):
        sentences.append(
            "The rows, or those that trimming leaves, do not determine every covariance, so no test is kept."
        )
    elif rows and rows.plain and rows.singular[0]:
        sentences.append(
            "Without the trimmed rows some variable is constant or depends on the others, so no test is kept."
        )
    if moments.values is not None and not moments.ordinal.any():
        few = listing(np.array(moments.names)[looks_ordinal(moments.values) | looks_heaped(moments.values)])
        if few:
            sentences.append(
                f"These look ordinal but are taken as continuous, which can show a false factor: {few}."
            )
    return sentences
