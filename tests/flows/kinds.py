"""Observers that read their inboxes."""

from pathlib import Path

from pydantic import BaseModel

from everwatch import observer
from everwatch.flows import TIMEOUT, Flows, Machine, On


@observer("adder", subscribes=["add"])
async def adder(ctx):
    async for event in ctx.inbox():
        state = ctx.state
        changes = {"count": state.get("count", 0) + 1, "sum": state.get("sum", 0) + event.data}
        await ctx.commit(changes, ack=event)


class Source(BaseModel):
    topic: str
    count: int


@observer("source", finite=True)
async def source(ctx, params: Source):
    for start in range(ctx.state.get("next", 0), params.count, 5):
        events = [(params.topic, n) for n in range(start, start + 5)]
        await ctx.commit({"next": start + 5}, events)


class Recorder(BaseModel):
    cure: Path | None = None
    ack: bool = True


@observer("recorder", retry={"intervals": [0.05]})
async def recorder(ctx, params: Recorder):
    """Fails on the data "poison" until the file `cure` exists."""
    async for event in ctx.inbox():
        if event.data == "poison" and not params.cure.exists():
            raise ValueError("cannot digest it")
        line = {"id": event.id, "topic": event.topic, "data": event.data, "source": event.source}
        await ctx.commit({f"{len(ctx.state):05}": line}, ack=event if params.ack else None)


ALARM = Machine(
    "alarm",
    [On("set", "new", "set"), On("cancel", "set", "off"), On(TIMEOUT, "set", "rung")],
    deadlines={"set": 0.05},
    final=("off", "rung"),
)


@observer("alarms", subscribes=["cancel"])
async def alarms(ctx, params: Recorder):
    """Five alarms are due at once. Three fail to ring until the file `cure` exists."""

    def react(change, flow):
        if flow.state == "rung" and flow.id not in ("first", "last") and not params.cure.exists():
            change.set("half done", {"by": flow.id})
            if flow.id != "unsendable":
                raise ValueError("cannot ring")
            change.publish("rung", object())

    async with Flows.open(ctx, ALARM, react) as flows:
        if not ctx.state:
            async with flows.change() as change:
                for id in ("first", "raises", "unsendable", "cancelled", "last"):
                    change.send(id, "set")
        async for event in ctx.inbox():
            async with flows.change(ack=event) as change:
                change.send(event.data, "cancel")
