"""The client, against a real manager."""

import asyncio
import json

import pytest

from everwatch import Refused, Unreachable
from everwatch.cli.client.client import Unfinished
from everwatch.cli.client.transport import Transport
from everwatch.common.model import numbers
from everwatch.common.model.spec import Entry
from tests.harness.kinds import Ticker


async def test_creates_lists_and_waits(fleet, monkeypatch):
    manager, _ = await asyncio.gather(fleet.manager(), fleet.service("a", capacity=5))
    client = fleet.client
    odd = "größe:a+b=c@d"
    made = await client.create(odd, "ticker", Ticker(note="x"), idempotency_key="k")
    assert (await client.show(odd)).params == {"note": "x"}
    with pytest.raises(Refused, match="Idempotency-Key"):
        await client.create("other", "ticker", idempotency_key="k")

    names = [f"t{n}" for n in range(4)]
    entries = (Entry(name=name, kind="ticker", labels={"a": "b+c &d"}) for name in names)
    assert (await client.apply(entries, budgets={"slow": {"rate": "1/s"}})).created == names
    assert (await client.wait(selector="a=b+c &d")).statuses == {"processing": 4}
    assert (await client.diff(await client.export())).unchanged == 5
    assert (await client.diff((await client.export()).model_dump())).unchanged == 5
    assert (await client.budgets())["slow"].rate == "1/s"

    monkeypatch.setattr("everwatch.cli.client.client.PAGE", 2)
    assert [one.name for one in await client.list()] == [odd, *names]
    assert [one.name for one in await client.list("a=b+c &d")] == names
    async with Transport(fleet.url, fleet.token) as http:
        assert json.loads(await http.call("GET", "session")) == {"read_only": False}
        assert await http.items("observers", numbers.load, limit=2) == json.loads(
            (await fleet.cli("list", "-o", "json")).stdout
        )

    assert (await client.stop(*[])).changed == 0
    await client.create("late", "ticker", allow_pending=True)
    with pytest.raises(Unfinished, match=r"late is created: .*full"):
        await client.wait("late", timeout=0.2)
    await client.stop(made.name)
    assert (await client.wait("late", odd)).statuses == {"processing": 1, "deleted": 1}

    manager.freeze()
    with pytest.raises(Unreachable):
        await client.wait("late", timeout=0)
