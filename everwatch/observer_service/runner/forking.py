"""A fork server: it has done the imports, and makes runners that share their memory."""

import gc
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from everwatch.observer_service.ipc.kernel import ENDS
from everwatch.observer_service.runtime.spawning import family

if sys.platform == "linux":
    import fcntl


def open_files() -> set[int]:
    """The descriptors that forks could not safely share. A log that is appended to is not one."""
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
                found.add(descriptor)
    return found


def obstacle(before: set[int]) -> str | None:
    """What the imports have made that each runner must make for itself."""
    if threading.active_count() > 1:
        return "start a thread"
    return "leave a connection or a file open" if open_files() - before else None


def serve(control: socket.socket, problem: str | None) -> dict[str, Any]:
    """Answer the supervisor. Returns only in a fork, with that runner's sockets."""
    control.send(json.dumps(problem).encode())
    gc.collect()
    gc.freeze()
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1024, len(ENDS))
        if not message:
            os._exit(0)
        order = json.loads(message)
        if "reap" in order:
            # Not before: until now its id, and so its group's, could be nobody else's.
            control.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(order["reap"], 0)[1]))
        elif family.fork() == 0:
            os.setsid()
            family.found(order["family"])
            with control:
                control.send(b"%d" % os.getpid())
            return dict(zip(ENDS, descriptors, strict=True))
        for descriptor in descriptors:
            os.close(descriptor)
