"""Runs that are interrupted, killed, or share their folder."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.engine.execute.launch import make_forkable
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, start, study, wait_until

HURRIED = """
from simstudy.engine.simulate import replicates as simulate
from simstudy.engine.store import journal
simulate.BATCH_BYTES = 2000
journal.FILE_ROWS = 400
os.fsync = lambda descriptor: None
"""


def as_the_command(words):
    os.environ.update(PYTHONHASHSEED="0", TOY_HURRY="1")
    make_forkable()
    main(words)


@pytest.fixture
def launch(monkeypatch):
    """Starts `simstudy run` in a new process that has already imported it, and that saves very often."""
    Path("blocks.py").write_text(
        f"{Path(BLOCKS).read_text()}\nif 'TOY_HURRY' in os.environ:\n exec({HURRIED!r})"
    )
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "simstudy.api.execution", "simstudy.reporting.console", "scipy.special"]
    )

    def started(*words):
        process = context.Process(target=as_the_command, args=(["run", "blocks.py", "report=false", *words],))
        process.start()
        return process

    return started


def test_many_kills_leave_the_rows_of_an_unbroken_run(launch):
    def files():
        return len(list(Path("out").glob("replicates/*")))

    rng, killed = np.random.default_rng(7), 0
    for turn in range(6):
        before, process = files(), launch("out=out", "replicates=12000", "workers=2")
        if turn % 4:
            wait_until(lambda: files() > before or not process.is_alive())  # noqa: B023
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        killed += process.exitcode == -signal.SIGKILL
    assert killed > 2
    saved = simstudy.status("out").done
    assert saved > 0
    assert run("blocks.py", "out", replicates=12000).computed <= 48_000 - saved  # a dying worker may add
    assert_same("out", run("blocks.py", "whole", replicates=12000))
    assert not Path("out/set_aside").exists()


def test_runs_and_shards_started_together_neither_clash_nor_repeat(launch):
    shards = [[], [], ["shard=1/2"], ["shard=1/2"], ["shard=2/3"]]
    processes = [launch("out=out", "replicates=1500", "workers=1", *shard) for shard in shards]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(shards)
    assert run("blocks.py", "out", replicates=1500).computed == 0
    assert_same("out", run("blocks.py", "whole", replicates=1500))
    assert not Path("out/set_aside").exists()


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    try:
        return "zombie" not in status.read_text()
    except OSError:
        return False


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_stops_the_command_and_its_workers(number, status):
    marking = "\n    open(f'{os.getpid()}.pid', 'w').close()\n    time.sleep("
    Path("plain.py").write_text(Path(PLAIN).read_text().replace("\n    time.sleep(", marking))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    process = start("run", "plain.py", "out=out", "replicates=3000", "workers=2", pause=0.01)
    signal.signal(signal.SIGINT, usual)
    try:
        wait_until(lambda: len(list(Path().glob("out/parts/*.journal"))) == 2)
        process.send_signal(number)
        printed, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == status
    wait_until(lambda: not any(is_alive(path.stem) for path in Path().glob("*.pid")), 30)
    if number != signal.SIGKILL:
        assert "run the same command again" in printed
        assert "Traceback" not in printed
        assert simstudy.status("out").done > 0


def swallowed(x):
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        return np.nan


def disguised(x):
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        raise RuntimeError("as from a compiler") from None


@pytest.mark.parametrize("trouble", [swallowed, disguised, lambda x: signal.raise_signal(signal.SIGTERM)])
def test_a_signal_is_never_stored_as_a_failure(trouble):
    def analyse(x):
        return {"x": trouble(x) if x > 2 and "TROUBLE" in os.environ else x}

    toy = study(analyse=analyse, columns={"x": float})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setenv("TROUBLE", "1")
        run(toy, "out", replicates=400)
    assert stop.value.code == 143
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert run(toy, "out", replicates=400).rows()["error"].isna().all()


def test_ctrl_c_while_summarising_keeps_every_row(cli, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("simstudy.api.execution.save_summary", interrupted)
        printed = cli("run", BLOCKS, "out=out", "replicates=100")
    assert printed.status == 130
    assert "run the same command again" in printed.err
    assert run(BLOCKS, "out").computed == 0


@pytest.mark.parametrize(("workers", "always"), [(1, False), (1, True), (2, False)])
def test_a_process_that_is_killed_is_replaced_but_not_for_ever(always, workers, eager_processes, caplog):
    """SIGKILL is how the system frees memory, so it makes no failed row."""
    mark = Path("died").resolve()

    def generate(rng):
        if (value := rng.normal()) > 1 and (always or not mark.exists()):
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(10)
        return value

    toy = study(generate, columns={"x": float})
    if always:
        with pytest.raises(InputError, match="died 3 times"):
            run(toy, "out", workers=workers)
    else:
        assert_same(run(toy, "out", workers=workers), run(toy, "whole"))
    assert "will be done again" in caplog.text
