import numpy as np
import pytest

from simstudy import measures as m
from tests.engine.toys import summary

pytestmark = pytest.mark.usefixtures("unsupervised")


def test_each_cell_stops_soon_after_it_is_precise_enough(z_test, run):
    done = run(z_test(), precision=0.005, replicates=100_000)
    main = done.summary[done.summary["measure"].isin(["power", "size"])]
    worst = main.groupby("cell_id")["mcse"].max()
    assert len(worst) == 4 and worst.between(0.0035, 0.005).all()
    assert (done.design.groupby("cell_id")["replicates"].nunique() == 1).all()
    assert len(done.rows(["replicate"])) == done.design["replicates"].sum() == done.computed


def test_replicates_is_the_cap(z_test, run):
    assert set(run(z_test(), precision=1e-300, replicates=950).design["replicates"]) == {950}


@pytest.mark.parametrize("measure", [m.rate("event"), m.mean("event")])
@pytest.mark.parametrize("value", [False, True])
def test_a_rate_of_zero_or_one_does_not_stop_a_cell_early(z_test, run, measure, value):
    study = z_test(analyse=lambda mean: {"event": value}, measures=[measure])
    assert run(study, precision=0.002, replicates=10**6).design["replicates"].between(950, 1500).all()


def test_a_mean_gets_the_replicates_that_its_variance_needs(z_test, run):
    done = run(z_test(measures=[m.bias("estimate", "shift")]), precision=0.005, replicates=10**6)
    needed = 1 / done.design["n_obs"] / 0.005**2
    assert (done.design["replicates"] / needed).between(0.85, 1.35).all()


def test_the_result_depends_on_the_design_alone(z_test, run):
    design = {"precision": 0.01, "replicates": 5000}
    fresh = run(z_test(), **design, out="fresh")
    run(z_test(), "grid.N=10", replicates=4321)
    for shard in ("1/2", "2/2"):
        run(z_test(), **design, shard=shard)
    pieced = run(z_test(), **design)
    assert pieced.computed == 0
    assert summary(pieced) == summary(fresh)
    assert pieced.rows().equals(fresh.rows())


def test_a_failing_arm_is_given_up_and_holds_nothing_back(z_test, run):
    def analyse(mean, method):
        return {"x": mean * (np.nan if method == "rash" else 1)}

    done = run(z_test(analyse=analyse, measures=[]), "grid.N=10", precision=0.01, replicates=10**5)
    counts = done.design.groupby("method")["replicates"].max()
    assert counts["rash"] == 15 * 100 and 900 < counts["exact"] < 1500
