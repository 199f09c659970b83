"""Our own logging: readable on a terminal, one JSON object a line anywhere else."""

import json
import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar

from everwatch.common.util.errors import EverwatchError, Misconfigured
from everwatch.common.util.masking import mask
from everwatch.common.util.terminal import printable


def render(record: logging.LogRecord) -> str:
    """The record's message and traceback, masked."""
    return mask(logging.Formatter().format(record))


class _Formatter(logging.Formatter):
    def __init__(self, fields: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__()
        self._fields = fields
        self._terminal = sys.stderr.isatty()

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC)
        level, message, fields = record.levelname.lower(), render(record), self._fields()
        if self._terminal:
            tags = " ".join(f"{key}={value}" for key, value in fields.items())
            return printable(f"{at.astimezone():%H:%M:%S} {level:<7} [{tags}] {message}")
        return json.dumps({"time": at.isoformat(), "level": level, **fields, "message": message})


def configure(level: str, fields: Callable[[], Mapping[str, Any]]) -> None:
    """Log to standard error, adding `fields()` to each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(fields))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # They log each failed connection with a traceback; `Outage` says it once instead.
    for library in ("aiormq", "aio_pika", "asyncpg", "alembic"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


class Outage:
    """Logs when something starts and stops failing, and not on each retry between."""

    REMIND_AFTER = 60.0
    # By subject, the times of its last two warnings: a link that flaps gets no more a minute.
    _warned: ClassVar[dict[str, tuple[float, float]]] = {}

    def __init__(self, what: str) -> None:
        self._what = what
        self._logged_at: float | None = None
        self._explained = False

    def failed(self, error: BaseException) -> None:
        now = time.monotonic()
        earlier, last = self._warned.get(self._what, (-math.inf, -math.inf))
        # An outage that turns out to need a change of settings says so at once.
        news = isinstance(error, Misconfigured) and not self._explained
        if news or now - (self._logged_at or earlier) > self.REMIND_AFTER:
            self._explained |= news
            self._logged_at, self._warned[self._what] = now, (last, now)
            unexpected = None if isinstance(error, EverwatchError) else error
            log = logging.getLogger("everwatch")
            log.warning("%s: %s; retrying", self._what, error, exc_info=unexpected)

    def over(self) -> None:
        if self._logged_at is not None:
            self._logged_at, self._explained = None, False
            logging.getLogger("everwatch").info("%s: recovered", self._what)
