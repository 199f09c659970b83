"""The commands for events and inboxes."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands import progress
from everwatch.cli.commands.connection import connect
from everwatch.common.util.errors import EverwatchError

if TYPE_CHECKING:
    from everwatch.common.model.events import Event

_RECONNECT_AFTER = 1.0


async def publish(
    topic: Annotated[str, Argument(metavar="TOPIC", help="Words joined by dots.")],
    data: Annotated[str, Argument(metavar="JSON", help="The event's data.")],
    id: Annotated[str | None, Option(help="Repeat an id, and an inbox takes it once.")] = None,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Publish an event."""
    from everwatch.cli.commands.assignments import data_argument

    value = data_argument("JSON", data)
    async with connect(timeout) as client:
        published = await client.publish(topic, value, id=id)
    output.say(published, f"published {published.id}")


async def tail(
    pattern: Annotated[
        str, Argument(metavar="[TOPIC_PATTERN]", help="* is one word, and # any number.")
    ] = "#",
    count: Annotated[
        int | None, Option("--count", "-n", min=1, help="End after this many events.")
    ] = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show events as they are published."""
    import asyncio
    from contextlib import aclosing

    from everwatch.cli.client.waiting import passing

    shown, listening, begun = 0, False, False

    def subscribed() -> None:
        nonlocal listening, begun
        listening = begun = True
        out.note(f"listening for {pattern}")

    async with connect() as client:
        while True:
            try:
                async with aclosing(client.tail(pattern, subscribed=subscribed)) as events:
                    async for event in events:
                        shown += 1
                        if not out.say(_line(event, output)) or shown == count:
                            return
            except EverwatchError as error:
                if not (begun and passing(error)):
                    raise
                if listening:
                    out.note("lost the manager; events are missed until it is back")
                listening = False
                await asyncio.sleep(_RECONNECT_AFTER)


def _line(event: "Event", output: o.Format) -> str:
    if output is o.Format.JSON:
        return out.to_json(event)
    at, data = out.clock(event.time), out.to_json(event.data)
    return f"{at}  {event.topic}  {event.source or '-'}  {data}"


async def inbox(
    name: o.Name,
    parked: Annotated[bool, Option("--parked", help="The events that kept failing.")] = False,
    replay: Annotated[bool, Option("--replay", help="Deliver parked events again.")] = False,
    id: Annotated[list[str] | None, Option(help="Replay only this event. Repeatable.")] = None,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show the events that wait for an observer."""
    if id and not replay:
        raise BadParameter("--id goes with --replay")
    if replay:
        await _replay(name, id or None, wait or timeout is not None, timeout, output)
        return
    async with connect(timeout) as client:
        found = await client.inbox(name, parked=parked)
    rows = (
        (x.id, out.age(x.time), x.topic, x.source, x.failures, out.to_json(x.data), error)
        for x, error in zip(found, (out.cause(x.error) for x in found), strict=True)
    )
    output.table(found, ("ID", "AGE", "TOPIC", "SOURCE", "FAILURES", "DATA", "ERROR"), rows)


async def _replay(
    name: str, ids: list[str] | None, wait: bool, timeout: float | None, output: o.Format
) -> None:
    async with connect(timeout) as client:
        awaited = ids or [item.id for item in await client.inbox(name, parked=True) if wait]
        replayed = await client.replay(name, ids)
        if wait:
            await progress.consumed(client, name, set(awaited), timeout)
    events = out.count(replayed.count, "event")
    if replayed.idle and replayed.count:
        output.say(replayed, f"put {events} back in the inbox, but {name} is {replayed.idle}")
    else:
        output.say(replayed, f"replayed {events}")
