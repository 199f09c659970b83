"""The parts of a runner that must work while an observer holds its loop."""

import signal
import socket
import threading
import traceback
from contextlib import suppress
from types import FrameType

import msgspec

from everwatch.common.util.masking import storable
from everwatch.observer_service.ipc.kernel import SAMPLE, Deadline
from everwatch.observer_service.ipc.wire import STACK_LENGTH, deadline_format
from everwatch.observer_service.runtime.copy import current


def obey_deadlines(side: socket.socket) -> None:
    """Die at each deadline that the supervisor sends, unless a later one comes first."""
    timer = Deadline()

    def follow() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [SAMPLE])
        while latest := side.recv(deadline_format.size):
            with suppress(BlockingIOError):
                while newer := side.recv(deadline_format.size, socket.MSG_DONTWAIT):
                    latest = newer
            timer.set(*deadline_format.unpack(latest))

    threading.Thread(target=follow, name="everwatch deadline", daemon=True).start()


def answer_samples(side: socket.socket) -> None:
    """Say whose code is running. A signal handler runs inside that code, and so in its context."""

    def sample(_: int, frame: FrameType | None) -> None:
        copy = current.get()
        stack = storable("".join(traceback.format_stack(frame, limit=30)), STACK_LENGTH)
        with suppress(OSError):
            side.send(msgspec.msgpack.encode((copy and copy.id, stack)), socket.MSG_DONTWAIT)

    signal.signal(SAMPLE, sample)
