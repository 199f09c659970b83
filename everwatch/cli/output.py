"""Everything that the commands print. Users' text never steers the terminal."""

import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, TextIO

from everwatch.common.util.terminal import printable

_CONTROL_IN_JSON = re.compile("[\x7f-\x9f]")
_WIDEST_COLUMN = 60
_COLOURS = {
    **dict.fromkeys(("processing", "alive", "done"), 32),
    **dict.fromkeys(("created", "retrying", "draining", "compensating"), 33),
    **dict.fromkeys(("failed", "dead", "rolled_back"), 31),
}


class Format(StrEnum):
    """Prints a result as JSON, or else its text."""

    TEXT = "text"
    JSON = "json"

    def say(self, result: Any, *lines: str) -> None:
        say_json(result) if self is Format.JSON else say(*lines)

    def table(self, result: Any, titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        say_json(result) if self is Format.JSON else table(titles, rows)


def write(text: str, stream: TextIO | None = None) -> bool:
    """Print text that is already safe. False: the reader has gone, which is no error."""
    stream = stream or sys.stdout
    try:
        stream.buffer.write(text.encode(errors="backslashreplace"))
        stream.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def write_data(text: str) -> None:
    """Print text that a file must get exactly, and that has no escapes of its own."""
    write(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", " ")


def say(*lines: str) -> bool:
    return write("".join(f"{one_line(line)}\n" for line in lines))


def note(*lines: str) -> None:
    """Print what is not the result, and so must stay out of a pipe."""
    write("".join(f"{one_line(line)}\n" for line in lines), sys.stderr)


def indented(text: str) -> list[str]:
    return [f"    {line}" for line in text.rstrip("\n").split("\n")]


def cause(traceback: str | None) -> str | None:
    """The last line of a traceback that says anything: an exception group ends in a rule."""
    worded = [line for line in (traceback or "").splitlines() if re.search(r"\w", line)]
    return worded[-1].lstrip(" |") if worded else None


def to_json(value: Any, *, indent: bool = False) -> str:
    import msgspec

    from everwatch.common.model import numbers

    data = numbers.encode(value)
    text = (msgspec.json.format(data) if indent else data).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _CONTROL_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say_json(value: Any) -> None:
    write(to_json(value, indent=sys.stdout.isatty()) + "\n")


def table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, by plain formatting: Rich takes about a millisecond a row."""
    lines = [list(titles)]
    lines += ([one_line(str(cell)) if cell is not None else "-" for cell in row] for row in rows)
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    if "STATUS" in titles and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        at = titles.index("STATUS")
        for line in lines:
            line[at] = f"\x1b[{_COLOURS.get(line[at], 39)}m{line[at]:<{widths[at]}}\x1b[0m"
    layout = "  ".join([*(f"%-{width}s" for width in widths[:-1]), "%s"])
    write("".join([(layout % tuple(line)).rstrip() + "\n" for line in lines]))


def age(moment: datetime | str | None) -> str | None:
    """How long ago, in whole units."""
    if moment is None:
        return None
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    seconds = max(0, int(time.time() - moment.timestamp()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def clock(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S.%f}"[:-3]


def status(name: str, failing: bool, in_doubt: bool = False) -> str:
    """An observer's status, with what that alone would hide."""
    if in_doubt:
        return f"{name}, in doubt"
    return f"{name}, failing" if failing and name not in ("retrying", "failed") else name


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
