"""A pool on a Dask scheduler. Each of its threads supervises a worker, whose rows come to the command."""

import logging
import pickle
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker

from simstudy.engine.design.config import Config
from simstudy.engine.design.design import Design
from simstudy.engine.execute.pool import Answers, Pool
from simstudy.engine.execute.serving import reply_to, unpacked
from simstudy.engine.execute.worker import Worker
from simstudy.errors import InputError

# In each of Dask's processes: the workers of each pool, by their threads, and the pools that have closed.
_workers: dict[str, dict[int, Worker]] = defaultdict(dict)
_closed: set[str] = set()
_lock = threading.Lock()


class DaskPool(Pool):
    """A pool whose `map_unordered` runs on the scheduler. Trials and summaries run on this machine."""

    shares_disk = False

    def __init__(self, design: Design, workers: int, options: Config) -> None:
        super().__init__(design, workers)
        self._options, self._name, self._threads = options, f"simstudy-{uuid.uuid4().hex}", 1
        self._client: Client | None = None

    @property
    def width(self) -> int:
        return self._threads

    def map_unordered(
        self,
        function: Callable[[Design, Any], Any],
        items: Iterable[Any],
        seconds_left: Callable[[], float] | None = None,
    ) -> Answers:
        """Keep two items on their way to each thread. Threads are counted anew, since workers come and go."""
        client, patience = self._connected(), self._options["timeout"]
        items, finished = iter(items), SimpleQueue[Future]()
        busy: dict[Future, Any] = {}
        try:
            while True:
                self._threads = max(1, sum(client.nthreads().values()))
                for item in islice(items, max(0, 2 * self._threads - len(busy))):
                    request = cloudpickle.dumps((function, item))
                    future = client.submit(_supervise, self._name, self._sent_factory, request, pure=False)
                    future.add_done_callback(finished.put)
                    busy[future] = item
                if not busy:
                    return
                ready = [finished.get(timeout=patience)]
                ready += [finished.get() for _ in range(finished.qsize())]
                for future, reply in zip(ready, client.gather(ready), strict=True):
                    yield busy.pop(future), unpacked(unpacked(reply))
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise InputError(f"Dask could not finish a task ({error}). The stored rows are safe.") from None
        except Empty:
            raise InputError(
                f"Dask returned nothing for {patience:g} s. Check that it still has workers, "
                "or raise executor.timeout. The stored rows are safe."
            ) from None

    def close(self) -> None:
        client, self._client = self._client, None
        try:
            if client and client.status == "running":
                with suppress(OSError, CancelledError):  # the scheduler may have gone
                    client.run(_stop_workers, self._name, on_error="ignore", callback_timeout=5)
        finally:
            if client:
                _close(client)
            super().close()

    @cached_property
    def _sent_factory(self) -> Future:
        """The study goes to the scheduler once, as a task, which Dask can run again if its holder dies."""
        return self._connected().submit(bytes, pickle.dumps(self._worker_factory), pure=False)

    def _connected(self) -> Client:
        if self._client:
            return self._client
        if not self.supervised:
            raise InputError("executor=dask needs a study that can be pickled")
        address, patience = self._options["address"], self._options["connect_timeout"]
        try:
            self._client = Client(address, timeout=patience, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"there is no Dask scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, timeout=patience)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} had no workers for {patience:g} s") from None
        return self._client


def _supervise(pool: str, factory: bytes, request: bytes) -> bytes:
    """In a thread of Dask's: pass a request to the thread's worker. Only the worker unpickles it."""
    with _lock:
        if pool in _closed:
            return b""
        if threading.get_ident() not in _workers[pool]:
            _workers[pool][threading.get_ident()] = pickle.loads(factory)()
        worker = _workers[pool][threading.get_ident()]
    return reply_to(lambda: worker.call(_answer, request))


def _answer(design: Design, request: bytes) -> bytes:
    function, item = pickle.loads(request)
    return reply_to(lambda: function(design, item))


def _stop_workers(pool: str) -> None:
    with _lock:
        _closed.add(pool)
        workers = _workers.pop(pool, {}).values()
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join()


def _close(client: Client) -> None:
    """Dask would log a traceback for each result that is still on its way."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        client.close()
    finally:
        logging.disable(level)
