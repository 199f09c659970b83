import asyncio
from contextlib import aclosing

import pytest

from everwatch.common.util.loops import ahead


async def test_the_next_item_is_under_way_and_ends_with_its_reader():
    steps = []

    async def source():
        yield "first"
        steps.append("asked")
        try:
            await asyncio.Future()
        finally:
            steps.append("ended")

    async with aclosing(ahead(source())) as items:
        assert (await anext(items), steps) == ("first", ["asked"])
    assert steps == ["asked", "ended"]


async def test_an_error_comes_after_the_items_before_it():
    async def source():
        yield "first"
        raise ConnectionError

    items = ahead(source())
    assert await anext(items) == "first"
    with pytest.raises(ConnectionError):
        await anext(items)
