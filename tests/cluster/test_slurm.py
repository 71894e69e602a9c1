"""Against a real one-node Slurm with two cores, which `make test-cluster` starts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simstudy
from simstudy import InputError
from tests.engine.test_crashes import FAULTY, assert_only_the_faulty_failed
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, wait_until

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
