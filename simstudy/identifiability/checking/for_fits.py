"""What a fit may claim about the identifiability of its model."""

from dataclasses import dataclass

import networkx as nx

from simstudy.errors import listing
from simstudy.identifiability.checking.all_tests import ALPHA, CRITERION, AllTests, default_method
from simstudy.identifiability.checking.model import MAX_VARIABLES, FactorModel
from simstudy.identifiability.confirmatory_tests import route
from simstudy.identifiability.generic import general, unrestricted
from simstudy.identifiability.generic.confirmatory import Pattern
from simstudy.identifiability.minor_graph import MAX_K
from simstudy.identifiability.p_values import RankTest
from simstudy.moments import Moments
from simstudy.sem.model import Model

_SECONDS = 5.0
_OF_THE_MODEL = {
    "infinite": "The model is not identified: infinitely many solutions fit any data equally well.",
    "several": "The model can have several solutions that fit equally well, whatever the number of rows.",
    "locally_identified": "The model is locally identified, but its solution is not shown to be unique.",
    "undecided": "The model is too large to decide whether its solution is unique.",
}


@dataclass(frozen=True)
class Identification:
    """What has been proved of a model, from its form and from one sample.

    Attributes:
        identified: Whether the data show that its solution is unique, by the defaults of `check`.
        generic: The answer for almost all parameters, as in `check`.
        undetermined: The parameters shown to differ between solutions, as lavaan names them.
        sentence: All this in words.
        has_test: False for an identified model whose identification we cannot test from data.
    """

    identified: bool
    generic: str
    undetermined: tuple[str, ...]
    sentence: str
    has_test: bool = True


def identification(
    moments: Moments, k: int, graph: nx.Graph | None = None, model: Model | None = None
) -> Identification:
    """`check` without its sign check, test of fit, witness or repair. `graph` is on 0 to n − 1.

    >>> import numpy as np
    >>> from simstudy import data, moments
    >>> found = moments.choose(data.sample((np.eye(4) + 1) / 2, n_obs=100))
    >>> identification(found, 1).identified, identification(found, 2).generic
    (True, 'infinite')
    """
    names = moments.names
    asked = FactorModel.of(model) if model else FactorModel(names, k, graph or nx.empty_graph(len(names)))
    decision = asked.decide(details=False, seconds=_SECONDS)
    undetermined = tuple(map(asked.label, decision.undetermined))
    if decision.answer != "identified":
        differ = f" Solutions differ in {listing(undetermined)}." if undetermined else ""
        return Identification(False, decision.answer, undetermined, _OF_THE_MODEL[decision.answer] + differ)
    if model and not (asked.confirmatory and route(Pattern.of(asked.confirmatory))):
        sentence = "The model is identified for almost all values. We have no test of that from data."
        return Identification(False, "identified", (), sentence, has_test=False)
    usually = "The model is identified for almost all loadings, but"
    if len(names) > MAX_VARIABLES or (k > MAX_K and not model):
        return Identification(False, "identified", (), f"{usually} is too large to test that from data.")
    if moments.bias:
        return Identification(False, "identified", (), f"{usually} biased estimates cannot test that.")
    if moments.em_failure:
        return Identification(False, "identified", (), f"{usually} the gaps are too many to test that.")
    rank_test = RankTest.of(moments, default_method(has_rows=moments.values is not None))
    tests = AllTests(asked, rank_test, CRITERION, ALPHA)
    if tests.certified:
        sentence = f"These data certify, at α = {ALPHA}, that its solution is unique if it holds."
        return Identification(True, "identified", (), sentence)
    weak = asked.named(tests.unreached)
    those = f"those of {listing(weak)}" if 0 < len(weak) < len(names) else "its loadings"
    sentence = f"{usually} these data have not shown that {those} are no exception."
    return Identification(False, "identified", (), sentence)


def is_identified(n: int, k: int, graph: nx.Graph | None = None, model: Model | None = None) -> bool:
    """Whether a little work proves a model of n variables identified for almost all values.

    >>> is_identified(5, 2), is_identified(4, 2)
    (True, False)
    """
    if model:
        return general.is_proved(model, seconds=_SECONDS)
    return unrestricted.is_proved(graph or nx.empty_graph(n), k, seconds=_SECONDS)
