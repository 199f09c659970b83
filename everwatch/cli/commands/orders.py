"""The commands that create, stop, pause, resume and restart observers."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands import progress
from everwatch.cli.commands.connection import connect, stale_code

if TYPE_CHECKING:
    from everwatch.common.api import Ordered
    from everwatch.common.model.lifecycle import Verb

Names = Annotated[
    list[str] | None,
    Argument(metavar="[NAME]...", help="The observers.", autocompletion=o.observer_names),
]


async def create(
    name: Annotated[str, Argument(metavar="NAME", help="A name that no observer has.")],
    kind: Annotated[str, Option("--kind", "-k", help="What to run.", autocompletion=o.kind_names)],
    param: o.Param = None,
    params: o.Params = None,
    label: Annotated[list[str] | None, o.pairs("--label", "-l", help="A label.")] = None,
    pool: Annotated[str | None, Option(help="The pool of services to run in.")] = None,
    retry: Annotated[list[str] | None, o.pairs(help="A field of the retry policy.")] = None,
    stall_after: Annotated[float | None, o.duration("Restart it after this long silent.")] = None,
    budget: Annotated[str | None, Option(help="The rate budget that its starts draw on.")] = None,
    isolation: Annotated[
        Literal["shared", "process"] | None, Option(help="Whether it has a process to itself.")
    ] = None,
    subscribe: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Topics for its inbox. Repeatable.")
    ] = None,
    active: o.Active = None,
    batch: Annotated[bool, Option("--batch", help="Send waiting events as one message.")] = False,
    items: o.Items = None,
    per_observer: Annotated[
        int | None, Option(help="Make it a group with so many items each.")
    ] = None,
    max_per_service: Annotated[
        int | None, Option(help="The most of its copies on a service.")
    ] = None,
    standby: Annotated[bool, Option("--standby", help="Run a second copy elsewhere.")] = False,
    restore: Annotated[
        bool, Option("--restore", help="Take over the state of the last one of this name.")
    ] = False,
    allow_pending: o.AllowPending = False,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Create an observer."""
    from everwatch.cli.commands.assignments import assignments, parameters
    from everwatch.cli.manifests.entries import EntryTypes

    given = {
        "name": name,
        "kind": kind,
        "params": parameters(params, param),
        "labels": assignments("-l", label, nest=False),
        "retry": assignments("--retry", retry) or None,
        "subscribes": subscribe or None,
        "items": items or None,
        "per_observer": per_observer,
        "max_per_service": max_per_service,
        "standby": standby or None,
        "batch": batch or None,
        "active": active[0] if active and len(active) == 1 else active or None,
    } | {"pool": pool, "stall_after": stall_after, "budget": budget, "isolation": isolation}
    async with connect(timeout) as client:
        entry = EntryTypes(await client.kinds()).entry(
            {k: v for k, v in given.items() if v is not None}
        )
        made = await client.create(**entry, allow_pending=allow_pending, restore=restore)
        if wait or timeout is not None:
            await progress.observers(client, [made.name], timeout)
            made = await client.show(made.name)
    place = f" on {', '.join(made.services)}" if made.services else f": {made.reason}"
    why = f": {made.reason}" if made.status == "inactive" else ""
    status = out.status(made.status, made.failing, made.in_doubt)
    output.say(made, f"{made.name} is {status}{place}{why}")


def _order_command(verb: "Verb", done: str, help: str) -> Callable[..., Awaitable[None]]:
    async def command(
        names: Names = None,
        selector: o.SelectorFlag = None,
        wait: o.Wait = False,
        timeout: o.Timeout = None,
        output: o.Output = o.Format.TEXT,
    ) -> None:
        if bool(names) == bool(selector):
            raise BadParameter("give either names or -l SELECTOR")

        wait = wait or timeout is not None
        async with connect(timeout) as client:
            if verb in ("resume", "restart") and (warning := stale_code()):
                out.note(warning)
            ordered = await client.order(verb, *names or (), selector=o.selector_of(selector))
            if wait:
                starting = verb in ("resume", "restart")
                await progress.observers(client, ordered.names, timeout, starting=starting)
        output.say(ordered, _summary(ordered, verb, done if wait else f"{verb} ordered for"))

    command.__name__, command.__doc__ = verb, help
    return command


async def downgrade(
    to: Annotated[int, Option(metavar="VERSION", min=1, help="The version to go back to.")],
    names: Names = None,
    selector: o.SelectorFlag = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Let an earlier version of their kind have observers' state."""
    if bool(names) == bool(selector):
        raise BadParameter("give either names or -l SELECTOR")

    async with connect() as client:
        ordered = await client.downgrade(*names or (), to=to, selector=o.selector_of(selector))
    output.say(ordered, _summary(ordered, "downgrade", f"version {to} may now run"))


def _summary(ordered: "Ordered", verb: str, done: str) -> str:
    total = len(ordered.names)
    if not total:
        return "no observer matches"
    who = ordered.names[0] if total == 1 else out.count(total, "observer")
    acted = ordered.changed - ordered.paused - ordered.ended
    if acted == total:
        return f"{done} {who}"
    rest = {
        "still paused, until `everwatch resume`": ordered.paused,
        "no longer paused, but completed or failed; `everwatch restart` runs it": ordered.ended,
        "stopped": ordered.stopped,
    }
    if not any(rest.values()):
        if not acted:
            return f"nothing to {verb}: {who} needed no change"
        return f"{done} {acted:,} of {who}; the others needed no change"
    if total == 1:
        return f"{who} is {max(rest, key=rest.__getitem__)}"
    parts = (f"{number:,} {what}" for what, number in rest.items() if number)
    return "; ".join([f"{done} {acted:,} of {who}", *parts])


stop = _order_command("stop", "stopped", "Stop observers for good, and free their names.")
pause = _order_command("pause", "paused", "Stop observers for now, and keep their state.")
resume = _order_command("resume", "resumed", "Start paused observers again.")
restart = _order_command("restart", "restarted", "Restart observers, failed ones too.")
