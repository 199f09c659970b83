"""The commands for events and inboxes."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from everwatch.cli.commands import options as o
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
    from everwatch.cli import output as out
    from everwatch.cli.commands.assignments import json_argument
    from everwatch.cli.manifests.values import carried

    value = carried(json_argument("JSON", data))
    async with connect(timeout) as client:
        published = await client.publish(topic, value, id=id)
    if output is o.Format.JSON:
        out.say_json(published)
    else:
        out.say(f"published {published.id}")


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

    from everwatch.cli import output as out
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
    from everwatch.cli.output import clock, to_json

    if output is o.Format.JSON:
        return to_json(event)
    return f"{clock(event.time)}  {event.topic}  {event.source or '-'}  {to_json(event.data)}"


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
    from everwatch.cli import output as out

    if id and not replay:
        raise BadParameter("--id goes with --replay")
    if replay:
        await _replay(name, id or None, wait or timeout is not None, timeout, output)
        return
    async with connect(timeout) as client:
        found = await client.inbox(name, parked=parked)
    if output is o.Format.JSON:
        out.say_json(found)
        return
    errors = (out.cause(x.error) for x in found)
    out.table(
        ("ID", "AGE", "TOPIC", "SOURCE", "FAILURES", "DATA", "ERROR"),
        (
            (x.id, out.age(x.time), x.topic, x.source, x.failures, out.to_json(x.data), error)
            for x, error in zip(found, errors, strict=True)
        ),
    )


async def _replay(
    name: str, ids: list[str] | None, wait: bool, timeout: float | None, output: o.Format
) -> None:
    from everwatch.cli import output as out
    from everwatch.cli.commands import progress

    async with connect(timeout) as client:
        awaited = ids or [item.id for item in await client.inbox(name, parked=True) if wait]
        replayed = await client.replay(name, ids)
        if wait:
            await progress.consumed(client, name, set(awaited), timeout)
    if output is o.Format.JSON:
        out.say_json(replayed)
    elif replayed.idle and replayed.count:
        events = out.count(replayed.count, "event")
        out.say(f"put {events} back in the inbox, but {name} is {replayed.idle}")
    else:
        out.say(f"replayed {out.count(replayed.count, 'event')}")
