"""The processors and memory that this process may use, within its affinity mask and its control groups."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files that hold a limit, by controller. Version 2 of cgroups has only the one without a name.
_QUOTA_AND_PERIOD = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_MEMORY = {"": ["memory.max"], "memory": ["memory.limit_in_bytes"]}


def _limits(files: Mapping[str, Sequence[str]]) -> Iterator[list[int]]:
    """The numbers in these files, for each of this process's control groups, and those above them, that sets any."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for controller in files.keys() & controllers.split(","):
                # A container may see its own group as the root.
                for folder in (_CGROUPS / controller / each for each in (own, *own.parents)):
                    with contextlib.suppress(OSError):
                        words = b" ".join((folder / name).read_bytes() for name in files[controller]).split()
                        if words[0].isdigit():
                            yield list(map(int, words))


def available_processors() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *(max(quota // period, 1) for quota, period in _limits(_QUOTA_AND_PERIOD))])


@cache
def most_bytes() -> float:
    """The system may promise more, and then kill the process that uses it."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min([physical, *(limit for (limit,) in _limits(_MEMORY))])
