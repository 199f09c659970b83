"""Finds the processes that an attempt or a runner has started, wherever they have gone since.

A mark is a number in a process's limit on file locks. Linux has not enforced that limit since
2.4, and hands it down through every fork and exec, so unlike a parent, a group or an environment
it survives daemonising. Its upper half names a family, that is one runner, and its lower half an
attempt, or with 0 none.

Run as a script, this file is a family's sweeper. It imports nothing of ours, to stay small.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

if sys.platform == "linux":
    import resource

_LOCKS = 10
_FAMILY = 2**32


def new_family() -> int:
    return (int.from_bytes(os.urandom(4)) % 2**30 + 1) * _FAMILY


def put(mark: int, pid: int = 0) -> int:
    """Mark a process, by default this one, and return the mark that it had."""
    before, most = resource.prlimit(pid, _LOCKS)
    # Where the hard limit is low, a process goes unmarked, which beats not starting.
    with suppress(ValueError):
        resource.prlimit(pid, _LOCKS, (mark, most))
    return before


def scan(family: int) -> dict[int, list[int]]:
    """The family's other live processes, by mark."""
    found: dict[int, list[int]] = {}
    seen = {str(os.getpid())}
    # Listed again, since one may have forked and exited before we looked at it.
    while names := set(filter(str.isdigit, os.listdir("/proc"))) - seen:  # noqa: PTH208
        seen |= names
        for pid in map(int, names):
            with suppress(OSError):
                mark = resource.prlimit(pid, _LOCKS)[0]
                if 0 <= mark - family < _FAMILY and not _is_zombie(pid):
                    found.setdefault(mark, []).append(pid)
    return found


def _is_zombie(pid: int) -> bool:
    with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
        fields = file.read().rpartition(b")")[2].split()
    # A process whose first thread has ended looks like one too.
    return fields[0] == b"Z" and fields[17] == b"1"


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def sweep(family: int) -> None:
    """Kill a whole family. One that is stuck in the kernel will at least never run again."""
    for _ in range(100):
        if not (found := scan(family)):
            return
        for pids in found.values():
            send(pids, signal.SIGKILL)
        time.sleep(0.005)


def _sweep_after(exit_notice: int, family: int) -> None:
    """Leave the runner's tree, so as to outlast whatever ends the runner and its supervisor."""
    put(0)
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        waiting = select.poll()
        waiting.register(exit_notice, select.POLLIN)
        waiting.poll()
        sweep(family)


if __name__ == "__main__":
    _sweep_after(*map(int, sys.argv[1:]))
