"""Keeps the signals that end a process out of the hands of libraries that think it is theirs.

Bot and server frameworks take SIGINT and SIGTERM as they start, and reset them as they stop. Here
that would leave Ctrl-C without effect, or run one observer's `sys.exit` in its neighbour's task.
Their calls succeed and do nothing: an observer learns of its end by being cancelled.
"""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

if sys.platform == "linux":
    from uvloop import Loop as _Loop
elif sys.platform == "win32":
    from asyncio import ProactorEventLoop as _Loop
else:
    from asyncio import SelectorEventLoop as _Loop

ENDING: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}

_install = signal.signal
# The process in which they are reserved. A forked child's signals are its own.
_reserved_in: int | None = None


def reserve() -> None:
    """Call it before any user code is imported."""
    global _reserved_in
    _reserved_in, signal.signal = os.getpid(), _guarded


def on_ending(handler: Callable[[], None]) -> None:
    """Call it from either signal's handler."""
    for number in ENDING:
        _install(number, lambda *_: handler())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_restore)


def _restore() -> None:
    for number, default in ENDING.items():
        _install(number, default)


def _reserved(number: int) -> bool:
    return number in ENDING and os.getpid() == _reserved_in


def _guarded(signalnum: int, handler: Any) -> Any:
    return signal.getsignal(signalnum) if _reserved(signalnum) else _install(signalnum, handler)


class Loop(_Loop):
    def add_signal_handler(self, sig: int, callback: Callable[..., Any], *args: Any) -> None:  # type: ignore[override]
        if not _reserved(sig):
            super().add_signal_handler(sig, callback, *args)
