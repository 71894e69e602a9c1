"""How workers start and end, and commands that share a folder."""

import gzip
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import simstudy
from simstudy import InputError
from simstudy.api.execution import run_design
from simstudy.api.preparing import prepare
from simstudy.engine.execute import launch, missing, pool
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate.replicates import BATCH_BYTES, simulate
from simstudy.engine.simulate.search import declared_columns
from simstudy.engine.spans import Span
from simstudy.engine.store import lock
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, start, study, summary

with_fork_server = pytest.mark.skipif(not launch.HAS_FORK_SERVER, reason="there is no fork server here")


def new_pool(workers=1):
    return Pool(prepare(BLOCKS, (), {})[0], workers)


def server_of(workers):
    return workers.call(lambda _: os.getppid())


def test_short_work_starts_no_more_workers_than_it_must(monkeypatch):
    monkeypatch.setattr(pool, "WORTH_WORKERS", 1e6)
    with new_pool(2) as workers:
        assert set(workers.map(lambda _: os.getpid(), range(50))) == {os.getpid()}
        (worker,) = {pid for _, pid in workers.map_unordered(lambda *_: os.getpid(), range(50))}
    assert worker != os.getpid() and not psutil.pid_exists(worker)


def test_long_work_is_spread_and_keeps_its_order(eager_processes):
    with new_pool(2) as workers:
        items, pids = zip(*workers.map(lambda item: (item, os.getpid()), range(200)), strict=True)
        with pytest.raises(ZeroDivisionError):
            list(workers.map(lambda item: 1 / item, [2, 1, 0, 3]))
    assert items == tuple(range(200))
    assert len(set(pids) - {os.getpid()}) == 2


@pytest.mark.parametrize("fork_server", {launch.HAS_FORK_SERVER, False})
def test_a_worker_has_our_surroundings_one_thread_and_none_of_our_state(fork_server, monkeypatch):
    def seen(_):
        limits = {os.environ[f"{name}_NUM_THREADS"] for name in ("OMP", "NUMBA", "R_DATATABLE")}
        return Path.cwd(), os.environ["MINE"], limits, hasattr(threading, "mine")

    monkeypatch.setattr(launch, "HAS_FORK_SERVER", fork_server)
    monkeypatch.setattr(threading, "mine", True, raising=False)
    for name in ("MINE", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.setenv(name, "8")
    with new_pool() as workers:
        assert workers.call(seen) == (Path.cwd(), "8", {"1"}, False)


def test_a_study_that_used_threads_and_files_as_it_loaded_works_and_loses_no_writes(monkeypatch):
    """The command has loaded it too, and its temporary folder is too long for the name of a socket."""
    Path("toy.py").write_text("""
import gzip, tempfile
from concurrent.futures import ThreadPoolExecutor
POOL, LOG = ThreadPoolExecutor(2), gzip.open(tempfile.mktemp(".gz", dir="."), "wt")
LOG.write("loaded\\n")
SCRATCH = tempfile.NamedTemporaryFile()
TRUE = sum(POOL.map(abs, range(10)))
def generate(rng): return rng.normal()
def analyse(x):
    LOG.write(f"{x}\\n")
    return {"x": sum(POOL.map(float, [x]))}
""")
    (long := Path("t" * 120).resolve()).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    process = start("run", "toy.py", "out=out", "replicates=300", "workers=2", "report=false")
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0, printed
    logs = [gzip.decompress(path.read_bytes()).split() for path in Path().glob("*.gz")]
    assert [log[:1] for log in logs] == [[b"loaded"]] * len(logs)
    assert {float(x) for log in logs for x in log[1:]} == {*simstudy.load("out")["x"]}
    assert not list(long.iterdir())


def test_a_run_may_start_from_another_thread():
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(run, PLAIN, "out", replicates=3).result().computed == 12


@with_fork_server
def test_the_fork_server_imports_what_workers_need_and_is_replaced_if_it_dies():
    def has_it(_):
        return "wave" in sys.modules, __import__("wave").__name__

    with new_pool() as workers:
        workers.call(has_it)
    with new_pool() as workers:
        assert workers.call(has_it) == (True, "wave")
        server = server_of(workers)
        assert psutil.Process(server).num_threads() == 1
        os.kill(server, signal.SIGKILL)
    with new_pool() as workers:
        assert server_of(workers) != server


@with_fork_server
def test_a_new_worker_has_the_kernels_that_an_earlier_one_loaded():
    def loaded(_):
        return {kernel.__name__ for kernel, _ in sys.modules["simstudy.kernels.jit"].loaded}

    design, _ = prepare("quick", ["grid.N=70"], {"replicates": 1})
    with Pool(design) as workers:
        workers.simulate(declared_columns(design.study), missing.whole(design))
        needed = workers.call(loaded)
    with Pool(design) as workers:
        assert needed and workers.call(loaded) >= needed


@with_fork_server
def test_a_library_that_starts_a_thread_is_never_forked():
    script = """
import os, site, sys
from simstudy.api.preparing import prepare
from simstudy.engine.execute import launch, pool
sys.path.append(site.getusersitepackages())
launch.start_server()
launch.preload(["threaded"])
with pool.Pool(prepare(sys.argv[1], (), {})[0]) as workers:
    print(workers.call(lambda _: "threaded" in sys.modules), launch._start_threads)
"""
    library = Path(f"base/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
    library.mkdir(parents=True)
    (library / "threaded.py").write_text("import threading\nthreading.Timer(99, int).start()")
    variables = os.environ | {"PYTHONUSERBASE": str(Path("base").resolve())}
    done = subprocess.run(
        [sys.executable, "-c", script, BLOCKS], capture_output=True, text=True, env=variables
    )
    assert done.stdout == "False {'threaded'}\n", done.stderr


def test_workers_that_die_as_they_start_end_the_work_with_a_message():
    Path("toy.py").write_text(Path(PLAIN).read_text() + f"\nif os.getpid() != {os.getpid()}: os._exit(1)")
    with pytest.raises(InputError, match="died 3 times"):
        run("toy.py", "out")


def test_a_study_that_cannot_be_pickled_runs_in_this_process(caplog):
    held = threading.Lock()
    toy = study(analyse=lambda x: {"x": x + held.locked()})
    assert run(toy, "out", workers=2).computed == 100
    assert "Running in this process" in caplog.text
    with pytest.raises(InputError, match="needs a worker"):
        run(toy, "timed", timeout=9)


def test_without_numba_s_compiler_a_run_stops_and_stores_no_row(monkeypatch):
    Path("toy.py").write_text("""
import simstudy
columns = {"loglik": float}
def generate(rng): return rng.normal(size=(50, 1)) + rng.normal(size=(50, 4))
def analyse(rows): return {"loglik": simstudy.factor.fit(rows, k=1).loglik}
""")
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    process = start("run", "toy.py", "out=out", "replicates=5")
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 2 and "NUMBA_DISABLE_JIT" in printed
    assert not list(Path().glob("out/*/*.parquet"))


@pytest.mark.parametrize(
    ("limits", "raised", "count"),
    [((1024, 4096), 1480, 256), ((1024, -1), 1480, 256), ((256, 1024), 1024, 164)],
)
def test_a_large_node_gets_the_open_files_that_it_needs(limits, raised, count, monkeypatch):
    asked = []
    monkeypatch.setattr("resource.getrlimit", lambda _: limits)
    monkeypatch.setattr("resource.setrlimit", lambda _, new: asked.append(new))
    assert pool._room_for(256) == count
    assert asked == [(raised, limits[1])]


def test_precision_and_summaries_are_the_same_on_worker_processes(eager_processes):
    settings = {"precision": 0.02, "replicates": 5000}
    assert_same(run(BLOCKS, "two", workers=2, **settings), run(BLOCKS, "one", **settings))
    assert not [*Path("two").glob("parts/*")]


def test_a_batch_of_large_rows_ends_at_a_bound_in_bytes():
    design, _ = prepare(study(analyse=lambda x: {"log": "x" * 100_000}), (), {})
    ((cell, arms),) = design.cells.items()
    batch, _ = simulate(design, {"log": "str"}, [Span(cell, arms, 0, 10_000)], 60)
    assert 0 < batch.table.nbytes < 1.1 * BATCH_BYTES


def test_a_second_design_is_refused_while_the_first_is_running(monkeypatch):
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 0)
    with run_design(*prepare(BLOCKS, (), {"out": "out", "replicates": 100, "report": False}), progress=False):
        first = summary("out")
        assert run(BLOCKS, "out").computed == 0
        with pytest.raises(InputError, match="another design is running"):
            run(BLOCKS, "out", "grid.N=7")
        assert summary("out") == first
    assert run(BLOCKS, "out", "grid.N=7").computed == 200


def test_without_locks_a_design_that_was_displaced_shows_nothing(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    first = run_design(
        *prepare(BLOCKS, (), {"out": "out", "replicates": 100, "report": False}), progress=False
    )
    with pytest.raises(InputError, match="at the same time"), first:
        run(BLOCKS, "out", "grid.N=7")


def test_what_a_study_prints_is_shown_even_if_it_then_crashes(capfd):
    toy = study(
        analyse=lambda x, m: print(f"method {m}") or (os.abort() if m else {"x": x}), methods={"m": [0, 1]}
    )
    run(toy, "out", replicates=1)
    assert "method 1" in capfd.readouterr().out


def test_a_study_may_change_its_folder_as_it_loads_and_as_it_runs(eager_processes):
    Path("inputs/scratch").mkdir(parents=True)
    Path("inputs/mean.txt").write_text("100")
    Path("toy.py").write_text("""
import os, pathlib
os.chdir("inputs")
MEAN, SCRATCH = float(pathlib.Path("mean.txt").read_text()), os.path.abspath("scratch")
def generate(rng): return rng.normal(MEAN)
def analyse(x):
    os.chdir(SCRATCH)
    return {"x": x}
""")
    rows = run("toy.py", "out", workers=2).rows()
    assert len(rows) == 100 and (rows["x"] > 90).all()
    assert not list(Path("scratch").iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_process_that_the_study_forks_exits_with_its_own_status():
    def analyse(x):
        if (pid := os.fork()) == 0:
            sys.exit(7)
        return {"x": x, "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}

    assert run(study(analyse=analyse), "out", replicates=3).rows()["status"].tolist() == [7, 7, 7]


def test_libraries_are_whole_while_the_command_and_its_workers_exit(monkeypatch):
    """Exit handlers import modules, as that of `multiprocessing` does from Python 3.14."""
    Path("sitecustomize.py").write_text("""
import atexit, sys
@atexit.register
def _():
    if "simstudy" in sys.modules:
        print("whole:", "numpy" in sys.modules)
""")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    process = start("run", BLOCKS, "out=out", "replicates=5", "workers=1", "report=false")
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0, printed
    assert "whole: True" in printed and "whole: False" not in printed
    assert "Traceback" not in printed and "leaked" not in printed


@with_fork_server
def test_the_command_runs_with_its_standard_streams_closed():
    closing = ["sh", "-c", '"$@" <&- >&- 2>&-', "sh"]
    process = start("run", BLOCKS, "out=out", "replicates=5", "report=false", prefix=closing)
    process.communicate(timeout=120)
    assert process.returncode == 0 and len(simstudy.load("out")) == 20


@with_fork_server
@pytest.mark.parametrize("library_has_thread", [False, True])
def test_the_command_is_forked_before_it_runs_the_study_unless_it_has_threads(
    library_has_thread, monkeypatch
):
    """The order of a set must also be the same in the command as in its workers."""
    library = Path(f"base/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages").resolve()
    library.mkdir(parents=True)
    thread = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    (library / "mine.py").write_text(f"import threading\n{thread if library_has_thread else ''}")
    monkeypatch.setenv("PYTHONUSERBASE", str(library.parents[2]))
    monkeypatch.setenv("PYTHONPATH", str(library), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    Path("toy.py").write_text("""
import mine, sys
sys.loads = getattr(sys, "loads", 0) + 1
LETTERS = list(set("abcdefghij"))
def generate(rng): return rng.choice(LETTERS)
def analyse(letter): return {"letter": letter, "loads": sys.loads, "forked": "simstudy.cli" in sys.modules}
""")
    process = start("run", "toy.py", "out=out", "replicates=5", "report=false")
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0, printed
    rows = simstudy.load("out")
    assert set(rows["loads"]) == {1} and set(rows["forked"]) == {not library_has_thread}
    if not library_has_thread:
        replaying = start("replay", "out")
        printed, _ = replaying.communicate(timeout=120)
        assert replaying.returncode == 0, printed
