"""How much more memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroups v2 and v1


def free_memory() -> int:
    """The bytes that are free on the machine, and within the limit of a Slurm job or a container."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _limits())])


def _limits() -> Iterator[int]:
    """The memory limits of this process's Linux control group, and of the groups above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for each in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((_GROUPS / controller / each / _LIMIT_FILES[controller]).read_text())
