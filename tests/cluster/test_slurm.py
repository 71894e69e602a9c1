"""Against a real one-node Slurm with two cores, which `make test-cluster` starts."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import simstudy
from simstudy import InputError
from tests.engine.test_crashes import FAULTY, assert_only_the_faulty_failed
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, start, wait_until

pytestmark = pytest.mark.cluster
HELD = {"hold": True}


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def queue(*options):
    return slurm("squeue", "--noheader", "--array", "--format=%i", *options)


def submit(toy, *overrides, executor, **settings):
    return run(toy, "out", *overrides, executor={"name": "slurm", "memory": "1G", **executor}, **settings)


@pytest.fixture(autouse=True)
def own_slurm():
    if "SLURM_TEST_DIR" not in os.environ:
        pytest.fail("these tests cancel jobs, so they run only under `make test-cluster`")
    yield
    slurm("scancel", f"--user={os.getuid()}")
    wait_until(lambda: not queue())


def test_a_cancelled_task_is_resubmitted_and_nothing_else(monkeypatch):
    methods, whole = "grid.method=mean,flaky,broken", run(PLAIN, "whole", "grid.method=mean,flaky,broken")
    monkeypatch.setenv("TOY_PAUSE", "0.1")
    assert not submit(PLAIN, methods, executor={"tasks": 3}).finished
    first = queue()
    submit(PLAIN, methods, executor={"tasks": 3})
    assert sorted(queue()) == sorted(first)
    assert len(first) == 3

    victim = min(first)
    wait_until(lambda: victim in queue("--states=RUNNING"))
    slurm("scancel", victim)
    wait_until(lambda: victim not in queue())
    monkeypatch.setenv("TOY_PAUSE", "0")
    submit(PLAIN, methods, executor={"tasks": 1, "sbatch": HELD})
    (second,) = {*queue()} - {*first}
    slurm("scontrol", "release", second)
    finished = submit(PLAIN, methods, executor={"tasks": 3, "wait": True})
    assert finished.computed == 0
    assert len(list(Path("out/slurm").glob("*.json"))) == 2
    assert_same(whole, finished)


def test_a_requeued_task_saves_its_work_and_goes_on():
    Path("toy.py").write_text(
        Path(PLAIN).read_text()
        + """
from pathlib import Path

drawn, draw = [], generate


def generate(rng, N, shift):
    drawn.append(N)
    if len(drawn) == 150 and "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
        Path("halfway").touch()
        time.sleep(100)
    return draw(rng, N, shift)
"""
    )
    submit("toy.py", executor={"tasks": 1})
    wait_until(Path("halfway").exists)
    slurm("scontrol", "requeue", *queue())
    wait_until(lambda: simstudy.status("out").done > 0)
    assert_same(submit("toy.py", executor={"wait": True}), run("toy.py", "whole"))
    assert len(list(Path("out/slurm").glob("*.json"))) == 1


def test_tasks_run_the_design_as_it_was_submitted():
    Path("toy.py").write_text(Path(BLOCKS).read_text())
    whole = run("toy.py", "whole")
    submit("toy.py", executor={"tasks": 3, "array_size": 2, "time": "00:01:00", "sbatch": HELD})
    assert len({job.partition("_")[0] for job in queue()}) == 2
    assert "--signal=USR2@0" in next(Path("out/slurm").glob("*_submission.sh")).read_text()  # no warning
    Path("toy.py").rename("kept.py")
    slurm("scontrol", "release", ",".join(queue()))
    wait_until(lambda: not queue())
    Path("kept.py").rename("toy.py")
    assert run("toy.py", "out").computed == 0
    assert_same(whole, "out")


def test_precision_on_tasks_of_two_cores():
    settings = {"precision": 0.03, "replicates": 5000}
    finished = submit(BLOCKS, executor={"tasks": 2, "cores": 2, "wait": True}, **settings)
    assert finished.computed == 0
    assert_same(finished, run(BLOCKS, "whole", **settings))


@pytest.mark.parametrize(("fault", "error"), [("segv", "SIGSEGV"), ("hang", "longer than 1 s")])
def test_a_crash_or_a_hang_is_a_row(fault, error, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", fault)
    finished = submit(FAULTY, executor={"tasks": 2, "wait": True}, timeout=1)
    assert finished.computed == 0
    assert_only_the_faulty_failed(finished.rows(), error)


def test_the_user_s_settings_reach_slurm_and_renamed_jobs_are_found(monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "lab")
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    flags = HELD | {"mem-per-cpu": "300M", "exclusive": False, "mail-type": ["END", "FAIL"]}
    executor = {"tasks": 2, "time": "UNLIMITED", "partition": ["debug", "debug"], "sbatch": flags}
    for _ in range(2):
        submit(BLOCKS, executor=executor)
    shown = slurm("squeue", "--noheader", "--array", "--format=%a|%j|%m|%l")
    assert shown == ["lab|mine|300M|UNLIMITED"] * 2


def test_a_percent_sign_in_the_folder_and_no_memory():
    executor = {"name": "slurm", "tasks": 2, "memory": None, "wait": True}
    finished = run(BLOCKS, "5%j 10%a/out", executor=executor)
    assert finished.computed == 0
    assert len(list(finished.path.glob("slurm/*_log.out"))) == 2
    assert "--mem" not in next(finished.path.glob("slurm/*_submission.sh")).read_text()


def test_waiting_ends_when_a_task_fails():
    with pytest.raises(InputError, match="ended with work left"):
        submit(BLOCKS, executor={"tasks": 1, "wait": True, "setup": "exit 1"})


def test_a_job_that_slurm_refuses():
    with pytest.raises(InputError, match=r"(?s)Slurm refused.*partition"):
        submit(BLOCKS, executor={"partition": "absent"})


def test_at_once_throttles_the_arrays_together():
    submit(PLAIN, executor={"tasks": 9, "array_size": 4, "at_once": 5, "sbatch": HELD})
    throttles = [
        int(n) for n in re.findall(r"ArrayTaskThrottle=(\d+)", " ".join(slurm("scontrol", "show", "job")))
    ]
    assert len(queue()) == 9
    assert throttles[-2:] == [2, 2]  # the third array is a single task


def test_an_array_that_is_too_large_names_array_size():
    with pytest.raises(InputError, match=r"(?s)Slurm refused.*executor\.array_size"):
        submit(PLAIN, replicates=1000, executor={"tasks": 1002, "array_size": 5000})


def test_a_quota_that_admits_some_tasks_is_explained_and_they_are_shown(cli, monkeypatch):
    Path("bin").mkdir()
    Path("bin/sbatch").write_text(f"""#!/bin/sh
[ -e used ] && echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2 && exit 1
touch used; exec {shutil.which("sbatch")} "$@"
""")
    Path("bin/sbatch").chmod(0o755)
    executor = {"tasks": 4, "array_size": 2, "sbatch": HELD}
    with monkeypatch.context() as quota, pytest.raises(InputError, match=r"(?s)only 2 of 4 tasks.*QOSMax"):
        quota.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
        submit(PLAIN, executor=executor)
    state = simstudy.status("out")
    assert state.queued_tasks == 2 and 0 < state.queued_rows < state.missing
    assert re.search(r"in 2 Slurm task.*not submitted", cli("status", "out").out)
    with pytest.raises(InputError, match="scancel"):
        submit(PLAIN, executor=executor, overwrite=True)
    submit(PLAIN, executor=executor)
    assert simstudy.status("out").queued_rows == state.missing


def test_of_simultaneous_submissions_one_submits():
    Path("bin").mkdir()
    Path("bin/sbatch").write_text(f'#!/bin/sh\nsleep 3; exec {shutil.which("sbatch")} "$@"')
    Path("bin/sbatch").chmod(0o755)
    slow = ["env", f"PATH={Path('bin').resolve()}:{os.environ['PATH']}"]
    words = ["out=out", "executor=slurm", "executor.tasks=3", "executor.sbatch.hold=true"]
    for process in [start("run", BLOCKS, *words, prefix=slow) for _ in range(2)]:
        printed, _ = process.communicate(timeout=120)
        assert process.returncode == 0, printed
    assert len(queue()) == 3


def test_the_documented_sbatch_script_on_a_cold_kernel_cache(monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
    (script,) = re.findall(r"```text\n(#!/bin/bash\n#SBATCH.*?)```", page, re.S)
    Path("shards.sh").write_text(script)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cold"))
    slurm("sbatch", "--wait", "shards.sh")
    finished = simstudy.run("quick", out="runs/sharded", report=False)
    assert finished.computed == 0
    assert_same(finished, simstudy.run("quick", out="whole", report=False))
