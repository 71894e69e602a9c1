"""A pool of workers on this machine. joblib runs one thread for each, which supervises it."""

import gc
import logging
import math
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Self

import cloudpickle
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from simstudy.engine.design.design import Design
from simstudy.engine.execute.worker import Worker
from simstudy.engine.simulate.replicates import Timing, simulate
from simstudy.engine.spans import Batch, Span
from simstudy.errors import InputError, on_command_line

log = logging.getLogger("simstudy")
WORTH_WORKERS = 3.0
"""More workers are started if the work left is this many times as long as starting one."""
_LEAST_START_SECONDS, _MOST_START_SECONDS = 0.1, 1.0
_CHUNKS_EACH = 8  # `map` sends each worker about so many messages, since each costs this process time
_FILES_EACH, _OTHER_FILES = 5, 200
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
Answers = Generator[tuple[Any, Any], None, None]
"""Pairs of an item and its result, in any order."""


class Pool:
    """Up to `workers` workers for one design. They start when they are needed, and end with the context.

    Functions, arguments and results are pickled. A worker's copy of the design has no cells. A study that
    cannot be pickled is run in this process instead, on one core and unsupervised.

    >>> from simstudy.api.preparing import prepare
    >>> with Pool(prepare("quick", ["seed=7"], {})[0]) as pool:
    ...     pool.call(lambda design, n: design.seed + n, 1)
    8
    """

    shares_disk = True
    """Whether the workers of `map_unordered` can write to the run's folder."""

    def __init__(self, design: Design, workers: int = 1) -> None:
        self.design, self.workers = design, _room_for(workers)
        self._started: list[Worker] = []
        self._idle: list[Worker] = []
        self._lock = threading.Lock()
        self._seconds_alone, self._is_parallel, self._is_closed = 0.0, False, False
        self.has_shown_a_failure = False

    def __enter__(self) -> Self:
        self._limits = threadpool_limits(1)  # as in workers, since a threaded BLAS would round differently
        if self.design.study.built_in or not on_command_line.get():  # a frozen study's files stay open
            gc.freeze()  # spares each collection a scan of all that was imported
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.close()
        finally:
            if not on_command_line.get():  # a program that goes on must be able to free its own cycles
                gc.unfreeze()
            self._limits.restore_original_limits()

    def close(self) -> None:
        """Drop the work under way, and end the workers."""
        with self._lock:
            self._is_closed = True
        with ExitStack() as joining:
            for worker in self._started:
                worker.stop()
                joining.callback(worker.join)

    @property
    def supervised(self) -> bool:
        return self._pickled is not None

    @property
    def width(self) -> int:
        """How many items `map_unordered` can work on at once."""
        return self.workers if self.supervised else 1

    @cached_property
    def _pickled(self) -> bytes | None:
        return _pickled(self.design)

    @cached_property
    def _worker_factory(self) -> Callable[[], Worker]:
        """Makes a worker. It can be pickled without the study being loaded on the other side."""
        assert self._pickled
        unit = "block" if self.design.study.vectorised else "replicate"
        return partial(Worker, self._pickled, self.design.timeout, unit, set(), on_command_line.get())

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(design, *arguments)`, computed by a worker if the pool is `supervised`."""
        if not self.supervised:
            return function(self.design, *arguments)
        with self.borrowed(1) as (worker,):
            return worker.call(function, *arguments)

    def simulate(
        self, columns: Mapping[str, str], spans: Sequence[Span], seconds: float = math.inf
    ) -> tuple[Batch, list[Timing]]:
        """Compute the rows of the spans on a worker."""
        return self.call(simulate, columns, spans, seconds)

    @contextmanager
    def borrowed(self, count: int) -> Iterator[list[Any]]:
        """Lend `count` different workers, each with the method `call`. Those that are new start together.

        A pool that is not `supervised` has none, and stands in for them itself.
        """
        if not self.supervised:
            yield [self] * count
            return
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the pool is closed")
            while len(self._idle) < count:
                self._started.append(self._worker_factory())
                self._idle.insert(0, self._started[-1])
            lent = [self._idle.pop() for _ in range(count)]
        try:
            if count > 1:
                for worker in lent:
                    worker.start()
            yield lent
        finally:
            self._idle += reversed(lent[: self.workers])
            for worker in lent[self.workers :]:
                worker.stop()

    def map_unordered(
        self,
        function: Callable[[Design, Any], Any],
        items: Iterable[Any],
        seconds_left: Callable[[], float] | None = None,
    ) -> Answers:
        """Yield each item with `function(design, item)`.

        One worker does them until the work proves long enough to repay starting the others. `seconds_left`
        estimates what remains on one core. By default that is taken to be as long as the work so far.
        """
        items = iter(items)
        if not self._is_parallel:
            for item in items:
                began = time.monotonic()
                result = self.call(function, item)
                self._seconds_alone += time.monotonic() - began
                yield item, result
                if self._repays_workers(seconds_left() if seconds_left else self._seconds_alone):
                    self._is_parallel = True
                    break
        if self._is_parallel:
            yield from self._in_parallel(function, items)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Yield `function(item)` for each item in order. Work that proves short is done in this process."""
        began, done = time.monotonic(), 0
        while done < len(items) and not (self._is_parallel and len(items) - done > 1):
            yield function(items[done])
            done += 1
            seconds_left = (time.monotonic() - began) * (len(items) / done - 1)
            self._is_parallel = self._is_parallel or self._repays_workers(seconds_left)
        if done == len(items):
            return
        size = max(1, min((len(items) - done) // (_CHUNKS_EACH * self.workers), _CHUNKS_EACH))
        chunks = [(start, items[start : start + size]) for start in range(done, len(items), size)]
        early: dict[int, list[Any]] = {}  # the results of chunks whose turn has not come
        with closing(self._in_parallel(partial(_map_chunk, function), chunks)) as answers:
            for (start, _), results in answers:
                early[start] = results
                while done in early:
                    yield from early.pop(done)
                    done += size

    def _repays_workers(self, seconds_left: float) -> bool:
        start = max([_LEAST_START_SECONDS, *(worker.start_seconds for worker in self._started)])
        is_long = seconds_left > WORTH_WORKERS * min(start, _MOST_START_SECONDS)
        return self.workers > 1 and is_long and self.supervised

    def _in_parallel(self, function: Callable[[Design, Any], Any], items: Iterable[Any]) -> Answers:
        """Yield each item with its result, from all the workers.

        joblib would poll for results, which is costly in a long run, so this waits until it has one.
        """
        changed, counts = threading.Condition(), {"taken": 0, "answered": 0, "yielded": 0}

        def answer(item: Any) -> tuple[Any, Any]:
            try:
                return item, self.call(function, item)
            finally:
                with changed:
                    counts["answered"] += 1
                    changed.notify()

        def jobs() -> Iterator[Any]:
            for item in items:
                counts["taken"] += 1
                yield delayed(answer)(item)

        options = {"return_as": "generator_unordered", "batch_size": 1, "pre_dispatch": "n_jobs"}
        answers = Parallel(self.workers, backend="threading", **options)(jobs())
        try:
            while True:
                with changed:
                    while counts["taken"] > counts["answered"] == counts["yielded"]:
                        changed.wait(1)  # on Windows, Ctrl-C cannot end a wait
                if (found := next(answers, None)) is None:
                    return
                counts["yielded"] += 1
                yield found
        finally:
            with warnings.catch_warnings(action="ignore"):  # of jobs that are dropped
                answers.close()


def progress_bar(shown: bool, total: float = 1) -> tqdm:
    shown = shown and sys.stderr is not None
    bar = tqdm(total=total, bar_format=_BAR, disable=not shown, delay=0.5, smoothing=0, miniters=0)
    if shown and not bar.fp.isatty():
        bar.delay = bar.mininterval = bar.maxinterval = 10  # a log file wants few lines
    return bar


def require(package: str, executor: str) -> None:
    if find_spec(package) is None:
        raise InputError(
            f"executor={executor} needs {package}. In simstudy's folder: pip install '.[{executor}]'"
        )


def _map_chunk(function: Callable[[Any], Any], _: Design, chunk: tuple[int, Sequence[Any]]) -> list[Any]:
    return [function(item) for item in chunk[1]]


def _pickled(design: Design) -> bytes | None:
    """The design as workers get it, without its many cells. None if its study cannot be pickled."""
    try:
        return cloudpickle.dumps(replace(design, cells={}, config={}, own_replicates={}, grids=()))
    except (InputError, TypeError, pickle.PicklingError) as error:
        if design.timeout:
            raise InputError(f"`timeout` needs a worker process, but {error}") from None
        log.warning(f"Running in this process, on one core and with no guard against crashes, since {error}")
        return None


def _room_for(workers: int) -> int:
    """How many of the workers there can be, once the limit on open files is raised for their sockets."""
    if sys.platform == "win32":
        return workers
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_EACH * workers + _OTHER_FILES
    if 0 <= soft < wanted:
        soft = min(wanted, hard) if hard >= 0 else wanted
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, (soft - _OTHER_FILES) // _FILES_EACH)
    return workers
