"""What this machine, or the container on it, has to offer."""

import math
import os
import resource
from pathlib import Path
from typing import NamedTuple

import psutil

from everwatch.common.settings import ServiceSettings

# What a default capacity allows for. Ours is a few KiB; the rest is for sockets and user code.
OBSERVERS_A_CORE = 5000
BYTES_AN_OBSERVER = 256 * 1024
SPARE_FILES = 200
# The supervisor's: the pipe, the side channel, the lifeline and the notice of its exit.
FILES_A_RUNNER = 4
_CACHES = ("inactive_file", "active_file", "slab_reclaimable")


def _cgroups() -> list[Path]:
    """Our control group and its ancestors, any of which may set a limit."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((line[3:] for line in lines if line.startswith("0::")), "/")
    return [Path(f"/sys/fs/cgroup{path}") for path in (Path(own), *Path(own).parents)]


def _limits(name: str) -> list[tuple[Path, list[str]]]:
    files = [group / name for group in _cgroups() if (group / name).exists()]
    return [
        (file.parent, words) for file in files if (words := file.read_text().split())[0] != "max"
    ]


class Container(NamedTuple):
    """A control group that limits our memory."""

    folder: Path
    limit: int

    def held(self) -> int:
        """The bytes in use, less the caches that the kernel would drop to make room."""
        words = (self.folder / "memory.stat").read_text().split()
        stat = dict(zip(words[::2], words[1::2], strict=True))
        caches = sum(int(stat[name]) for name in _CACHES)
        return int((self.folder / "memory.current").read_text()) - caches


class Resources:
    def __init__(self, settings: ServiceSettings) -> None:
        quotas = [math.ceil(int(quota) / int(period)) for _, (quota, period) in _limits("cpu.max")]
        self.cores = min([len(os.sched_getaffinity(0)), *quotas])
        self.containers = [
            Container(group, int(words[0])) for group, words in _limits("memory.max")
        ]
        memory = min([psutil.virtual_memory().total, *(each.limit for each in self.containers)])
        # Runners inherit it, and each observer may hold a socket.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        self.processes = settings.processes or self.cores
        self.capacity = settings.capacity or max(
            1,
            min(
                min(self.cores, self.processes) * OBSERVERS_A_CORE,
                memory // 2 // BYTES_AN_OBSERVER,
                self.processes * (files - SPARE_FILES),
            ),
        )
        self.runner_memory = settings.runner_memory or int(0.8 * memory / self.processes)
        floor = settings.min_free_memory
        self._min_free = memory // 20 if floor is None else floor
        self._memory, self._files = memory, files

    def runners_that_fit(self, size: int) -> int:
        files = (self._files - SPARE_FILES) // FILES_A_RUNNER - self.processes
        return max(1, min(self._memory // 2 // max(1, size), files))

    def short_of_memory(self) -> bool:
        free = [each.limit - each.held() for each in self.containers]
        return min([psutil.virtual_memory().available, *free]) < self._min_free
