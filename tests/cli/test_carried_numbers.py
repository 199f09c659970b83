"""Digits through a real manager and service, by every command that carries them."""

from decimal import Decimal

import pytest

from everwatch import Refused, exact
from everwatch.cli.manifests.entries import EntryTypes
from everwatch.cli.manifests.values import Doubtful
from everwatch.common.model.numbers import Number
from tests.cli.test_commands import started
from tests.harness import eventually

DATA = "[1.123456789012345678,0.00001230,1E3,123456789012345678901234567890]"
KINDS = """
import asyncio
from decimal import Decimal
from typing import Any
from pydantic import BaseModel
from everwatch import observer

class Held(BaseModel):
    price: Decimal = Decimal(0)
    free: Any = None
    id: int = 0

@observer(subscribes=["quote"])
async def hold(ctx, params: Held):
    await ctx.commit({"price": params.price, "free": params.free})
    await asyncio.Event().wait()
"""


async def test_every_command_carries_numbers_as_they_came(fleet):
    (fleet.folder / "extra.py").write_text(KINDS)
    await fleet.manager()
    await fleet.service("a", imports=["extra.py"])
    client, price = fleet.client, Decimal("98765432109.876543210")

    async def cli(*arguments, code=0):
        result = await fleet.cli(*arguments)
        assert result.returncode == code, result.stderr
        return result.stdout

    await cli("create", "a", "-k", "hold", "-p", f"price={price}", "-p", f"free={DATA}")
    await eventually(lambda: client.state("a"))
    assert await cli("state", "a", "-o", "json") == f'{{"free":{DATA},"price":{price}}}\n'
    assert DATA in await cli("list", "-o", "json")

    async with started(fleet, "tail", "quote", "-n", "1", "-o", "json") as tail:
        await tail.stderr.readline()
        await cli("publish", "quote", DATA)
        assert DATA.encode() in await tail.stdout.readline()
    assert DATA in await cli("inbox", "a")

    for form in ("yaml", "json", "csv"):
        text = await cli("export", "-o", form)
        assert "0.00001230" in text and str(price) in text
    (fleet.folder / "m.csv").write_text(text.replace("345678,", "345679,"))
    assert "345678, 0.00001230, 1E3" in await cli("diff", "-f", "m.csv", code=1)
    assert (await client.apply(await client.export())).unchanged == 1

    entry = {"name": "a", "kind": "hold", "params": {"price": price + Decimal("1e-9")}}
    rollout = (await client.apply([entry], rollback={"healthy_for": 0.1})).rollout
    await client.wait_rollout(rollout, timeout=30)
    assert exact((await client.show("a")).params) == entry["params"]
    await client.pause("a")
    await client.wait("a")
    assert exact(await client.edit_state("a", {"price": price}))["price"] == price

    for key, value, said in (
        ("price", Number("1.23457E+17"), "lost its last digits"),
        ("id", 1.23457e17, "lost its last digits"),
        ("price", "n/a", "a valid decimal"),
    ):
        with pytest.raises(Refused, match=f"params.{key}: .*{said}"):
            await client.create("b", "hold", {key: value})
    await client.create("b", "hold", {"price": 1.23457e17})
    with pytest.raises(Doubtful):
        EntryTypes(await client.kinds()).entry({"kind": "hold", "params": {"price": "1.23457E+17"}})
