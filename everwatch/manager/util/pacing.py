"""Long jobs in pieces, so that other calls and the broker's heartbeats get their turns."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import msgspec

from everwatch.common.model import numbers
from everwatch.common.util.loops import chunks

T = TypeVar("T")
PIECE = 1000


async def pieces(items: Sequence[T], size: int = PIECE) -> AsyncIterator[Sequence[T]]:
    for n, piece in enumerate(chunks(items, size)):
        if n:
            await asyncio.sleep(0)
        yield piece


def packed(items: list[Any]) -> msgspec.Raw:
    """Some items of a JSON array, already encoded. Give it at least one."""
    return msgspec.Raw(numbers.encode(items)[1:-1])
