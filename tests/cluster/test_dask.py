"""Against a real Dask scheduler on loopback."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import simstudy
from simstudy import InputError
from tests.engine.test_crashes import FAULTY, all_have_ended, assert_only_the_faulty_failed
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, start, stored, study, wait_until

pytestmark = pytest.mark.cluster


@contextmanager
def scheduler(workers, threads=1):
    from distributed import LocalCluster

    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=threads, **places) as cluster:
        yield cluster


def on(cluster, **options):
    return {"name": "dask", "address": cluster.scheduler_address, "timeout": 300, **options}


def slow_toy():
    """A study whose draws take a while under a Dask worker, and leave that worker's process id in a file."""
    marking = f"""
    supervisor = __import__("psutil").Process().parent().ppid()  # past the fork server
    if supervisor != {os.getpid()} and "TOY_PAUSE" not in os.environ:
        open(f"{Path.cwd()}/{{supervisor}}.pid", "w").close()
        time.sleep(0.01)
    time.sleep("""
    Path("toy.py").write_text(Path(PLAIN).read_text().replace("\n    time.sleep(", marking))
    return "toy.py"


def workers_seen():
    return [int(path.stem) for path in Path().glob("*.pid")]


def started_on(cluster, *words):
    address = f"executor.address={cluster.scheduler_address}"
    return start("run", slow_toy(), "out=out", "report=false", "executor=dask", address, *words)


def test_a_killed_worker_changes_no_row():
    with scheduler(2) as cluster:
        process = started_on(cluster, "replicates=400")
        wait_until(lambda: len(workers_seen()) == 2)
        os.kill(workers_seen()[0], signal.SIGKILL)
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0, printed
    assert_same("out", run("toy.py", "whole", replicates=400))


def test_the_threads_of_a_single_worker_do_the_work():
    with scheduler(1, threads=3) as cluster:
        assert_same(run(slow_toy(), "out", executor=on(cluster)), run("toy.py", "whole"))
        assert_same(run(BLOCKS, "blocks", executor=on(cluster)), run(BLOCKS, "local"))
    assert len(workers_seen()) == 1


@pytest.mark.parametrize(
    ("victim", "message"),
    [(lambda: psutil.Process().parent().ppid(), "could not finish"), (os.getpid, "died 3 times")],
)
def test_a_task_that_is_always_killed_ends_the_run(victim, message):
    def generate(rng, command=os.getpid()):  # noqa: B008
        if psutil.Process().parent().ppid() != command:  # the trial is made here
            os.kill(victim(), signal.SIGKILL)
            time.sleep(60)  # until it ends with its supervisor
        return rng.normal()

    toy = study(generate)
    with scheduler(2) as cluster, pytest.raises(InputError, match=message):
        run(toy, "out", executor=on(cluster))


@pytest.mark.parametrize(("fault", "error"), [("segv", "SIGSEGV"), ("hang", "longer than 1 s")])
def test_a_crash_or_a_hang_is_a_row(fault, error, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", fault)
    with scheduler(1, threads=2) as cluster:
        finished = run(FAULTY, "out", executor=on(cluster), timeout=1)
        wait_until(all_have_ended, 10)
    assert_only_the_faulty_failed(finished.rows(), error)


def test_sigterm_stops_the_client_and_saves_its_rows():
    with scheduler(2) as cluster:
        process = started_on(cluster, "replicates=20000")
        wait_until(lambda: any(Path("out/parts").glob("*.journal")))
        wait_until(lambda: simstudy.status("out").done)
        saved = simstudy.status("out").done
        process.terminate()
        printed, _ = process.communicate(timeout=30)
        wait_until(lambda: not cluster.scheduler.tasks)
    assert (process.returncode, "Traceback" in printed) == (143, False), printed
    assert len(stored("out")) >= saved > 0


def test_a_scheduler_that_goes_away_ends_the_run():
    with scheduler(2) as cluster:
        process = started_on(cluster, "replicates=20000", "executor.connect_timeout=2", "executor.timeout=60")
        wait_until(lambda: len(workers_seen()) == 2)
    printed, _ = process.communicate(timeout=90)
    assert process.returncode == 2, printed
    assert "The stored rows are safe" in printed


def test_no_workers_and_then_no_scheduler():
    with scheduler(0) as cluster:
        executor = on(cluster, connect_timeout=1)
        with pytest.raises(InputError, match="no workers"):
            run(BLOCKS, "out", executor=executor)
    with pytest.raises(InputError, match="no Dask scheduler"):
        run(BLOCKS, "out", executor=executor)
