"""This machine's cores. Work starts in this process, and moves to others if it will repay starting them."""

import gc
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any

from joblib import Parallel, cpu_count, delayed

from simstudy.engine.execute import interrupts
from simstudy.engine.execute.executors import Answers, Function, WorkersLost
from simstudy.engine.execute.executors.launch import start_seconds
from simstudy.engine.execute.executors.processes import Processes
from simstudy.engine.execute.guard import DEATHS_ALLOWED
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
WORTH_PROCESSES = 3.0
"""The work that repays starting processes, over the time to start them. Four times this for threads' work."""
TRIAL_SECONDS, TRIAL_ITEMS = 0.2, 3
"""How long to work here, or on how many items, before trusting an estimate of what lies ahead."""
_MOST_THREADS = 8  # more would only wait for the GIL
_CHUNKS_EACH = 16  # `map` sends a worker process about so many messages, since each costs the parent time


class LocalPool:
    """A `Pool` of `workers` cores. `threads` says that the functions release the GIL.

    >>> with LocalPool(2) as pool:
    ...     list(pool.map(abs, [-1, 2, -3]))
    [1, 2, 3]
    """

    shares_disk = True

    def __init__(self, workers: int, *, threads: bool = False) -> None:
        self.workers, self.threads, self.crowding = workers, threads, max(1.0, workers / cpu_count())
        self._threads = min(workers, cpu_count(), _MOST_THREADS)
        self._processes: Processes | None = None
        self._spent, self._answered, self._deaths = 0.0, 0, 0

    def __enter__(self) -> "LocalPool":
        gc.freeze()  # spares each collection a scan of all that was imported
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.close()
        finally:
            gc.unfreeze()

    def close(self) -> None:
        processes, self._processes = self._processes, None
        if processes:
            processes.close()

    def unordered(self, function: Function, items: Iterable[Any], ahead: Callable[[], float]) -> Answers:
        return self._answers(function, iter(items), ahead, self.threads)

    def map(self, function: Function, items: Sequence[Any], *, threads: bool | None = None) -> Iterator[Any]:
        threads = self.threads if threads is None else threads
        size = max(1, len(items) // (_CHUNKS_EACH * self.workers)) if self._processes else 1
        chunks = [(i, items[start : start + size]) for i, start in enumerate(range(0, len(items), size))]
        early: dict[int, list[Any]] = {}  # the results of chunks whose turn has not come
        began, turn, of_chunk = time.monotonic(), 0, _OfChunk(function)

        def ahead() -> float:
            answered, cores = turn + len(early), self._threads if threads else 1
            return cores * (time.monotonic() - began) * (len(chunks) / answered - 1) if answered else 0.0

        while turn < len(chunks):
            left = [chunk for chunk in chunks[turn:] if chunk[0] not in early]
            with (
                suppress(WorkersLost),
                closing(self._answers(of_chunk, iter(left), ahead, threads)) as answers,
            ):
                for (i, _), results in answers:
                    early[i] = results
                    while turn in early:
                        turn += 1
                        yield from early.pop(turn - 1)

    def flush(self, function: Any) -> list[Any]:
        try:
            return [*(self._processes.flush(function) if self._processes else []), function.flush()]
        except WorkersLost:
            self._note_death()
            raise

    def _answers(
        self, function: Function, items: Iterator[Any], ahead: Callable[[], float], threads: bool
    ) -> Answers:
        if self._processes is None:
            worth = WORTH_PROCESSES * start_seconds(self.workers) * (4 if threads else 1)
            if threads and ahead() > worth:  # try it on one thread, so that few tasks hold up the processes
                yield from self._here(function, items, lambda: True, 1)
            yield from self._here(function, items, lambda: ahead() > worth, self._threads if threads else 1)
        if (first := next(items, self)) is self:
            return
        try:
            self._processes = self._processes or Processes(self.workers)
            yield from self._processes.unordered(function, chain([first], items))
        except WorkersLost:
            self._note_death()
            raise

    def _here(
        self, function: Function, items: Iterator[Any], is_long: Callable[[], bool], threads: int
    ) -> Answers:
        """Answer items in this process until they run out, or the job proves long."""
        began, before = time.monotonic(), self._spent

        def taken() -> Iterator[Any]:
            while True:
                tried = self._spent > TRIAL_SECONDS or self._answered >= TRIAL_ITEMS
                if (self.workers > 1 and tried and is_long()) or (item := next(items, self)) is self:
                    return
                yield item

        parallel = Parallel(
            threads, backend="threading", return_as="generator_unordered", batch_size=1, pre_dispatch="n_jobs"
        )
        answers = parallel(delayed(lambda item: (item, function(item)))(item) for item in taken())
        try:
            for answer in answers:
                self._spent, self._answered = before + time.monotonic() - began, self._answered + 1
                yield answer
        finally:
            with warnings.catch_warnings(action="ignore"):  # of tasks that are dropped
                answers.close()

    def _note_death(self) -> None:
        self.close()
        interrupts.check()
        self._deaths += 1
        if self._deaths > DEATHS_ALLOWED:
            raise InputError(
                f"a worker process died {self._deaths} times. If memory ran out, fewer `workers` or a larger "
                "machine will help. The stored rows are safe."
            ) from None
        log.warning("A worker process died. Its work will be done again.")


class _OfChunk:
    """Applies a function to each item of a chunk, which is a number and a list of items."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, chunk: tuple[int, Sequence[Any]]) -> list[Any]:
        return [*map(self.function, chunk[1])]

    def close(self) -> None:
        getattr(self.function, "close", lambda: None)()
