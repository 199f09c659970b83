"""Active hours: what `Mon-Fri 09:00-17:30 Europe/Berlin` means. No I/O and no clock.

A moment is inside if the zone's wall clock then shows a time in the range. So an hour that a
daylight-saving change skips never counts, and one that it repeats counts twice.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from everwatch.common.util.errors import nearest

DAY = 86400
WEEK = 7 * DAY
MAX_RANGES = 100
MAX_LENGTH = 200
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# Unix time began on a Thursday.
_EPOCH_IN_WEEK = 3 * DAY
# A change of the clocks can skip a whole range, which then comes a week later.
_HORIZON = 15 * DAY
_EXAMPLE = "write it like Mon-Fri 09:00-17:30 Europe/Berlin"
_TIME = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?")
_ZONE = re.compile(r"[A-Z][\w+-]*(/[\w+-]+)*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Span:
    """A weekly range on a zone's wall clock, in seconds from Monday 00:00."""

    zone: ZoneInfo
    start: int
    length: int


Hours = tuple[Span, ...]


def parse(active: str | Sequence[str]) -> Hours:
    """Raises `ValueError`, with the cause."""
    texts = (active,) if isinstance(active, str) else tuple(active)
    if not 0 < len(texts) <= MAX_RANGES:
        raise ValueError(f"give 1 to {MAX_RANGES} ranges, or leave it out to run at all times")
    if any(len(text) > MAX_LENGTH for text in texts):
        raise ValueError(f"a range takes {MAX_LENGTH} characters at most; {_EXAMPLE}")
    return _parse(texts)


# Observers with the same hours share them.
@lru_cache(maxsize=1024)
def _parse(texts: tuple[str, ...]) -> Hours:
    return tuple(dict.fromkeys(span for text in texts for span in _spans(text)))


def _spans(text: str) -> Iterator[Span]:
    words = re.sub(r"\s*[-\u2013\u2014]\s*", "-", text).replace(",", " ").split()
    if len(words) > 1 and _is_day(words[-1]):
        words.append("")
    if len(words) < 2 or not words[-1][:1].isalpha():
        raise ValueError(f"expected days, times and then a time zone; {_EXAMPLE}")
    *words, zone = words
    first_time = next((at for at, word in enumerate(words) if word[0].isdigit()), len(words))
    days = [day for word in words[:first_time] for day in _days(word)] or range(7)
    times = [_times(word) for word in words[first_time:]] or [(0, DAY)]
    found = _zone(zone)
    return (Span(found, day * DAY + start, length) for day in days for start, length in times)


def _is_day(word: str) -> bool:
    return len(word) >= 3 and any(day.startswith(word.lower()) for day in _DAYS)


def _days(word: str) -> list[int]:
    ends = word.split("-")
    if len(ends) > 2 or not all(map(_is_day, ends)):
        raise ValueError(f"{word!r} is not a day or a range of days, such as Sat or Mon-Fri")
    found = [at for end in ends for at, day in enumerate(_DAYS) if day.startswith(end.lower())]
    return [(found[0] + step) % 7 for step in range((found[-1] - found[0]) % 7 + 1)]


def _times(word: str) -> tuple[int, int]:
    """The start and the length. One that ends before it starts goes on into the next day."""
    ends = [_TIME.fullmatch(end) for end in word.split("-")]
    seconds = [int(m[1]) * 3600 + int(m[2]) * 60 + int(m[3] or 0) for m in ends if m]
    if len(ends) != 2 or len(seconds) != 2 or seconds[0] >= DAY or seconds[1] > DAY:
        raise ValueError(f"{word!r} is not a range of times on a 24-hour clock; {_EXAMPLE}")
    start, end = seconds
    if start == end:
        raise ValueError(f"{word!r} could be no time or a whole day; a whole day is 00:00-24:00")
    return start, (end - start) % DAY or DAY


def _zone(name: str) -> ZoneInfo:
    try:
        # Not `localtime`, which each machine would read in its own way.
        if _ZONE.fullmatch(name):
            return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    hint = nearest(name, _zones(), "; name one such as Europe/Berlin or UTC")
    raise ValueError(f"unknown time zone {name!r}{hint}")


@lru_cache(maxsize=1)
def _zones() -> list[str]:
    return sorted(available_timezones() - {"localtime"})


def is_active(hours: Hours, now: float) -> bool:
    moment = math.floor(now)
    return any(_into(span, moment) < span.length for span in hours)


def next_change(hours: Hours, now: float, within: float = _HORIZON) -> int | None:
    """The Unix time at which `is_active` next changes, or None if not `within` so long."""
    moment, was = math.floor(now), is_active(hours, now)
    while moment < now + within:
        moment = _next_edge(hours, moment)
        if is_active(hours, moment) != was:
            return moment
    return None


def time_left(hours: Hours, now: float, most: float = _HORIZON) -> float:
    """Seconds until the next change, or `most`."""
    change = next_change(hours, now, most)
    return most if change is None else min(most, change - now)


def describe(hours: Hours, opens: int | None) -> str:
    """The reason of an observer that is outside its hours."""
    if opens is None:
        return "outside its active hours"
    zone = next(span.zone for span in hours if is_active((span,), opens))
    local = datetime.fromtimestamp(opens, zone)
    time = local.time().isoformat("seconds" if local.second else "minutes")
    day = _DAYS[local.weekday()][:3].title()
    return f"outside its active hours until {day} {local.date()} {time} {zone.key}"


def _next_edge(hours: Hours, moment: int) -> int:
    """When a span next starts or ends, or a zone's clocks change. A day ahead at most."""
    edge = moment + DAY
    for span in hours:
        into = _into(span, moment)
        edge = min(edge, moment + (span.length if into < span.length else WEEK) - into)
    return min(_steady_until(zone, moment, edge) for zone in {span.zone for span in hours})


def _steady_until(zone: ZoneInfo, moment: int, latest: int) -> int:
    offset = _offset(zone, moment)
    if _offset(zone, latest) == offset:
        return latest
    return moment + bisect_left(
        range(moment, latest), True, key=lambda t: _offset(zone, t) != offset
    )


def _into(span: Span, moment: int) -> int:
    """How far the wall clock is past the span's last start."""
    return (moment + _offset(span.zone, moment) + _EPOCH_IN_WEEK - span.start) % WEEK


@lru_cache(maxsize=256)
def _offset(zone: ZoneInfo, moment: int) -> int:
    offset = datetime.fromtimestamp(moment, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
