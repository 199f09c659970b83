"""A stricter reading of the journal, whose cost does not grow with the length of a run."""

import psutil

from everwatch.cli.local.process import is_alive
from tests.harness.journal import Journal


def exists(pid):
    try:
        return is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


class Census(Journal):
    """A run lasts until it writes its end or its process is gone, so slow tickers count too."""

    def __init__(self, path):
        super().__init__(path)
        self._open = {}
        self._doubled = {}
        self._overlaps = []
        self.begun = []

    def _apply(self, event, run, time, **fields):
        super()._apply(event, run, time, **fields)
        known = self._runs[run]
        # Any line from a process shows that each of its open runs could still act.
        for earlier, later in self._doubled.pop(known.pid, ()):
            if time > later.start:
                self._overlaps.append((earlier, later))
            elif earlier.end is None:
                self._doubled.setdefault(known.pid, []).append((earlier, later))
        if event == "start":
            for earlier in self._by_name[known.name][-2:-1]:
                if id(earlier) in self._open.get(earlier.pid, ()):
                    self._doubled.setdefault(earlier.pid, []).append((earlier, known))
            self._open.setdefault(known.pid, {})[id(known)] = known
            self.begun.append(known)
        elif event == "end":
            del self._open[known.pid][id(known)]

    def running(self, service=None):
        """By name, the newest open run. That of a frozen process counts."""
        self._read()
        gone = [pid for pid in self._open if not exists(pid)]
        self._read()
        for pid in gone:
            del self._open[pid]
            self._doubled.pop(pid, None)
        runs = [run for runs in self._open.values() for run in runs.values()]
        runs.sort(key=lambda run: run.start)
        return {run.name: run for run in runs if service in (None, run.service)}

    def overlaps(self):
        pairs = [*super().overlaps(), *self._overlaps]
        return list({id(later): (earlier, later) for earlier, later in pairs}.values())
