"""The seven promises of docs/runs.md, through the public API, on every executor."""

import os
import shutil
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.measures import estimator
from tests.engine.toys import assert_same, run, snapshot, stored, study, summary

TOY = """
import os
from simstudy.axes import choice
from simstudy.measures import bias, mean

axes = {"N": [5, 9]}
methods = {"method": choice(["mean", "flaky", "crashing"], ["mean", "flaky"])}
measures = [bias("estimate", 0.0), mean("first")]

def generate(rng, N):
    return rng.normal(size=(N, 2))

def analyse(data, method):
    if method == "flaky" and data[0, 0] > 1:
        raise ArithmeticError("gave way")
    if method == "crashing" and 0.03 > data[0, 0] > 0:
        os.abort()
    return {"estimate": dict(zip("ab", data.mean(axis=0))), "first": data[0, 0]}
"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    (path := tmp_path_factory.mktemp("promises") / "toy.py").write_text(TOY)
    return str(path)


@pytest.fixture(scope="module")
def reference(toy):
    """The run that every executor must match: made in one go, on one worker."""
    return run(toy, Path(toy).with_name("reference"), replicates=250).path


@pytest.fixture(scope="module")
def dask():
    from distributed import LocalCluster

    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, **places) as cluster:
        yield {"name": "dask", "address": cluster.scheduler_address, "timeout": 120}


@pytest.fixture(
    params=["local", "shards", *(pytest.param(name, marks=pytest.mark.cluster) for name in ("dask", "slurm"))]
)
def execute(request, toy, eager_processes):
    """Runs the toy study to its end in the folder `out`."""
    executor, shards = "local", ["2/2", "1/2"] if request.param == "shards" else []
    if request.param == "dask":
        executor = request.getfixturevalue("dask")
    if request.param == "slurm":
        if "SLURM_TEST_DIR" not in os.environ:
            pytest.fail("this test submits jobs, so it runs only under `make test-cluster`")
        executor = {"name": "slurm", "tasks": 2, "memory": "1G", "wait": True}

    def call(*overrides, **settings):
        settings = {"replicates": 250, "workers": 2} | settings
        for shard in shards:
            run(toy, "out", *overrides, shard=shard, **settings)
        return run(toy, "out", *overrides, executor=executor, **settings)

    return call


def test_results_depend_on_the_design_alone_and_methods_share_their_draws(execute, reference):
    execute("grid.N=9,7", "grid.method=flaky", replicates=60)
    finished = execute()
    pd.testing.assert_frame_equal(simstudy.load(finished), simstudy.load(reference), check_exact=True)
    assert summary(finished) == summary(reference)
    draws = simstudy.load(finished, ["n_obs", "replicate", "method", "first"]).pivot(
        index=["n_obs", "replicate"], columns="method", values="first"
    )
    assert draws["flaky"].equals(draws["mean"].mask(draws["mean"] > 1)) and draws["mean"].is_unique


def test_running_again_does_only_what_is_missing(execute, reference):
    shutil.copytree(reference, "out")
    before = snapshot("out/replicates")
    assert execute().computed == 0
    assert snapshot("out/replicates") == before
    execute(replicates=260)
    added = [pd.read_parquet(path) for path in snapshot("out/replicates").keys() - before.keys()]
    assert sorted(pd.concat(added)["replicate"]) == sorted([*range(250, 260)] * 4)
    assert before.items() <= snapshot("out/replicates").items()


def test_a_damaged_file_is_redone_and_no_row_is_stored_twice(execute, reference):
    shutil.copytree(reference, "out")
    first = Path("out/replicates/00000001.parquet")
    shutil.copy(first, first.with_name("00000009.parquet"))
    for path in first.parent.iterdir():
        content = bytearray(path.read_bytes())
        content[200] ^= 4
        path.write_bytes(content)
    assert_same(execute(), reference)
    assert not stored("out").duplicated(["cell_id", "method", "replicate"]).any()


def test_a_failed_replicate_is_a_row_that_is_counted_and_can_be_replayed(execute):
    finished = execute("grid.method=mean,flaky,crashing", "grid.N=5", replicates=120)
    rows = simstudy.load(finished, ["method", "replicate", "first", "error"]).set_index(
        ["method", "replicate"]
    )
    draws = rows.loc["mean", "first"]
    expected = {"flaky": (draws > 1, "gave way"), "crashing": (draws.between(0, 0.03), "SIGABRT")}
    for method, (fails, message) in expected.items():
        assert fails.any() and rows.loc[method, "error"].str.contains(message, na=False).equals(fails)
    counted = finished.summary.query("measure == 'failures'")["estimate"].sum()
    assert counted == simstudy.status(finished).failed == rows["error"].count()
    assert simstudy.replay(finished, method="flaky").matches


def test_the_whole_design_is_checked_before_any_work(execute):
    with pytest.raises(InputError, match=r"(?s)3 problems(?=.*replicates)(?=.*'metod')(?=.*sed)"):
        execute("grid.metod=mean", "sed=1", replicates=0)
    assert not Path("out").exists()


def test_memory_does_not_grow_with_the_replicates(monkeypatch, in_this_process):
    """The summary is the same on every executor. Here it takes small bites, so that a short run has many."""
    for name, limit in {
        "summary.tasks.LONGEST_WINDOW": 10,
        "summary.tasks._MOST_BYTES": 200_000,
        "summary.tasks._BYTES_IF_SCATTERED": 200_000,
        "summary.evaluate._RUNS_HELD": 1000,
        "engine.store.journal.FILE_ROWS": 1000,
        "engine.simulate.replicates.BATCH_BYTES": 1,
    }.items():
        monkeypatch.setattr(f"simstudy.{name}", limit)
    wide = study(
        lambda rng, size: rng.normal(size=(size, 20)),
        lambda x: {"est": x, "true": 0 * x, "se": 1 + 0 * x},
        measures=estimator("est", "true", se="se"),
    )
    peaks = []
    for replicates in (1000, 8000):
        (run(wide, "out", replicates=replicates).path / "summary.csv").unlink()
        tracemalloc.start()
        run(wide, "out", replicates=replicates, trust_edits=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
