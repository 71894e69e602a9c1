"""The workers of a Dask scheduler, through joblib. Rows come back to this process, which writes them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import partial
from itertools import islice
from multiprocessing import TimeoutError as TaskTimeout
from typing import Any

from distributed import Client
from joblib._dask import DaskDistributedBackend
from joblib.parallel import SequentialBackend
from threadpoolctl import threadpool_limits

from simstudy.engine.design.config import Config
from simstudy.engine.execution.executors import Results, parallel, results_of
from simstudy.errors import InputError


class _Lost(Exception):
    """Dask gave up on a task, as it does when the task has killed several workers."""


class _Backend(DaskDistributedBackend):
    """joblib's own runs the tasks here if there is one worker thread, and waits for ever on a lost task."""

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def get_nested_backend(self) -> tuple[Any, None]:
        return SequentialBackend(nesting_level=1), None

    def submit(self, func: Any, callback: Any = None) -> Future:
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(_Lost(done.exception())))
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, CancelledError):
            raise _Lost(out)
        return super().retrieve_result_callback(out)


class DaskPool:
    shares_memory = False

    def __init__(self, client: Any, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self.workers = self._threads()

    def _threads(self) -> int:
        return max(2, sum(self._client.nthreads().values()))

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Results:
        try:
            self.workers = self._threads()
            pool = parallel(self.workers, backend=_Backend(client=self._client), timeout=self._timeout)
            some = islice(tasks, 100 * self.workers)  # the next pass will count the workers again
            yield from results_of(pool, partial(_on_one_thread, function), some)
        except _Lost as error:
            raise InputError(f"Dask could not finish a task ({error}). The stored rows are safe.") from None
        except (TaskTimeout, TimeoutError):
            raise InputError(
                f"Dask returned nothing for {self._timeout:g} s. Check that it still has workers, "
                "or raise executor.timeout. The stored rows are safe."
            ) from None


def _on_one_thread(function: Callable[[Any], Any], task: Any) -> Any:
    threadpool_limits(1)  # not restored: the worker's other threads may be in the middle of a task
    return function(task)


@contextmanager
def connected(options: Config) -> Iterator[DaskPool]:
    address, patience = options["address"], options["connect_timeout"]
    try:
        client = Client(address, timeout=patience, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Dask scheduler at {address}: {error}") from None
    try:
        try:
            client.wait_for_workers(1, timeout=patience)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} had no workers for {patience:g} s") from None
        yield DaskPool(client, options["timeout"])
    finally:
        _close(client)


def _close(client: Client) -> None:
    """Dask would log a traceback for each result that is still on its way."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        client.close()
    finally:
        logging.disable(level)
