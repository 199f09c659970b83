"""One file that a log has had: how it is recognised, and how it is read."""

import codecs
from dataclasses import dataclass
from time import monotonic, time

from msgspec import Struct

from everwatch.observer_service.builtin.file.source import SAMPLE, Identity, Moved, Source
from everwatch.observer_service.builtin.lines import Lines, split

CHUNK = 2**19
# Seconds without a write, after which a rotated file's unfinished line is all there will be.
SETTLE = 2.0


class Position(Struct, omit_defaults=True):
    """What is stored of a track. Inodes are reused and a copy has another, hence the digests."""

    inode: int = 0
    generation: int = 0
    offset: int = 0
    mark: str = ""
    head: str = ""
    skipping: bool = False
    #: It no longer has the log's name.
    rotated: bool = False
    #: It was read to its end after that, so nothing is lost if it goes.
    done: bool = False
    #: It is from before the observer, or a copy of what was read: known, but never read.
    ignored: bool = False
    #: The size of the compressed file in which all of it lies.
    sealed: int = 0


@dataclass(frozen=True, slots=True)
class Format:
    limit: int
    encoding: str

    def codec(self, source: Source) -> str:
        """One that can start in the middle of the file, where there is no byte order mark."""
        name = codecs.lookup(self.encoding).name.removesuffix("-sig")
        if name not in ("utf-16", "utf-32"):
            return name
        big = source.read(0, 4).startswith("\ufeff".encode(f"{name}-be"))
        return f"{name}-be" if big else f"{name}-le"


class Track:
    def __init__(self, number: int, position: Position, path: str) -> None:
        self.number, self.at, self.path = number, position, path
        #: What it is read from, and the listed file that it is. A deleted one may be read on.
        self.source: Source | None = None
        self.claim: Identity | None = None
        #: Whether it ends in half a line.
        self.unfinished = False
        self._stamp: tuple[int, int] | None = None
        self._exhausted = False
        self._changed, self._awaited = monotonic(), 0.0

    @property
    def blank(self) -> bool:
        return not (self.at.offset or self.at.head)

    @property
    def quiet(self) -> float:
        """Seconds since it was last seen to change."""
        return monotonic() - self._changed

    def has_data(self) -> bool:
        """An empty successor does not show that the writer has gone on to it."""
        if self.source is None:
            return False
        return not self.blank or self.source.status().st_size > 0

    def holds_up(self) -> bool:
        """Newer files wait for the rest of half a line, but not for a writer that stays on."""
        self._awaited = self._awaited or monotonic()
        return monotonic() - self._awaited < 2 * SETTLE

    def attach(self, source: Source | None) -> None:
        if source is not self.source:
            self.source, self._stamp, self._changed = source, None, monotonic()

    def is_own(self, source: Source) -> bool:
        """Whether it is the very file, and no copy or later user of its inode."""
        at = self.at
        return at.inode == source.identity[1] and at.generation in (0, source.generation())

    def note(self, source: Source) -> None:
        """Make this its own file."""
        if not self.is_own(source):
            self.at.sealed = 0
        self.at.inode, self.at.generation = source.identity[1], source.generation()

    def lies_in(self, source: Source) -> bool:
        """Whether the file holds what has been seen of this one."""
        at = self.at
        with source.opened():
            if not source.head().startswith(at.head):
                return False
            if 0 < at.sealed == source.status().st_size and self.is_own(source):
                return True
            return not at.offset or source.mark(at.offset) == at.mark

    def outgrew(self, source: Source) -> bool:
        """Whether the file is a copy that ends before what has been seen."""
        head = source.head()
        alike = self.at.head.startswith(head) and bool(head) == bool(self.at.head)
        if not (alike and source.reaches(1)):
            return False
        return head != self.at.head or not source.reaches(self.at.offset)

    def move(self, source: Source, offset: int, skipping: bool = False) -> None:
        self.at.mark, self.at.head = source.mark(offset), source.head()
        self.at.offset, self.at.skipping = offset, skipping

    def skip_to_end(self, source: Source, format: Format) -> None:
        newline = "\n".encode(format.codec(source))
        size = source.status().st_size
        size -= size % len(newline)
        inside = size > 0 and source.read(size - len(newline), len(newline)) != newline
        self.move(source, size, inside)

    def read(self, format: Format, *, closing: bool) -> Lines | None:
        """The next lines, or None at the end. If it is `closing`, half a line counts in time."""
        if (source := self.source) is None or self.at.ignored:
            return None
        status = source.status()
        if source.packed and self.at.sealed == status.st_size:
            self.at.done = self.at.rotated
            return None
        if (stamp := (status.st_size, status.st_ctime_ns)) != self._stamp:
            self._stamp, self._exhausted, self._changed = stamp, False, monotonic()
            if source.damaged:
                source.rewind()
        settled = max(self.quiet, time() - status.st_mtime) >= SETTLE
        last = (settled or not source.damaged) if source.packed else (closing and settled)
        if self._exhausted and not (last and self.unfinished):
            return None
        with source.opened():
            lines = self._next(source, format, last, settled)
        if lines is None:
            # A write within the same tick of the file's clock may leave its stamp as it is.
            self._exhausted = not source.packed and abs(time() - status.st_ctime) > 0.05
            self.at.done = self.at.rotated and not self.unfinished
            if source.packed and (settled or not source.damaged):
                self.at.sealed = status.st_size
        else:
            self.at.done = False
        return lines

    def _next(self, source: Source, format: Format, last: bool, settled: bool) -> Lines | None:
        at, codec, size = self.at, format.codec(source), CHUNK + format.limit
        start, data = _past_nuls(source, at.offset, size, len("\n".encode(codec)))
        last = last and len(data) < size and (settled or not source.damaged)
        lines, used, skipping = split(
            data, format.limit, skipping=at.skipping, last=last, encoding=codec
        )
        mark, head = source.mark(start + used), source.head()
        # Checked after the reads, which may have met a file that was truncated and filled again.
        tail = data[max(used - SAMPLE, 0) : used]
        if not source.packed and not (
            self.lies_in(source) and source.read(start + used - len(tail), len(tail)) == tail
        ):
            raise Moved
        at.head, self.unfinished = head, used < len(data)
        if not used:
            return None
        at.offset, at.mark, at.skipping = start + used, mark, skipping
        return lines


def _past_nuls(source: Source, offset: int, size: int, width: int) -> tuple[int, bytes]:
    """The next data and where it is. A writer that keeps its place when truncated leaves a hole."""
    data = source.read(offset, size)
    while data.startswith(bytes(width)):
        offset = source.after_hole(offset + (len(data) - len(data.lstrip(b"\0"))) // width * width)
        data = source.read(offset, size)
    return offset, data
