"""The workers of a Dask scheduler. Rows come back to this process, which writes them."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker
from threadpoolctl import threadpool_limits

from simstudy.engine.design.config import Config
from simstudy.engine.execute.child import reply_to, unpacked
from simstudy.engine.execute.executors import Answers, Function
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.errors import InputError

_received: dict[str, Any] = {}
"""On a worker: the functions that it has unpickled, by name."""


class DaskPool:
    """A `Pool` of a scheduler's workers. Summaries, which read the run's folder, use the `local` pool."""

    shares_disk, crowding = False, 1.0

    def __init__(self, client: Client, timeout: float, local: LocalPool) -> None:
        self._client, self._timeout, self._local = client, timeout, local
        self._sent: dict[Function, tuple[str, Future]] = {}
        self.workers = 1

    def unordered(self, function: Function, items: Iterable[Any], ahead: Callable[[], float]) -> Answers:
        """Keep two items on their way to each thread. Threads are counted anew, since workers come and go."""
        items, finished = iter(items), SimpleQueue[Future]()
        busy: dict[Future, Any] = {}
        try:
            if function not in self._sent:  # as a task, which Dask can run again if its worker dies
                name = f"simstudy-{uuid.uuid4().hex}"
                self._sent[function] = (
                    name,
                    self._client.submit(bytes, cloudpickle.dumps(function), pure=False),
                )
            name, pickled = self._sent[function]
            while True:
                self.workers = max(1, sum(self._client.nthreads().values()))
                for item in islice(items, max(0, 2 * self.workers - len(busy))):
                    future = self._client.submit(_call, name, pickled, cloudpickle.dumps(item), pure=False)
                    future.add_done_callback(finished.put)
                    busy[future] = item
                if not busy:
                    return
                ready = [finished.get(timeout=self._timeout)]
                ready += [finished.get() for _ in range(finished.qsize())]
                for future, reply in zip(ready, self._client.gather(ready), strict=True):
                    yield busy.pop(future), unpacked(reply)
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise InputError(f"Dask could not finish a task ({error}). The stored rows are safe.") from None
        except Empty:
            raise InputError(
                f"Dask returned nothing for {self._timeout:g} s. Check that it still has workers, "
                "or raise executor.timeout. The stored rows are safe."
            ) from None

    def map(self, function: Function, items: Sequence[Any], *, threads: bool | None = None) -> Iterator[Any]:
        return self._local.map(function, items, threads=threads)

    def flush(self, function: Any) -> list[Any]:
        return []

    def close(self) -> None:
        names, self._sent = [name for name, _ in self._sent.values()], {}
        if names and self._client.status == "running":
            with suppress(OSError, CancelledError):  # the scheduler may have gone
                self._client.run(_forget, names, on_error="ignore", callback_timeout=5)


def _call(name: str, pickled: bytes, item: bytes) -> bytes:
    def answer() -> Any:
        if name not in _received:
            _received.setdefault(name, pickle.loads(pickled))
            threadpool_limits(1)  # not restored: the worker's other threads may be in the middle of a task
        return _received[name](pickle.loads(item))

    return reply_to(answer)


def _forget(names: list[str]) -> None:
    """Close a worker's functions, and make any task that is still on its way do nothing."""
    for name in names:
        if name in _received:
            _received[name].close()
        _received[name] = lambda item: None


@contextmanager
def connected(options: Config, local: LocalPool) -> Iterator[DaskPool]:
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
        with closing(DaskPool(client, options["timeout"], local)) as pool:
            yield pool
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
