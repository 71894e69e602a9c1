"""The decision without data: its answers, and that each witness and each repair is what it claims to be."""

import json
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from benchmarks.bench_decision import EXPECTED, counts
from simstudy.identifiability.generic import decide_at_loadings, decide_graph, decide_model, modular
from simstudy.sem.confirmatory import Confirmatory
from simstudy.sem.reading import read_model

CASES = Path(__file__).with_name("cases")
UNRESTRICTED = json.loads((CASES / "unrestricted.json").read_text())
CONFIRMATORY = json.loads((CASES / "confirmatory.json").read_text())


def graph_of(n, edges):
    graph = nx.empty_graph(n)
    graph.add_edges_from(edges)
    return graph


def sigma(solution):
    return solution.loadings @ solution.phi @ solution.loadings.T + solution.theta


def assert_witness(decision, graph, model=None):
    """Both solutions are admissible and have one Σ, and they differ, in no parameter that is not named."""
    first, second = decision.witness
    np.testing.assert_allclose(sigma(first), sigma(second), atol=1e-9, rtol=0)
    allowed = nx.to_numpy_array(graph, range(len(graph)), bool) | np.eye(len(graph), dtype=bool)
    for loadings, phi, theta in decision.witness:
        assert not theta[~allowed].any()
        assert min(np.linalg.eigvalsh(theta)[0], np.linalg.eigvalsh(phi)[0]) > 0
        assert not (phi - np.eye(len(phi)))[~model.correlated if model else ...].any()
        assert model is None or not loadings[~model.pattern].any()
    assert decision.undetermined
    named = np.zeros_like(allowed)
    for matrix, i, j in decision.undetermined:
        named[i, j] |= matrix == "theta"
    if decision.answer == "infinite":
        assert abs(first.theta - second.theta)[~(named | named.T)].max(initial=0) < 1e-6
    gaps = [first.theta - second.theta, *([abs(first.loadings) - abs(second.loadings)] if model else [])]
    assert max(abs(gap).max() for gap in gaps) > 1e-4


def repaired(graph, repair):
    assert all(graph.has_edge(*edge) for edge in repair.drop)
    return graph_of(len(graph) + repair.add, nx.restricted_view(graph, [], repair.drop).edges)


def assert_explained(decision, graph, k):
    if decision.answer in ("several", "infinite"):
        assert_witness(decision, graph)
    if decision.answer != "identified":
        assert decide_graph(repaired(graph, decision.repair), k).answer == "identified"


def assert_model_explained(decision, model):
    n = len(model.variables)
    if decision.answer in ("several", "infinite"):
        assert_witness(decision, graph_of(n, model.edges), model)
    if repair := decision.repair:
        mended = replace(
            model,
            variables=model.variables + tuple(f"new{i}" for i in range(repair.add)),
            loadings=model.loadings + tuple(enumerate(repair.add_to, n)),
            edges=tuple(edge for edge in model.edges if edge not in repair.drop),
        )
        assert decide_model(mended.model).answer == "identified"
    assert (repair is None) == (decision.answer == "identified")


@pytest.mark.parametrize("case", [case for case in UNRESTRICTED if "loadings" not in case])
def test_graphs_with_known_answers(case):
    graph = graph_of(case["n"], np.array(case["edges"], int).reshape(-1, 2) - 1)
    decision = decide_graph(graph, case["k"])
    assert decision.answer == case["answer"]
    assert_explained(decision, graph, case["k"])
    if "fewest_edges_to_drop" in case:
        assert len(decision.repair.drop) == case["fewest_edges_to_drop"]


@pytest.mark.parametrize("case", [case for case in UNRESTRICTED if "loadings" in case])
def test_loadings_with_known_answers(case):
    graph = graph_of(case["n"], np.array(case["edges"], int).reshape(-1, 2) - 1)
    loadings, theta = np.array(case["loadings"], float), np.array(case["theta"], float)
    decision = decide_at_loadings(graph, loadings, theta)
    assert decision.answer.replace("_", " ") in (case["answer"], case.get("also_accept"))
    if decision.answer == "not_identified":
        assert_witness(decision, graph)
        np.testing.assert_allclose(sigma(decision.witness[0]), loadings @ loadings.T + theta, atol=1e-9)
    if decision.answer != "identified":
        more = np.random.default_rng(1).normal(size=(decision.repair.add, case["k"]))
        mended = decide_at_loadings(repaired(graph, decision.repair), np.vstack([loadings, more]))
        assert mended.answer == "identified"


@pytest.mark.parametrize("case", CONFIRMATORY)
def test_confirmatory_models_with_known_answers(case):
    model = Confirmatory.of(read_model(case["model"]))
    decision = decide_model(model.model)
    assert decision.answer == case["answer"]
    assert_model_explained(decision, model)


def test_the_counts_over_all_small_graphs():
    assert counts(1) == EXPECTED[1]
    assert counts(3, largest=6) == (0, 1, 207)


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_random_graphs_near_the_threshold_of_identifiability(k):
    rng, answers = np.random.default_rng(k), set()
    for _ in range(15):
        n = int(rng.integers(1, 4 * k + 6))
        spare = ((n - k) ** 2 - n - k) // 2
        graph = nx.gnm_random_graph(n, max(spare - int(rng.integers(-2, 8)), 0), seed=int(rng.integers(1e6)))
        decision = decide_graph(graph, k)
        assert_explained(decision, graph, k)
        answers.add(decision.answer)
    assert answers >= {"identified", "infinite"}


def test_a_large_model_with_one_loose_variable():
    graph = graph_of(120, [(0, j) for j in range(4, 120)])
    decision = decide_graph(graph, 6)
    assert (decision.answer, len(decision.repair.drop)) == ("infinite", 3)
    assert {row for _, row, _ in decision.undetermined} == {0}
    assert_explained(decision, graph, 6)


def test_given_loadings_keep_their_units_and_need_no_theta():
    loadings = np.repeat(0.7 * np.eye(5), [6, 6, 6, 6, 2], axis=0) * np.geomspace(1e-4, 1e2, 26)[:, None]
    graph = nx.empty_graph(26)
    decision = decide_at_loadings(graph, loadings)
    assert decision.undetermined == (("theta", 24, 24), ("theta", 25, 25))
    np.testing.assert_allclose(decision.witness[0].loadings, loadings)
    assert_witness(decision, graph)
    assert decide_at_loadings(nx.empty_graph(24), loadings[:24, :4]).answer == "identified"
    assert decide_at_loadings(nx.empty_graph(24), loadings[:24]).answer == "not_identified"


def test_a_loading_that_is_only_rounding_error_counts_as_zero():
    answers = [
        decide_at_loadings(nx.empty_graph(3), np.array([[0.7], [0.7], [x]])).answer for x in (1e-17, 1e-4)
    ]
    assert answers == ["not_identified", "identified"]


def test_only_large_models_run_out_of_time():
    assert decide_graph(nx.gnp_random_graph(300, 0.9, seed=0), 8, seconds=0).answer == "undecided"
    assert decide_graph(nx.star_graph(99), 8, seconds=0).answer == "infinite"
    assert decide_graph(nx.empty_graph(6), 3, seconds=0).answer == "several"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("A =~ a + b + e; B =~ c + d + e", "identified"),
        ("A =~ a + b + c + d + e + f; B =~ a + b + c + d + e + f", "infinite"),
        ("G =~ a+b+c+d+e+f+g+h+i; A =~ a+b+c; B =~ d+e+f; C =~ g+h+i; G ~~ 0*A + 0*B + 0*C", "identified"),
        ("G =~ a+b+c+d+e+f+g+h+i; A =~ a+b+c; B =~ d+e+f; C =~ g+h+i", "infinite"),
        ("A =~ a + b + c + e; B =~ d + e; a ~~ e", "infinite"),
    ],
)
def test_cross_loadings(text, answer):
    model = Confirmatory.of(read_model(text))
    decision = decide_model(model.model)
    assert decision.answer == answer
    assert_model_explained(decision, model)


def test_random_confirmatory_models_agree_with_a_numerical_jacobian():
    rng, answers = np.random.default_rng(0), set()
    for _ in range(60):
        n, k = int(rng.integers(5, 10)), int(rng.integers(2, 4))
        pattern = np.eye(k, dtype=bool)[np.arange(n) % k] | (rng.random((n, k)) < rng.choice([0, 0.2]))
        chosen = [
            tuple(map(tuple, np.argwhere(mask).tolist()))
            for mask in (pattern, np.triu(rng.random((k, k)) < 0.7, 1), np.triu(rng.random((n, n)) < 0.15, 1))
        ]
        model = Confirmatory(tuple(map(str, range(n))), tuple("ABC"[:k]), *chosen)
        decision = decide_model(model.model)
        assert (decision.answer == "infinite") == has_flat_direction(model, rng)
        assert_model_explained(decision, model)
        answers.add(decision.answer)
    assert answers >= {"identified", "infinite"}


def has_flat_direction(model, rng):
    """Whether the Jacobian of the unjoined covariances, by complex steps, is singular at a random point."""
    n, count = len(model.variables), len(model.loadings)
    unjoined = nx.to_numpy_array(nx.complement(graph_of(n, model.edges)), range(n), bool)

    def covariances(values):
        loadings, phi = np.zeros((n, model.k), complex), np.zeros((model.k, model.k), complex)
        loadings[model.pattern], phi[np.triu(model.correlated)] = values[:count], values[count:]
        return (loadings @ (np.eye(model.k) + phi + phi.T) @ loadings.T)[unjoined]

    point = rng.normal(size=count + len(model.correlations))
    jacobian = [covariances(point + 1e-20j * step).imag * 1e20 for step in np.eye(len(point))]
    return np.linalg.matrix_rank(jacobian, tol=1e-9) < len(point)


@pytest.mark.parametrize(
    ("rows", "rank", "width", "compiled"),
    [(1, 1, 1, False), (40, 7, 30, False), (1, 1, 1, True), (40, 7, 30, True), (300, 290, 310, True)],
)
def test_modular_arithmetic_against_python_integers(monkeypatch, rows, rank, width, compiled):
    monkeypatch.setattr(modular, "_repays_compiling", lambda steps: compiled)
    rng = np.random.default_rng(rows)
    left, right = rng.integers(modular.P, size=(rows, rank)), rng.integers(modular.P, size=(rank, width))
    left[0] = right[:, 0] = modular.P - 1
    matrix = modular.product(left, right)
    assert (matrix[:3] == left[:3].astype(object) @ right.astype(object) % modular.P).all()
    form = modular.Echelon(width)
    assert form.add(matrix).sum() == rank
    assert form.null().shape == (width, width - rank)
    assert not modular.product(matrix, form.null()).any()
