"""A replicate that crashes or hangs becomes a failed row, and costs no other row."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy.api.preparing import prepare
from simstudy.engine.execute import launch, worker
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate import watch
from simstudy.engine.spans import Span
from tests.engine.test_signals import is_alive
from tests.engine.toys import assert_same, run, start, stored, study, wait_until

FAULTY = str(Path(__file__).parent / "studies" / "faulty.py")


def assert_only_the_faulty_failed(rows, error, methods=("bad",)):
    """`rows` are those of the faulty study's first 100 replicates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOY_FAULT", raising=False)
        healthy = run(FAULTY, "healthy").rows()
    faulty = (healthy["draw"] < 0.04) & healthy["method"].isin(methods)
    assert faulty.any()
    assert rows["error"].notna().equals(faulty)
    assert rows["error"][faulty].str.contains(error).all()
    assert rows["draw"].equals(healthy["draw"].mask(faulty))


def all_have_ended():
    return not any(is_alive(path.stem) for path in Path().glob("*.pid"))


@pytest.mark.parametrize(
    ("fault", "error", "methods"),
    [
        ("segv", "Died.*SIGSEGV", ["bad"]),
        ("exit", "Died.*exit status 0", ["bad"]),
        ("generate", "Died.*SIGABRT", ["before", "bad", "after"]),
    ],
)
def test_a_crash_is_a_row_that_names_its_cause(fault, error, methods, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", fault)
    assert_only_the_faulty_failed(run(FAULTY, "out").rows(), error, methods)
    assert run(FAULTY, "out").computed == 0


def test_crashes_give_the_same_rows_on_worker_processes(eager_processes):
    toy = study(analyse=lambda x, m: os.abort() if x > m else {"x": x}, methods={"m": [1.5, 2.0, 9.0]})
    assert_same(run(toy, "two", workers=2), run(toy, "one"))
    assert stored("two")["error"].notna().any()


def test_a_crash_in_the_first_replicate_or_a_dry_run_is_survived():
    first = run(study(), "healthy", replicates=1).rows()["x"][0]
    toy = study(analyse=lambda x: os.abort() if x == first else {"x": x})
    assert simstudy.dry_run(toy, replicates=5).missing == 5
    assert run(toy, "out", replicates=5).rows()["error"].notna().tolist() == [True] + [False] * 4


def test_a_crash_that_does_not_repeat_is_not_stored():
    calls = []  # each new process starts from this empty list

    def analyse(x):
        calls.append(x)
        return (
            os.abort()
            if len(calls) == 60 and not Path("once").exists() and not Path("once").touch()
            else {"x": x}
        )

    assert run(study(analyse=analyse), "out").rows()["error"].isna().all()
    assert Path("once").exists()


def test_of_arms_analysed_together_only_the_one_that_crashes_fails():
    def generate(rng, size):
        return rng.normal(size=size)

    def analyse(x, arms):
        return [os.abort() if arm.m == 2 and x[0] > 0 else {"x": x} for arm in arms]

    rows = run(study(generate, analyse, methods={"m": [1, 2]}, block_size=10), "out").rows()
    first_of_block = rows.query("m == 1")["x"].to_numpy()[::10].repeat(10)
    assert rows.query("m == 1")["error"].isna().all()
    assert rows.query("m == 2")["error"].notna().tolist() == (first_of_block > 0).tolist()


def test_where_there_is_no_fork_server_a_new_python_is_supervised(monkeypatch):
    monkeypatch.setattr(launch, "HAS_FORK_SERVER", False)
    toy = study(analyse=lambda x, m: os._exit(3) if m == 2 else {"x": x}, methods={"m": [1, 2]})
    design, _ = prepare(toy, (), {})
    with Pool(design) as pool:
        batch, _ = pool.simulate({"x": "float"}, [Span(*next(iter(design.cells.items())), 0, 1)])
    assert batch.table["error"].to_pylist() == [None, "Died: the process ended with exit status 3"]


def test_a_study_may_start_processes_of_its_own(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "pool")
    assert run(FAULTY, "out").rows()["error"].isna().all()


def test_a_timeout_ends_compiled_code_and_what_the_study_started(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "hang")
    assert_only_the_faulty_failed(run(FAULTY, "out", timeout=0.3).rows(), "longer than 0.3 s")
    assert stored("out")["error"].isna().all()
    wait_until(all_have_ended, 10)


def test_only_a_higher_timeout_redoes_timed_out_rows(monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "slow")
    first = run(FAULTY, "out", timeout=0.3)
    failures = first.summary.query("measure == 'failures'")["estimate"].sum()
    assert failures == simstudy.status("out").failed > 0
    assert [run(FAULTY, "out", timeout=limit).computed for limit in (0.3, 0.25, 30)] == [0, 0, failures]
    monkeypatch.delenv("TOY_FAULT")
    assert_same("out", run(FAULTY, "fresh"))


def test_seconds_are_each_method_s_own_and_leave_out_untimed_work():
    def analyse(x, pause):
        with watch.untimed():
            time.sleep(0.3 * (pause == 0))
        time.sleep(pause)
        return {"x": x}

    toy = study(analyse=analyse, methods={"pause": [0.0, 0.05]}, columns={"x": float})
    lines = run(toy, "out", replicates=2, timeout=0.25).summary.set_index(["measure", "pause"])["estimate"]
    assert lines["failures"].sum() == 0
    assert lines["seconds", 0.0] < 0.05 <= lines["seconds", 0.05]


def test_compiling_does_not_count_against_the_timeout():
    import numba

    tripled = numba.njit(lambda x: np.full(3, x).sum())
    toy = study(analyse=lambda x: {"x": tripled(x)}, columns={"x": float})
    assert run(toy, "out", replicates=2, timeout=0.2).rows()["error"].isna().all()


def test_a_replicate_far_slower_than_its_kind_is_named_once(monkeypatch, caplog):
    monkeypatch.setattr(worker, "SLOW_SECONDS", 0.2)
    monkeypatch.setenv("TOY_FAULT", "slow")
    rows = run(FAULTY, "out", replicates=40).rows()
    first = rows.query("draw < 0.04 and replicate > 0").iloc[0]
    assert f"replicate {first['replicate']} of cell {first['cell_id']} (method=bad)" in caplog.text
    assert caplog.text.count("timeout=SECONDS") == 1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_ends_a_hang_in_compiled_code(number, status, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "hang")
    process = start("run", FAULTY, "out=out", "workers=1")
    try:
        wait_until(lambda: len(list(Path().glob("*.pid"))) >= 2)
        process.send_signal(number)
        process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == status
    wait_until(all_have_ended, 10)
