"""An author's numbers: parameters, state, events and flows."""

import asyncio
import copy
import json
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from everwatch import exact, observer
from everwatch.common.model import numbers
from everwatch.common.model.events import dump_value
from everwatch.flows import Flows, Machine, On
from everwatch.testing import Trial

LONG = Decimal("1.123456789012345678")
SMALL = Decimal("0.000000012300")


class Prices(BaseModel):
    model_config = ConfigDict(strict=True)

    price: Decimal
    rate: float
    free: Any
    day: date
    key: str


@observer(finite=True)
async def shows_params(ctx, params: Prices):
    assert (type(params.rate), params.day, params.key) == (float, date(2026, 1, 2), "hunter2")
    await ctx.emit("seen", [params.price, params.free])


@pytest.mark.parametrize("key", ["hunter2", "${secret:key}"])
@pytest.mark.parametrize("price", [LONG, SMALL, Decimal("0.1"), 10**30 + 1])
async def test_a_parameter_keeps_its_digits(key, price):
    given = {"price": price, "rate": price, "free": {"a": [price]}, "day": "2026-01-02", "key": key}
    async with Trial(shows_params, given, secrets={"key": "hunter2"}) as trial:
        assert await trial.finished() == "completed", trial.reason
    assert repr(trial.events[0].exact[1]) == repr({"a": [price]})
    assert str(trial.events[0].exact[0]) == str(price)


@observer(subscribes=["add"])
async def adds(ctx):
    async for event in ctx.inbox():
        assert type(event.data["qty"]) is float
        book = ctx.state["book"]
        book["total"] = exact(book["total"]) + event.exact["qty"]
        await ctx.commit({"book": book}, [("added", event.exact)], ack=event)


async def test_an_author_reads_and_commits_exact_numbers():
    async with Trial(adds, state={"book": {"total": LONG, "fee": SMALL}}) as trial:
        trial.deliver("add", {"qty": LONG})
        await trial.drained()
    assert repr(exact(trial.state)) == repr({"book": {"total": 2 * LONG, "fee": SMALL}})
    assert exact(trial.data()) == [{"qty": LONG}]
    assert json.loads(json.dumps(trial.state))["book"]["total"] * 2 == float(4 * LONG)


@observer(finite=True)
async def pays(ctx):
    machine = Machine("m", [On("open", "new", "open"), On("pay", "open", "paid")], final="paid")
    async with Flows.open(ctx, machine) as flows:
        for event, data in (("open", {"sum": LONG}), ("pay", {"fee": SMALL})):
            async with flows.change() as change:
                flow = change.send("a", event, data)
                change.publish("moved", flow.data)
        await ctx.emit("stored", flows.get("a").data)
        await asyncio.sleep(0)


async def test_a_flow_keeps_digits_through_its_moves():
    async with Trial(pays) as trial:
        await trial.finished()
    assert repr(exact(trial.data()[1:])) == repr([{"sum": LONG, "fee": SMALL}] * 2)


def test_numbers_are_written_as_they_were_read():
    text = '{"a":[1.50,1E3,-0.0,1e-7,0.1,123456789012345678901234567890],"\\"":"é"}'
    assert dump_value(copy.deepcopy(numbers.load(text)), "it").decode() == text
    assert dump_value({1: SMALL, None: (Decimal("1.5E+20"),)}, "it") == (
        b'{"1":0.000000012300,"null":[1.5e+20]}'
    )


@pytest.mark.parametrize("value", [Decimal("NaN"), Decimal("1e999"), float("inf"), {1}, b"x"])
def test_what_could_not_be_read_back_is_refused(value):
    with pytest.raises(ValueError, match="it is not JSON"):
        dump_value([LONG, value], "it")
