"""What a worker does with a task: compute its rows, a batch at a time, and write them or send them back."""

import pickle
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from simstudy.engine.execute.guard import Guard
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store import batches
from simstudy.engine.store.schema import Batch
from simstudy.engine.store.writer import Writer

BATCH_SECONDS = 0.25
_MOST_BYTES_RETURNED = 16_000_000


class Task(NamedTuple):
    """Pieces to do in order. After `seconds` the worker reports what it has done, and leaves the rest."""

    pieces: list[Piece]
    seconds: float

    def __reduce__(self) -> tuple[Any, ...]:
        """Settings are plain values, which pickle writes several times as fast as cloudpickle."""
        return _unpickled_task, (pickle.dumps([*map(tuple, self.pieces)]), self.seconds)


def _unpickled_task(pieces: bytes, seconds: float) -> Task:
    return Task([*map(Piece._make, pickle.loads(pieces))], seconds)


Progress = tuple[int, float, list[int]]
"""Of a piece: the replicate before which work stopped, the seconds taken, and each arm's failed rows."""


class Report(NamedTuple):
    """A worker's answer to a task.

    Attributes:
        progress: One entry for each piece that was begun.
        parts: Files that the worker has finished writing, for `Store.commit_part`.
        batches: The rows themselves, if the worker has no writer.
    """

    progress: list[Progress]
    parts: list[Any]
    batches: list[Batch]


class Worker:
    """Does tasks. Each worker process receives a copy once, and opens a writer of its own.

    Args:
        columns: Each result's type by name.
        open_writer: Makes the writer. It is None for workers that cannot reach the run's folder.
        crowding: How many worker processes share a core. Their copies count time as if each had its own.
    """

    def __init__(
        self,
        guard: Guard,
        columns: Mapping[str, str],
        open_writer: Callable[[], Writer] | None,
        crowding: float = 1.0,
    ) -> None:
        self.guard, self.columns, self.open_writer, self.crowding = guard, columns, open_writer, crowding
        self.writer = open_writer() if open_writer else None
        self._sharing, self._closed = 1.0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Worker, (self.guard, self.columns, self.open_writer), {"_sharing": self.crowding}

    def __call__(self, task: Task) -> Report:
        deadline, left = time.monotonic() + task.seconds * self._sharing, list(task.pieces)
        progress: list[Progress] = []
        unwritten: list[Batch] = []
        while left and not self._closed:
            seconds = min(BATCH_SECONDS, task.seconds) * self._sharing
            batch, timings = self.guard.simulate(self.columns, left, seconds)
            if self.writer:
                self.writer.add(batch)
            else:
                unwritten.append(batch)
            failures = iter(batches.failures(batch))
            for piece, (stop, elapsed) in zip(left, timings, strict=False):
                taken, failed = elapsed / self._sharing, [next(failures) for _ in piece.arms]
                if progress and progress[-1][0] < task.pieces[len(progress) - 1].stop:  # the same piece
                    _, taken_before, failed_before = progress.pop()
                    taken += taken_before
                    failed = [old + new for old, new in zip(failed_before, failed, strict=True)]
                progress.append((stop, taken, failed))
            left = [piece._replace(start=stop)] * (stop < piece.stop) + left[len(timings) :]
            if time.monotonic() > deadline or sum(b.table.nbytes for b in unwritten) > _MOST_BYTES_RETURNED:
                break
        return Report(progress, self.writer.take_parts() if self.writer else [], unwritten)

    def flush(self) -> list[Any]:
        """Write the rows still in memory, and return the files that have not been reported."""
        if self.writer is None:
            return []
        self.writer.flush()
        return self.writer.take_parts()

    def close(self) -> None:
        """Stop work in all threads. Rows still in memory are written to `parts/`, where they are safe."""
        self._closed = True
        self.guard.close()
        self.flush()
