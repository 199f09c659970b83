"""Bytes into lines of a bounded length, for `file` and `command`."""

import re
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import msgspec
from pydantic import Field

from everwatch.observer_service.api.context import Context, Json
from everwatch.observer_service.builtin.params import Emitting

MOST_AT_ONCE = 4000


class LineParams(Emitting):
    max_line: int = Field(
        2**16, ge=1, le=2**19, description="In bytes. The rest of a longer line is left out."
    )


class _Data(msgspec.Struct, omit_defaults=True, gc=False):
    line: str
    path: str | None = None
    truncated: bool = False


@dataclass(slots=True)
class Lines:
    texts: list[str] = field(default_factory=list)
    #: The indexes of those that were too long.
    cut: set[int] = field(default_factory=set)

    def events(self, ctx: Context, topic: str, path: str | None = None) -> list[tuple[str, Any]]:
        texts, whole = self.texts, "\n".join(self.texts)
        if ctx.mask(whole) != whole:
            texts = [ctx.mask(text) for text in texts]
        data = list(map(_Data, texts, repeat(path)))
        for index in self.cut:
            data[index] = _Data(ctx.mask(self.texts[index], cut=True), path, True)
        # JSON escapes every line break, so one call encodes them all.
        encoded = msgspec.json.Encoder().encode_lines(data).split(b"\n")
        return list(zip(repeat(topic), map(Json, encoded[:-1])))


def split(
    data: bytes, limit: int, *, skipping: bool, last: bool, encoding: str = "utf-8"
) -> tuple[Lines, int, bool]:
    """The first lines, the bytes that they took, and whether a long line is still being skipped.

    A line with no end yet is left for later, unless this is the `last` of the data.
    """
    newline, back = "\n".encode(encoding), "\r".encode(encoding)
    *raws, rest = _pieces(data, newline)
    used, skip = len(data) - len(rest), skipping
    skipping = skipping and not raws
    if rest and len(raws) < MOST_AT_ONCE:
        whole = rest if last else rest[: len(rest) - len(rest) % len(newline)]
        if last or skipping or len(whole.removesuffix(back)) > limit:
            raws.append(whole)
            used, skipping = used + len(whole), skipping or len(whole.removesuffix(back)) > limit
    if skip:
        del raws[:1]
    if back in data:
        raws = [raw.removesuffix(back) for raw in raws]
    return _decode(raws, limit, encoding), used, skipping


def _pieces(data: bytes, newline: bytes) -> list[bytes]:
    """Up to `MOST_AT_ONCE` lines, and then the rest."""
    if len(newline) == 1:
        return data.split(newline, MOST_AT_ONCE)
    pieces, start = [], 0
    # In UTF-16 and UTF-32, the same bytes also occur across two characters.
    for found in re.finditer(re.escape(newline), data):
        if found.start() % len(newline) == 0:
            pieces.append(data[start : found.start()])
            start = found.end()
            if len(pieces) == MOST_AT_ONCE:
                break
    return [*pieces, data[start:]]


def _decode(raws: list[bytes], limit: int, encoding: str) -> Lines:
    cut = set()
    if max(map(len, raws), default=0) > limit:
        cut = {index for index, raw in enumerate(raws) if len(raw) > limit}
        raws = [raw[:limit] for raw in raws]
    # NULs before a line are a hole in the file, and no part of what was written.
    return Lines([raw.decode(encoding, "replace").lstrip("\0\ufeff") for raw in raws], cut)
