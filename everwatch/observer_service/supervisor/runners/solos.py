"""The runners that hold one observer each: how many may exist, and who waits for one."""

from itertools import islice

from everwatch.observer_service.supervisor.runners.handle import Handle


class Solos:
    def __init__(self) -> None:
        self.limit = 0
        self._seated: set[Handle] = set()
        # Not started yet, the longest waiting first.
        self.waiting: dict[Handle, None] = {}
        self._was_free = 0

    @property
    def spare(self) -> int:
        """The room that nobody here waits for."""
        return max(0, self.limit - len(self._seated) - len(self.waiting))

    def enter(self, runner: Handle) -> bool:
        """Whether it may start now."""
        if len(self._seated) < self.limit:
            self._seated.add(runner)
            return True
        self.waiting[runner] = None
        return False

    def leave(self, runner: Handle) -> None:
        self._seated.discard(runner)
        self.waiting.pop(runner, None)

    def next(self) -> list[Handle]:
        """Once a tick: those whose turn has come.

        A place must be free twice in a row, so that an observer that restarts keeps its own.
        """
        free = self.limit - len(self._seated)
        due = list(islice(self.waiting, min(free, self._was_free)))
        self._was_free = free - len(due)
        for runner in due:
            del self.waiting[runner]
            self._seated.add(runner)
        return due
