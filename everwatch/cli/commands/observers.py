"""The commands that look at observers."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands.connection import address, connect
from everwatch.common.util.errors import EverwatchError

if TYPE_CHECKING:
    from everwatch.common.api import LogLine, ObserverDetail

_FOLLOW_EVERY = 0.5
_MOST_SERVICES = 3


async def list_(
    selector: o.SelectorFlag = None,
    status: Annotated[str | None, Option(help="Only those with this status.")] = None,
    kind: Annotated[
        str | None, Option(help="Only those of this kind.", autocompletion=o.kind_names)
    ] = None,
    service: Annotated[
        str | None, Option(help="Only those on this service.", autocompletion=o.service_names)
    ] = None,
    search: Annotated[str | None, Option(help="Only those with this in their name.")] = None,
    group: Annotated[
        str | None, Option(metavar="NAME", help="The observers of this group.")
    ] = None,
    item: Annotated[str | None, Option(help="The observers that have this item.")] = None,
    failing: Annotated[
        bool, Option("--failing", help="Only those that have not worked since a failure.")
    ] = False,
    in_doubt: Annotated[
        bool, Option("--in-doubt", help="Only those whose service may be dead.")
    ] = False,
    all: Annotated[bool, Option("--all", "-a", help="Deleted ones too.")] = False,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List observers."""
    from everwatch.cli.client.transport import PAGE, Transport
    from everwatch.common.model import numbers

    # Plain JSON, not the client's models: loading and filling those would double the time.
    query = {"selector": o.selector_of(selector), "status": status, "kind": kind, "q": search}
    query |= {"group": group, "item": item}
    flags = {"failing": failing, "in_doubt": in_doubt, "all": all}
    async with Transport(*address()) as http:
        read: Any = _rows if output is o.Format.TEXT else numbers.load
        found = await http.items("observers", read, **query, **flags, service=service, limit=PAGE)
    output.table(found, ("NAME", "KIND", "STATUS", "SERVICE", "LAST DATA", "REASON"), found)


def _rows(page: Any) -> Iterator[tuple[Any, ...]]:
    import msgspec

    shown = ["name", "kind", "status", "failing", "in_doubt", "services", "last_data_at", "reason"]
    listed: Any = msgspec.defstruct("Listed", shown, gc=False)
    for one in msgspec.json.decode(page, type=list[listed]):
        status = out.status(one.status, one.failing, one.in_doubt)
        services, age = _services(one.services), out.age(one.last_data_at)
        yield one.name, one.kind, status, services, age, one.reason


def _services(names: list[str]) -> str | None:
    return f"{len(names)} services" if len(names) > _MOST_SERVICES else ",".join(names) or None


async def show(
    name: o.Name,
    item: Annotated[
        str | None, Option(help="Show the group's observer that has this item.")
    ] = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show one observer, with its last error."""
    async with connect() as client:
        if item is not None:
            if not (holders := await client.items(name, item=item) if item else []):
                raise EverwatchError(f"{name!r} has no item {item!r}")
            name = holders[0].observer
        found = await client.show(name)
    output.say(found, *_details(found))


def _details(one: "ObserverDetail") -> Iterator[str]:
    times = {"created": one.created_at, "changed": one.changed_at, "last data": one.last_data_at}
    first = "name", "kind", "status", "reason", "service", "pool", "epoch", "attempt"
    options = {"retry", "stall_after", "budget", "isolation", "subscribes", "secrets"}
    options |= {"active", "batch"}
    options |= {"standby", "group", "observers", "item_count", "per_observer", "max_per_service"}
    fields = {field: getattr(one, field) for field in first}
    fields["status"] = out.status(one.status, one.failing, one.in_doubt)
    fields["service"] = ", ".join(one.services) or None
    fields |= {title: at and f"{out.clock(at)} ({out.age(at)} ago)" for title, at in times.items()}
    fields |= {"labels": one.labels, "params": one.params}
    fields |= one.model_dump(include=options, exclude_none=True)
    if one.state_version > 1:
        allowed = f", which version {one.back_to} may have" if one.back_to else ""
        fields["state"] = f"version {one.state_version}{allowed}"
    if one.due_at:
        fields["next try"] = out.clock(one.due_at)
    if one.subscribes or one.backlog or one.parked:
        fields["inbox"] = f"{one.backlog} waiting, {one.parked} parked"
    if one.missed:
        fields["missed"] = f"{one.missed}, while its inbox was full"
    for title, value in fields.items():
        text = "-" if value is None else value if isinstance(value, str) else out.to_json(value)
        yield f"{title:<12} {text}"
    if one.error:
        when = f"   {out.clock(one.error_at)} ({out.age(one.error_at)} ago)" if one.error_at else ""
        yield from (f"last error{when}", *out.indented(one.error))


async def history(name: o.Name, output: o.Output = o.Format.TEXT) -> None:
    """Show what has happened to an observer."""
    async with connect() as client:
        found = await client.history(name)
    rows = (
        (out.clock(x.at), x.event, out.status(x.status, x.failing), x.service, x.epoch, x.reason)
        for x in found
    )
    output.table(found, ("TIME", "EVENT", "STATUS", "SERVICE", "EPOCH", "REASON"), rows)


async def logs(
    name: o.Name,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on with new lines.")] = False,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show an observer's recent log."""
    import asyncio

    from everwatch.cli.client.waiting import poll

    async with connect() as client:
        page = await client.logs(name)
        if output is o.Format.JSON and not follow:
            out.say_json(page.items)
            return
        while out.say(*(text for one in page.items for text in _log(one, output))) and follow:
            await asyncio.sleep(_FOLLOW_EVERY)
            page = await poll(partial(client.logs, name, after=page.next), lambda _: None, None)


def _log(line: "LogLine", output: o.Format) -> list[str]:
    if output is o.Format.JSON:
        return [out.to_json(line)]
    first, _, rest = line.message.partition("\n")
    head = f"{out.clock(line.at)} {line.level:<7} [{line.service} #{line.epoch}] {first}"
    return [head, *(out.indented(rest) if rest else ())]


async def state(
    name: o.Name,
    set: Annotated[list[str] | None, o.pairs(help="Store a key; JSON, or else text.")] = None,
    unset: Annotated[
        list[str] | None, Option(metavar="KEY", help="Delete a key. Repeatable.")
    ] = None,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show an observer's state, or edit it while paused."""
    from everwatch.cli.commands.assignments import assignments, json_or_text

    changes = {k: json_or_text(v) for k, v in assignments("--set", set, nest=False).items()}
    if both := changes.keys() & (unset or ()):
        raise BadParameter(f"{both.pop()!r} is both set and unset")
    changes |= dict.fromkeys(unset or ())
    async with connect(timeout) as client:
        found = await (client.edit_state(name, changes) if changes else client.state(name))
    output.table(found, ("KEY", "VALUE"), ((key, out.to_json(found[key])) for key in sorted(found)))
