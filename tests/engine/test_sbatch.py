"""What is passed to sbatch and asked of squeue. tests/cluster tries the same against a real Slurm."""

import json
import os
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.engine.execute.slurm import queued_tasks, sbatch_settings
from tests.engine.toys import PLAIN


def settings(*overrides):
    return sbatch_settings(prepare(PLAIN, ["executor=slurm", *overrides], {})[1].executor)


@pytest.mark.parametrize(
    ("override", "flag", "value"),
    [
        ("tasks=2", "mem", "4G"),
        ("memory=null", "mem", None),
        ("sbatch.mem-per-cpu=2G", "mem", None),
        ("sbatch.mem-per-cpu=2G", "mem_per_cpu", "2G"),
        ("partition=a,b", "partition", "a,b"),
        ("partition=[a,b]", "partition", "a,b"),
        ("time=UNLIMITED", "time", "UNLIMITED"),
        ("sbatch.exclude=[n1,n2]", "exclude", "n1,n2"),
        ("sbatch.exclusive=true", "exclusive", True),
        ("sbatch.exclusive=false", "exclusive", None),
        ("sbatch.requeue=false", "no_requeue", True),
        ("sbatch.nice=0", "nice", "0"),
    ],
)
def test_options_become_flags(override, flag, value):
    assert settings(f"executor.{override}")[0].get(flag) == value


def test_variables_count_unless_the_design_sets_their_option(monkeypatch):
    given = {"SBATCH_ACCOUNT": "lab", "SBATCH_TIMELIMIT": "5", "SBATCH_MEM_PER_CPU": "1G"}
    for name, value in {**given, "SBATCH_ARRAY_INX": "1-9", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    flags, variables = settings()
    assert variables == given and "mem" not in flags
    flags, variables = settings("executor.account=mine", "executor.time=9", "executor.memory=2G")
    assert variables == {} and flags["mem"] == "2G"


def test_flags_that_would_lose_tasks_are_refused():
    with pytest.raises(InputError, match=r"executor\.tasks"):
        settings("executor.sbatch.array=1-5")


def test_a_renamed_job_on_another_cluster_is_found(monkeypatch):
    Path("slurm").mkdir()
    Path("slurm/simstudy-a.json").write_text(
        json.dumps([[["cell", ["arm"], 0, 5]], [["cell", ["arm"], 5, 9]]])
    )
    Path("slurm/simstudy-a.job").write_text(json.dumps({"clusters": "far", "number": "12"}))
    queue = "CLUSTER: far\n12|1|mine|/run/.submission_file_1.sh\n13|0|mine|/other/.submission_file_2.sh"
    Path("squeue").write_text(f'#!/bin/sh\ncase "$*" in *--clusters=far*) echo "{queue}";; esac\n')
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    assert queued_tasks(Path.cwd()) == {"simstudy-a.1": [("cell", "arm", 5, 9, 0)]}
