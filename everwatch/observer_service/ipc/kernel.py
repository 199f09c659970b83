"""Kernel guarantees that a process ends, even when its Python is stuck or stopped."""

import ctypes
import os
import signal
import socket
import sys
import time

# Elsewhere there is only `everwatch run` or a trial, and they need only `now`.
if sys.platform == "linux":
    import fcntl

    # A supervisor sends it to a runner that is late with its pulse.
    SAMPLE = signal.SIGRTMIN + 2

# The sockets that a runner is given, in the order in which a fork server receives them.
ENDS = ("pipe", "side", "lifeline")
_PIDFD_OPEN = 434


def now() -> float:
    """A monotonic clock that counts through a suspend, the same in every process here."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()


def exit_notice(pid: int) -> int:
    """A descriptor that becomes readable when the child exits, without reaping it."""
    # Not os.pidfd_open, which Pythons built against old kernel headers lack.
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot watch a process; that needs Linux 5.3")
    return descriptor


def disown(*descriptors: int) -> None:
    """Let go of what a fork has inherited. The numbers stay taken, as objects still use them."""
    null = os.open(os.devnull, os.O_RDONLY)
    for descriptor in descriptors:
        os.dup2(null, descriptor, inheritable=False)
    os.close(null)


class Lifeline:
    """Two sockets. Once tied, when either end closes, the kernel kills a whole process group.

    A parent-death signal reaches only one process. This also reaches the processes that it has
    started, and works both ways: give the far end to the group's leader, and its death kills the
    rest of the group too. Never write to either end.
    """

    def __init__(self) -> None:
        self.near, self.far = socket.socketpair()

    def tie(self, group: int) -> None:
        for end in (self.near, self.far):
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, fcntl.fcntl(end, fcntl.F_GETFL) | os.O_ASYNC)

    def cut(self) -> None:
        self.near.close()
        self.far.close()


class _SigEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signo", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("padding", ctypes.c_byte * 64),
    )


class Deadline:
    """A POSIX timer that sends SIGKILL to this process."""

    _ABSOLUTE = 1

    def __init__(self) -> None:
        self._rt = ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        event = ctypes.byref(_SigEvent(signo=signal.SIGKILL))
        self._check(self._rt.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._timer)))

    def set(self, when: float) -> None:
        """Die at `when` on the clock of `now`, unless it is set again before."""
        # All zeros would disarm the timer.
        seconds, fraction = divmod(max(when, 1.0), 1)
        spec = (ctypes.c_long * 4)(0, 0, int(seconds), int(fraction * 1e9))
        self._check(self._rt.timer_settime(self._timer, self._ABSOLUTE, spec, None))

    @staticmethod
    def _check(result: int) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), "cannot set the runner's deadline")
