"""What observers log and print: masked, and the newest of it kept for `everwatch logs`."""

import io
import logging
import sys
from collections import deque
from typing import Any

from everwatch.common.util import logs
from everwatch.common.util.masking import mask, storable
from everwatch.observer_service.ipc.wire import LINES_KEPT, LogLine
from everwatch.observer_service.runtime.copy import current

LINE_LENGTH = 4000


class Recent(logging.Handler):
    """Each observer's lines since the last pulse. A flood keeps its end, and says so."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[int, deque[LogLine]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        # What an ended copy left behind must not crowd out its successor's lines.
        if (copy := current.get()) is None or not copy.live:
            return
        try:
            text = storable(logs.render(record), LINE_LENGTH)
        except Exception:
            self.handleError(record)
            return
        lines = self._lines.setdefault(copy.id, deque(maxlen=LINES_KEPT))
        lines.append((copy.id, copy.epoch, record.created, record.levelname.lower(), text))

    def take(self) -> list[LogLine]:
        taken, self._lines = self._lines, {}
        for lines in taken.values():
            if len(lines) == LINES_KEPT:
                lines[0] = (*lines[0][:3], "warning", "earlier lines are in the service's log only")
        return [line for lines in taken.values() for line in lines]


class _Masked(io.TextIOWrapper):
    """Covers `print`, and the tracebacks that Python itself writes."""

    def write(self, text: str) -> int:
        super().write(mask(text))
        return len(text)


def install(level: str, service: str) -> Recent:
    def fields() -> dict[str, Any]:
        copy = current.get()
        return {"service": service} | ({"observer": copy.name, "epoch": copy.epoch} if copy else {})

    logs.configure(level, fields)
    logging.captureWarnings(True)
    logging.getLogger().addHandler(recent := Recent())
    sys.stdout, sys.stderr = (
        _Masked(stream.buffer, errors="backslashreplace", line_buffering=True)
        for stream in (sys.stdout, sys.stderr)
    )
    return recent
