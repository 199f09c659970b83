"""The loop's default executor, in which no observer's calls can hold up another's."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

# Python's own number for a whole process.
THREADS_EACH = min(32, (os.cpu_count() or 1) + 4)
IDLE_SECONDS = 30.0


@dataclass
class _Share:
    user: Hashable
    jobs: deque[tuple[Future[Any], Callable[[], Any]]] = field(default_factory=deque)
    threads: int = 0


class FairExecutor(ThreadPoolExecutor):
    """Each `user(fn)` has up to `THREADS_EACH` calls under way, and None any number.

    Its threads are daemons, so that one that never ends cannot keep a command or a test from
    ending. Of its base class it has only the name, on which asyncio insists.
    """

    def __init__(self, user: Callable[[Any], Hashable]) -> None:
        self._user = user
        self._lock = threading.Lock()
        self._shares: dict[Hashable, _Share] = {}
        self._called: queue.SimpleQueue[_Share] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        user, call = self._user(fn), partial(fn, *args, **kwargs)
        future: Future[Any] = Future()
        with self._lock:
            share = self._shares.get(user) or _Share(user)
            if user is None or share.threads < THREADS_EACH:
                if not self._idle.acquire(blocking=False):
                    threading.Thread(target=self._work, name="everwatch pool", daemon=True).start()
                share.threads += 1
                self._called.put(share)
            share.jobs.append((future, call))
            self._shares[user] = share
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Idle threads end by themselves."""

    def _work(self) -> None:
        while True:
            try:
                self._serve(self._called.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return

    def _serve(self, share: _Share) -> None:
        while True:
            with self._lock:
                if not share.jobs:
                    share.threads -= 1
                    if not share.threads:
                        del self._shares[share.user]
                    self._idle.release()
                    return
                future, call = share.jobs.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
