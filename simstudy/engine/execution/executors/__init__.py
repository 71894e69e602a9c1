"""Where tasks run. Each module serves one name in `conf/executor/`."""

import warnings
from collections.abc import Callable, Generator, Iterable
from importlib.util import find_spec
from typing import Any, Protocol

from joblib import Parallel, delayed

from simstudy.errors import InputError

Results = Generator[Any, None, None]


class Pool(Protocol):
    """Runs a function on tasks. `shares_memory` says that it does so inside this process."""

    workers: int
    shares_memory: bool

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any], seconds: float) -> Results:
        """Yield results in any order. `seconds` estimates all the work that is left, on one core.

        Some may be left out: the caller comes back with what is missing.
        """
        ...


def parallel(workers: int, **options: Any) -> Parallel:
    return Parallel(workers, return_as="generator_unordered", batch_size=1, **options)


def results_of(pool: Parallel, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Results:
    """Yield the results as they come. Closing the generator drops the tasks that are under way."""
    results = pool(delayed(function)(task) for task in tasks)
    try:
        for result in results:  # noqa: UP028 (`yield from` would close them before the warning is off)
            yield result
    except GeneratorExit:
        with warnings.catch_warnings(action="ignore"):
            results.close()


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"executor={extra} needs {package}. In simstudy's folder: pip install '.[{extra}]'")
