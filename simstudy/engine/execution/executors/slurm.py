"""Job arrays on Slurm, through submitit. `RUN/slurm/` has their logs, and a note of what each task is to do.

Slurm is asked only which tasks are in its queue. What they have done is read from the store.
"""

import json
import os
import shutil
import signal
import subprocess
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy import atomic
from simstudy.engine.design.config import Config
from simstudy.engine.design.study import key
from simstudy.engine.execution.executors import require
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.store.schema import Span
from simstudy.errors import InputError

_SITE_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS")
Task = Callable[[str], object]
"""Does a share of the work, given the name under which to write its checkpoints."""


@dataclass(frozen=True)
class Slurm:
    folder: Path
    options: Config

    def queued(self) -> dict[str, list[Span]]:
        """The work of each of this run's tasks that is waiting or running, by the task's name."""
        notes = {path.stem: path for path in self.folder.glob("simstudy-*.json")}
        live: dict[str, list[int]] = {}
        for line in _squeue() if notes else ():
            array, _, index = line.rpartition(" ")
            if array in notes:
                live.setdefault(array, []).append(int(index) if index.isdigit() else 0)
        shares = {array: _shares(notes[array]) for array in live}
        return {
            f"{array}.{i}": [
                Span((cell_id, arm_id), start, stop)
                for cell_id, arm_ids, start, stop in shares[array][i]
                for arm_id in arm_ids
            ]
            for array, indexes in live.items()
            for i in indexes
        }

    def submit(self, shares: Sequence[list[Piece]], task_for: Callable[[list[Piece]], Task]) -> list[str]:
        """Submit a task for each share, in as few arrays as Slurm allows, and return their job numbers."""
        self.folder.mkdir(exist_ok=True)
        size = self.options["array_size"]
        return [self._array(shares[i : i + size], task_for) for i in range(0, len(shares), size)]

    def _array(self, shares: Sequence[list[Piece]], task_for: Callable[[list[Piece]], Task]) -> str:
        import submitit
        from submitit.core.utils import FailedJobError

        name, options = f"simstudy-{uuid.uuid4().hex[:12]}", self.options
        work = [[[key(p.cell), [*map(key, p.arms)], p.start, p.stop] for p in share] for share in shares]
        atomic.replace(self.folder / f"{name}.json", json.dumps(work).encode())  # first: we may be killed
        executor = submitit.SlurmExecutor(self.folder)
        executor.update_parameters(
            job_name=name,
            **{option: options[option] for option in ("partition", "account", "time", "setup")},
            mem=options["memory"],
            cpus_per_task=options["cores"],
            array_parallelism=len(shares),
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters=options["sbatch"],
        )
        names = [f"{name}.{i}" for i in range(len(shares))]
        site = {name: value for name, value in os.environ.items() if name.startswith(_SITE_SETTINGS)}
        try:
            with submitit.helpers.clean_env():  # if we are in a job, its settings must not reach the tasks
                os.environ.update(site)
                jobs = executor.map_array(_perform, [task_for(share) for share in shares], names)
        except FailedJobError as error:
            raise InputError(f"Slurm refused the job. {str(error).strip()}") from None
        return jobs[0].job_id.partition("_")[0]


def _shares(note: Path) -> Any:
    try:
        return json.loads(note.read_bytes())
    except ValueError:
        raise InputError(
            f"{note} is damaged, so the work of the queued job {note.stem} is not known. "
            "Run the same command again when that job has ended, or after scancel."
        ) from None


def require_slurm() -> None:
    require("submitit", "slurm")
    for command in ("sbatch", "squeue", "srun"):
        if shutil.which(command) is None:
            raise InputError(f"executor=slurm needs Slurm, but this machine has no `{command}` command")


def _squeue() -> list[str]:
    """The job name and array index of each queued task. The user's `SQUEUE_*` settings could hide some."""
    command = ["squeue", "--noheader", "--array", "--all", f"--user={os.getuid()}", "--format=%j %K"]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace", env=plain)
    if answer.returncode:
        raise QueueUnknown(f"squeue cannot say which tasks are queued: {answer.stderr.strip()}")
    return answer.stdout.splitlines()


class QueueUnknown(InputError):
    """Slurm's controller did not answer."""


def _perform(task: Task, name: str) -> Any:
    """submitit would ignore SIGTERM, and end the task 90 s early. We work to the end, and save on SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    return task(name)
