"""The commands for services and what they offer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands import progress
from everwatch.cli.commands.connection import connect
from everwatch.common.util.errors import EverwatchError, nearest

if TYPE_CHECKING:
    from everwatch.common.api import Incident, Kind, PoolSummary, Service

_INCIDENTS = 5


async def services(
    all: Annotated[bool, Option("--all", "-a", help="Earlier records of a name too.")] = False,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List services, their load and their room."""
    async with connect() as client:
        found = await client.services(all=all)
        if output is o.Format.JSON:
            out.say_json(found)
            return
        overview = await client.overview()
    titles = "NAME", "STATUS", "POOL", "VERSION", "LOAD", "CPU", "MEMORY", "HOST", "PID", "REASON"
    out.table(titles, map(_service_row, found))
    troubles = [f"{x.detail}. On hold: {'; '.join(x.on_hold)}" for x in overview.troubles]
    incidents = [*map(_incident_line, overview.incidents[:_INCIDENTS])]
    for lines in (troubles, incidents, [*map(_pool_line, overview.pools)]):
        if lines:
            out.say("", *lines)


def _incident_line(one: "Incident") -> str:
    back = f"; back at {out.clock(one.ended_at)}" if one.ended_at else ""
    return f"{out.clock(one.at)}  {one.detail}{back}"


def _service_row(one: "Service") -> tuple[Any, ...]:
    usage = f"{one.running}/{one.capacity}", f"{one.cpu:.0f}%", f"{one.memory / 2**20:.0f} MiB"
    shown = (None, None, None) if one.status in ("dead", "stopped") else usage
    about = one.name, one.status, one.pool, one.version or None
    return *about, *shown, one.host, one.pid, one.reason


def _pool_line(pool: "PoolSummary") -> str:
    load = f"{pool.running:,} of {pool.capacity:,} slots in use, {pool.waiting:,} waiting"
    for number, what in ((pool.failing, "failing"), (pool.in_doubt, "in doubt")):
        load += f", {number:,} {what}" if number else ""
    verdict, why = (
        ("has room", "") if pool.survives_loss else ("has NO room", f" ({pool.uncovered})")
    )
    return f"pool {pool.name}: {load}; {verdict} to lose a service{why}"


async def kinds(
    name: Annotated[
        str | None,
        Argument(metavar="[KIND]", help="Show its parameters.", autocompletion=o.kind_names),
    ] = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List the kinds that services can run."""
    async with connect() as client:
        known = await client.kinds()
    found = [kind for kind in known if name in (None, kind.name)]
    if name is not None and not found:
        raise EverwatchError(f"unknown kind {name!r}{nearest(name, {k.name for k in known})}")
    if output is o.Format.JSON:
        out.say_json(found)
    elif name is None:
        rows = ((k.name, k.pool, k.services, k.description.partition("\n")[0]) for k in found)
        out.table(("NAME", "POOL", "SERVICES", "DESCRIPTION"), rows)
    else:
        for kind in found:
            out.say(f"{kind.name}, in pool {kind.pool}", *out.indented(kind.description), "")
            out.table(("PARAMETER", "TYPE", "DEFAULT", "DESCRIPTION"), _parameters(kind))


def _parameters(kind: "Kind") -> Iterator[tuple[Any, ...]]:
    for key, schema in kind.params_schema.get("properties", {}).items():
        default = out.to_json(schema["default"]) if "default" in schema else None
        required = key in kind.params_schema.get("required", ())
        yield key, _type(schema), "required" if required else default, schema.get("description", "")


def _type(schema: dict[str, Any]) -> str:
    if options := schema.get("anyOf"):
        return "|".join(map(_type, options))
    if choices := schema.get("enum"):
        return "|".join(map(str, choices))
    return str(schema.get("type") or schema.get("$ref", "any").rpartition("/")[2])


async def drain(
    service: Annotated[
        str, Argument(metavar="SERVICE", help="Its name.", autocompletion=o.service_names)
    ],
    undo: Annotated[bool, Option("--undo", help="Let it take work again.")] = False,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Move a service's observers to the others."""
    async with connect(timeout) as client:
        found = await client.drain(service, undo=undo)
        if (wait or timeout is not None) and not undo:
            found = await progress.drained(client, found, timeout)
    why = f"; {found.reason}" if found.status == "draining" and not found.covered else ""
    running = out.count(found.running, "observer")
    output.say(found, f"{found.name} is {found.status}, with {running}{why}")


async def rebalance(
    pool: Annotated[str | None, Option(help="Only this pool.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the moves.")] = False,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Even the load, with the fewest moves."""
    wait = (wait or timeout is not None) and not dry_run
    async with connect(timeout) as client:
        plan = await client.rebalance(pool, dry_run=dry_run)
        if wait:
            await progress.moved(client, plan.names, timeout)
    verb = "would move" if dry_run else "moved" if wait else "moving"
    moves = [f"{verb} {move.count:,} from {move.source} to {move.target}" for move in plan.moves]
    output.say(plan, *moves or ["the load is even; nothing to move"])
