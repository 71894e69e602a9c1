"""Worker processes, and commands that share a folder."""

import errno
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.api.run import executed
from simstudy.engine.execute.executors import launch, local
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.engine.simulate.replicates import BATCH_BYTES, Piece, Simulator
from simstudy.engine.store import lock as occupying
from tests.engine.toys import BLOCKS, assert_same, run, study, summary, wait_until


def test_a_short_job_stays_in_this_process(monkeypatch):
    monkeypatch.setattr(local, "start_seconds", lambda _: 60)
    with LocalPool(2) as pool:
        assert set(pool.map(lambda _: os.getpid(), range(50))) == {os.getpid()}


@pytest.mark.parametrize("forks", [True, False])
def test_a_worker_receives_the_function_once_and_results_keep_their_order(
    forks, eager_processes, monkeypatch
):
    monkeypatch.setattr(launch, "can_fork", lambda: forks)
    seen = []

    def count(item):
        seen.append(item)
        return item, os.getpid(), len(seen)

    with LocalPool(2) as pool:
        items, pids, counts = zip(*pool.map(count, range(200)), strict=True)
        with pytest.raises(ZeroDivisionError):
            list(pool.map(lambda item: 1 / item, [2, 1, 0, 3]))
    assert items == tuple(range(200))
    assert os.getpid() not in pids
    assert max(counts) == max(map(pids.count, pids))


def test_workers_start_where_standard_error_is_not_a_file():
    script = f"""
import io, sys, {launch.__name__} as launch
sys.stderr = io.StringIO()  # as in a notebook
print(launch.executor(2).submit(abs, -7).result())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "7\n"


def test_workers_are_not_forked_beside_another_thread():
    with ThreadPoolExecutor(1) as threads:
        assert not threads.submit(launch._forks).result()
        assert not launch._forks()


def test_workers_that_die_as_they_start_end_the_work_with_a_message(eager_processes, monkeypatch):
    monkeypatch.setattr(launch, "_forks", lambda: True)
    monkeypatch.setattr(launch, "_set_up", lambda _: os._exit(1))
    with pytest.raises(InputError, match="died 3 times"), LocalPool(2) as pool:
        list(pool.map(abs, range(5)))


def test_workers_are_ended_if_the_others_cannot_be_started(eager_processes, monkeypatch):
    def refused(count, start=launch.executor):
        held.append(start(count))
        raise OSError(errno.ENOMEM, "no memory")

    before, held = multiprocessing.active_children(), []
    monkeypatch.setattr(launch, "executor", refused)
    with pytest.raises(OSError, match="no memory"), LocalPool(2) as pool:
        list(pool.map(abs, range(5)))
    wait_until(lambda: {*multiprocessing.active_children()} <= {*before}, 20)
    held[0].shutdown()


def test_workers_that_have_no_work_yet_end_with_their_parent():
    script = f"import os, {launch.__name__} as launch; held = launch.executor(3); os.kill(os.getpid(), 9)"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=25)
    assert ended.returncode == -9


@pytest.mark.parametrize(
    ("limits", "raised", "count"),
    [((1024, 4096), 1480, 256), ((1024, -1), 1480, 256), ((256, 1024), 1024, 164)],
)
def test_a_large_node_gets_the_open_files_that_it_needs(limits, raised, count, monkeypatch):
    asked = []
    monkeypatch.setattr("resource.getrlimit", lambda _: limits)
    monkeypatch.setattr("resource.setrlimit", lambda _, new: asked.append(new))
    assert launch.room_for(256) == count
    assert asked == [(raised, limits[1])]


def test_precision_and_summaries_are_the_same_on_worker_processes(eager_processes):
    settings = {"precision": 0.02, "replicates": 5000}
    assert_same(run(BLOCKS, "two", workers=2, **settings), run(BLOCKS, "one", **settings))
    assert not [*Path("two").rglob("*.part")]


def test_a_batch_of_large_rows_ends_at_a_bound_in_bytes():
    design, _ = prepare(study(analyse=lambda x: {"log": "x" * 100_000}), (), {})
    ((cell, arms),) = design.cells.items()
    batch, _ = Simulator(design.study, design.seed, {"log": "str"})([Piece(cell, arms, 0, 10_000)], 60)
    assert 0 < batch.table.nbytes < 1.1 * BATCH_BYTES


def test_a_second_design_is_refused_while_the_first_is_running(monkeypatch):
    monkeypatch.setattr(occupying, "PATIENCE_SECONDS", 0)
    with executed(*prepare(BLOCKS, (), {"out": "out", "replicates": 100, "report": False}), progress=False):
        first = summary("out")
        assert run(BLOCKS, "out").computed == 0
        with pytest.raises(InputError, match="another design is running"):
            run(BLOCKS, "out", "grid.N=7")
        assert summary("out") == first
    assert run(BLOCKS, "out", "grid.N=7").computed == 200


def test_without_locks_a_design_that_was_displaced_shows_nothing(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    first = executed(*prepare(BLOCKS, (), {"out": "out", "replicates": 100, "report": False}), progress=False)
    with pytest.raises(InputError, match="at the same time"), first:
        run(BLOCKS, "out", "grid.N=7")
