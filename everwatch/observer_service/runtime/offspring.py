"""The threads, pool jobs and processes of one attempt, and how they are brought to an end."""

import asyncio
import signal
import sys
import sysconfig
import threading
import traceback
from concurrent.futures import Future
from types import FrameType
from typing import Any

from everwatch.common.model.lifecycle import Outcome
from everwatch.observer_service.ipc import marks
from everwatch.observer_service.runtime.spawning import family

LONGEST_PAUSE = 0.05
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Offspring:
    """Made when an attempt first starts one of them. Threads and jobs remove themselves."""

    def __init__(self, module: str) -> None:
        """`module` is the kind's."""
        self._package = module.partition(".")[0]
        self.work: set[threading.Thread | Future[Any]] = set()
        # The pool threads that are running its jobs just now.
        self.borrowed: set[int] = set()
        self.mark: int | None = None
        # What the attempt came to, in case that its runner must be killed before it can say so.
        self.ending: tuple[Outcome, str] = ("cancelled", "")
        self._warned: set[int] = set()
        self._pause = 0.001

    def marked(self) -> int:
        self.mark = self.mark or family.new_mark()
        return self.mark

    async def ended(self, *, force: bool) -> bool:
        """Urge all of it to end. Unless it has, this pauses a little before it says so."""
        for each in self.work.copy():
            if isinstance(each, Future):
                # Not at once: a cleanup may have queued it.
                if force:
                    each.cancel()
            elif self._is_idle(each):
                self.work.discard(each)
        # Looked at first, since a thread may start a process with its last breath.
        working = bool(self.work)
        pids = await family.members(self.mark) if self.mark else []
        if not (working or pids):
            return True
        if force and pids:
            marks.send(pids, signal.SIGKILL)
        else:
            marks.send([pid for pid in pids if pid not in self._warned], signal.SIGTERM)
            self._warned.update(pids)
        await asyncio.sleep(self._pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return False

    def _is_idle(self, thread: threading.Thread) -> bool:
        """Whether it is a library's worker that waits, without a timeout, to be given work."""
        frame = sys._current_frames().get(thread.ident or 0)
        if frame is None or frame.f_code is not threading.Condition.wait.__code__:
            return False
        callers = (each for each, _ in traceback.walk_stack(frame))
        return frame.f_locals["timeout"] is None and all(map(self._is_library, callers))

    def _is_library(self, frame: FrameType) -> bool:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        installed = package == "everwatch" or frame.f_code.co_filename.startswith(_LIBRARIES)
        return installed and package != self._package

    def evidence(self) -> tuple[str, str]:
        """What has not ended, and where it is."""
        if not self.work:
            return "a process", ""
        threads = [each.ident for each in self.work.copy() if isinstance(each, threading.Thread)]
        frames = sys._current_frames()
        for ident in (*self.borrowed.copy(), *threads):
            if ident in frames:
                return "a thread", "".join(traceback.format_stack(frames[ident], limit=30))
        return "a pool's job", ""
