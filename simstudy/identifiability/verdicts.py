"""Putting the tests and the decision together, into the result of each kind of check."""

from typing import Any

import numpy as np

from simstudy.data import Sample
from simstudy.errors import listing
from simstudy.identifiability.algebraic import Decision, decide_at_loadings
from simstudy.identifiability.algebraic.limits import SECONDS
from simstudy.identifiability.certificate import Certificate
from simstudy.identifiability.certification import Certification
from simstudy.identifiability.findings import certificate_graph, decision_fields, named_link
from simstudy.identifiability.minor_graph import MAX_K
from simstudy.identifiability.p_values import Tester
from simstudy.identifiability.question import Question
from simstudy.identifiability.rank_tests import em
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.recovery import recover
from simstudy.identifiability.result import Check
from simstudy.moments import Moments
from simstudy.moments.margins import looks_ordinal


def at_loadings(question: Question, criterion: str, alpha: float) -> Check:
    """The check at given loadings."""
    assert question.loadings is not None
    generic = question.decide(details=False, seconds=SECONDS / 3).answer
    decision = decide_at_loadings(question.graph, question.loadings, question.theta, seconds=SECONDS * 2 / 3)
    return Check(
        verdict=decision.answer if decision.answer in ("identified", "not_identified") else "not_shown",
        generic=generic,
        at_loadings=decision.answer,
        reason=None,
        certifiable=None,
        **_shared_fields(question, decision, criterion, alpha),
    )


def without_data(question: Question, criterion: str, alpha: float) -> Check:
    """The check for almost all loadings. Only data, or given loadings, can make its verdict `identified`."""
    decision = question.decide()
    ideal = Certification(question, Tester(np.eye(len(question.names)), 0, "pooled"), criterion, alpha)
    certifiable, best = _best_case(ideal, decision)
    proof = best if best and not best.unreached else None
    return Check(
        verdict="not_identified" if decision.answer == "infinite" else "not_shown",
        generic=decision.answer,
        reason="graph" if certifiable is False else "no_data",
        certifiable=certifiable,
        searched=certifiable is None,
        tests=ideal.minors.family(edges=False) if ideal.minors else 0,
        unreached=question.named(best.unreached) if best else (),
        certificate=certificate_graph(question, proof, [], [], tested=False) if proof else None,
        **_shared_fields(question, decision, criterion, alpha),
    )


def with_data(tests: Certification, found: Sample, moments: Moments) -> Check:
    """The check on a sample: a rejection first, then a certificate, and failing both the decision."""
    question, minors, pairs, certified = tests.question, tests.minors, tests.pairs, tests.certified
    has_signs = question.k <= MAX_K
    refutation = (tests.inquiry.negative_cycle or ()) if has_signs else ()
    decision = Decision("identified") if certified else question.decide()
    certifiable, best = (True, None) if certified else _best_case(tests, decision)
    unreached = tests.unreached
    if certifiable is False:  # the variables that no data could reach
        unreached = best.unreached if best else ()
    proof, certificate = minors.certificate if minors and certified else None, None
    if certified:
        kept_pairs = pairs.certificate() if pairs else []
        certificate = certificate_graph(question, proof, kept_pairs, tests.ranks, tested=True)
    recovery = recover(moments.covariance, proof) if proof and not (refutation or question.model) else None
    undecided = "not_identified" if decision.answer == "infinite" else "not_shown"
    return Check(
        verdict="model_rejected" if refutation else "identified" if certified else undecided,
        certified=certified,
        p_value=tests.p_value,
        method=tests.tester.method,
        n_obs=moments.n_obs,
        generic=decision.answer,
        tests=tests.family,
        kept=tests.kept,
        reason=None if certified else _reason(tests, certifiable),
        unreached=question.named(unreached),
        certifiable=certifiable,
        searched=bool(minors and not minors.evidence.graph.whole),
        signs_searched=has_signs and not tests.inquiry.signs_enumerated,
        sign_violation=bool(refutation),
        negative_cycle=[named_link(question, *ends, sign=sign) for *ends, sign in refutation] or None,
        certificate=certificate,
        loadings=recovery.loadings if recovery else None,
        theta=recovery.theta if recovery else None,
        correlations=moments.description,
        ordinal=question.named(np.flatnonzero(moments.ordinal).tolist()),
        trimmed=_trimmed(tests.tester.rows, found),
        notes=(*found.notes, *moments.notes, *_cautions(tests.tester.rows, moments)),
        sample=found,
        moments=moments,
        certification=tests,
        **_shared_fields(question, decision, tests.criterion, tests.alpha),
    )


def _shared_fields(question: Question, decision: Decision, criterion: str, alpha: float) -> dict[str, Any]:
    asked = {"question": question, "k": question.k, "variables": question.names, "factors": question.factors}
    return asked | {"criterion": criterion, "alpha": alpha} | decision_fields(question, decision)


def _best_case(tests: Certification, decision: Decision) -> tuple[bool | None, Certificate | None]:
    """Whether enough data could certify the model. That would prove it identified for almost all loadings."""
    if decision.answer == "identified":
        return tests.best_case()
    return None if decision.answer == "undecided" else False, None


def _reason(tests: Certification, certifiable: bool | None) -> str:
    if certifiable is False:
        return "graph"
    main = tests.pairs or tests.minors
    if main and main.p_value < tests.alpha:
        return "rank"
    return "unreached" if tests.unreached else "no_odd_cycle"


def _trimming(rows: Rows) -> tuple[np.ndarray, bool]:
    """The mask (N,) of the rows that trimming keeps, and whether the tests can be run on those."""
    if rows.incomplete:
        return em.of(rows).stays, bool(em.of(rows).fits)
    (stays,), (singular,) = rows.trimming
    return stays, not singular


def _trimmed(rows: Rows | None, found: Sample) -> tuple[Any, ...]:
    return () if rows is None or found.labels is None else tuple(found.labels[~_trimming(rows)[0]].tolist())


def _cautions(rows: Rows | None, moments: Moments) -> list[str]:
    """Sentences on what in the data defeats the tests that were run."""
    sentences = []
    if rows and not _trimming(rows)[1]:
        sentences.append(
            "Without the trimmed rows some variable is constant or depends on the others, so no test is kept."
        )
    if moments.values is not None and not moments.ordinal.any():
        few = listing(np.array(moments.names)[looks_ordinal(moments.values)])
        warning = f"These look ordinal but are taken as continuous, which can show a false factor: {few}."
        sentences += [warning] if few else []
    return sentences
