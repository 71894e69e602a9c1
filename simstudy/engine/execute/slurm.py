"""Job arrays on Slurm, through submitit.

For each array, `RUN/slurm/` holds its logs, `NAME.json` with the work of each task, and `NAME.job` with its
clusters and job number. Slurm is asked only which tasks are queued. What they did is read from the store.
"""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from simstudy import atomic
from simstudy.engine.design.config import Config
from simstudy.engine.design.executors import defaults_of
from simstudy.engine.design.study import key
from simstudy.engine.execute.pool import require
from simstudy.engine.spans import Span
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import Index
from simstudy.errors import InputError

_MEMORY = {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"}
_VARIABLES = {"time": {"SBATCH_TIMELIMIT"}, "mem": _MEMORY, "mem_per_cpu": _MEMORY, "mem_per_gpu": _MEMORY}
"""The variables that would override an option of sbatch, where that is not just `SBATCH_<OPTION>`."""
_QUOTA = re.compile(r"(?i)limit|quota|policy|temporarily")
Job = Callable[[str], object]
"""Does a share of the work, given the name under which to write its journals."""
Queued = dict[str, list[tuple[str, str, int, int, int]]]
"""By each queued task's name, its spans as `Footer.of` takes them."""


class QueueUnknown(InputError):
    """Slurm's controller did not answer."""


def queued_tasks(run: Path) -> Queued:
    """The work of each of this run's tasks that is waiting or running, by the task's name."""
    folder = run / "slurm"
    if shutil.which("squeue") is None:
        return {}
    jobs: dict[str, Config] = {
        path.stem: _read(job) if (job := path.with_suffix(".job")).exists() else {}
        for path in folder.glob("simstudy-*.json")
    }
    live: dict[str, list[int]] = {}
    for clusters in {job.get("clusters") for job in jobs.values()}:
        by_number = {job.get("number"): name for name, job in jobs.items() if job.get("clusters") == clusters}
        for number, index, job_name in _squeue(clusters):
            if name := job_name if job_name in jobs else by_number.get(number):
                live.setdefault(name, []).append(index)
    shares = {name: _read(folder / f"{name}.json") for name in live}
    return {
        f"{name}.{i}": [
            (cell_id, arm_id, start, stop, 0)
            for cell_id, arm_ids, start, stop in shares[name][i]
            for arm_id in arm_ids
        ]
        for name, indexes in live.items()
        for i in indexes
        if i < len(shares[name])
    }


@contextmanager
def submitting(run: Path) -> Iterator[None]:
    """Wait for any other command that is submitting, so that its tasks are in the queue when we look."""
    from filelock import FileLock

    (folder := run / "slurm").mkdir(exist_ok=True)
    with ExitStack() as stack:
        with suppress(NotImplementedError):  # without locks, work may be done twice, but is stored once
            stack.enter_context(FileLock(folder / ".submitting.lock"))
        yield


def submit(
    run: Path, shares: Sequence[list[Span]], job_for: Callable[[list[Span]], Job], options: Config
) -> list[str]:
    """Submit a task for each share, in as few arrays as Slurm allows, and return their job numbers."""
    size, numbers = options["array_size"], list[str]()
    starts = range(0, len(shares), size)
    # Slurm throttles each array by itself. Each gets one running task, and a fair part of the others.
    others = min(options["at_once"] or len(shares), len(shares)) - len(starts)
    for start in starts:
        array = shares[start : start + size]
        at_once = 1 + others * (len(array) - 1) // max(len(shares) - len(starts), 1)
        try:
            numbers.append(_submit_array(run / "slurm", array, job_for, options | {"at_once": at_once}))
        except RuntimeError as error:
            raise InputError(_refusal(str(error).strip(), start, len(shares), len(array))) from None
    return numbers


def _submit_array(
    folder: Path, shares: Sequence[list[Span]], job_for: Callable[[list[Span]], Job], options: Config
) -> str:
    """Submit one array, and return its job number. Raises `RuntimeError` if Slurm refuses it."""
    import submitit

    name, (flags, variables) = f"simstudy-{uuid.uuid4().hex[:12]}", sbatch_settings(options)
    clusters = variables.get("SBATCH_CLUSTERS") or flags.get("clusters") or flags.get("cluster")
    job = {"clusters": clusters or variables.get("SLURM_CLUSTERS")}
    work = [[[key(p.cell), [*map(key, p.arms)], p.start, p.stop] for p in share] for share in shares]
    _write(folder / f"{name}.job", job)  # before submitting, since this process may be killed
    _write(folder / f"{name}.json", work)
    executor = submitit.SlurmExecutor(_without_patterns(folder))
    executor.update_parameters(
        job_name=name,
        setup=options["setup"],
        array_parallelism=options["at_once"],
        stderr_to_stdout=True,
        wckey=None,
        signal_delay_s=0,  # or Slurm's early warning could kill a task with a short limit as it starts
        srun_args=[f"--cpus-per-task={flags['cpus_per_task']}"],  # Slurm 22.05 does not hand it on
        additional_parameters=flags,
    )
    names = [f"{name}.{i}" for i in range(len(shares))]
    with submitit.helpers.clean_env():  # if we are in a job, its settings must not reach the tasks
        os.environ.update(variables)
        jobs = executor.map_array(_perform, [job_for(share) for share in shares], names)
    number = jobs[0].job_id.partition("_")[0]
    _write(folder / f"{name}.job", job | {"number": number})
    return number


def _write(note: Path, content: Any) -> None:
    atomic.replace(note, json.dumps(content).encode())


def queued_index(queued: Queued, beside: Index | None = None) -> Index:
    """The rows that queued tasks will compute, and those of another index."""
    return (Index() if beside is None else beside).plus(
        [(None, Footer.of([span for spans in queued.values() for span in spans]))]
    )


def _refusal(reason: str, admitted: int, wanted: int, size: int) -> str:
    """Say what Slurm did with an array of `size` tasks, and which option may help."""
    if admitted:
        return (
            f"Slurm admitted only {admitted:,} of {wanted:,} tasks. Those go on, as `simstudy status` shows. "
            f"Run the same command again when they have ended, to submit the rest. Slurm said: {reason}"
        )
    advice = ""
    if "array specification" in reason:
        advice = (
            f"\nAn array of {size:,} tasks is more than this cluster allows. "
            "Set executor.array_size to at most MaxArraySize, which `scontrol show config` gives."
        )
    elif _QUOTA.search(reason) and size > 1:
        advice = f"\nIf you may not queue {size:,} tasks at once, lower executor.tasks."
    return f"Slurm refused the job. {reason}{advice}"


def sbatch_settings(options: Config) -> tuple[Config, dict[str, str]]:
    """The options for sbatch, and the user's variables to keep while submitting.

    sbatch lets a variable override the script, so one is kept only if the design leaves its option alone.
    """
    own = {"partition": "partition", "account": "account", "time": "time", "mem": "memory"}
    defaults = defaults_of("slurm")
    chosen = {flag for flag, option in own.items() if options[option] != defaults[option]} | {
        *options["sbatch"]
    }
    dropped = {"SBATCH_ARRAY_INX", "SBATCH_WAIT"}.union(
        *(_VARIABLES.get(flag, {f"SBATCH_{flag.upper()}"}) for flag in chosen)
    )
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS")) and name not in dropped
    }
    flags = {flag: options[option] for flag, option in own.items() if options[option] is not None}
    if _MEMORY & variables.keys() or chosen & {"mem_per_cpu", "mem_per_gpu"}:  # each excludes --mem
        flags.pop("mem", None)
    return {**flags, "cpus_per_task": options["cores"], **options["sbatch"]}, variables


def _without_patterns(folder: Path) -> Path:
    """The folder, or a link to it if its path holds a `%`, which sbatch and submitit would expand."""
    above = Path(*takewhile(lambda part: "%" not in part, folder.parts))
    if above == folder:
        return folder
    link = above / f".simstudy-slurm-{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if not link.is_symlink():
        link.symlink_to(folder)
    return link


def _read(note: Path) -> Any:
    try:
        return json.loads(note.read_bytes())
    except ValueError:
        raise InputError(
            f"{note} is damaged, so the work of the job {note.stem} is not known. "
            "Delete it when that job has ended, or after scancel, and run the same command again."
        ) from None


def require_slurm() -> None:
    require("submitit", "slurm")
    for command in ("sbatch", "squeue", "srun"):
        if shutil.which(command) is None:
            raise InputError(f"executor=slurm needs Slurm, but this machine has no `{command}` command")


def _squeue(clusters: str | None) -> Iterator[tuple[str, int, str]]:
    """Yield the job number, array index and job name of each of the user's queued tasks from submitit."""
    command = ["squeue", "--noheader", "--array", "--all", f"--user={os.getuid()}", "--format=%F|%K|%j|%o"]
    command += [f"--clusters={clusters}"] if clusters else []
    plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}  # filters
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace", env=plain)
    if answer.returncode:
        raise QueueUnknown(f"squeue cannot say which tasks are queued: {answer.stderr.strip()}")
    for line in answer.stdout.splitlines():
        if "submission" in line:  # in the script's name: Slurm may give an old number to another job
            number, index, name, _ = line.split("|", 3)
            yield number, int(index) if index.isdigit() else 0, name


def _perform(job: Job, name: str) -> Any:
    """Undo submitit's handlers, which would ignore SIGTERM, and end the task on Slurm's warning signal."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    return job(name)
