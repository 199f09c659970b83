"""`everwatch items`."""

from typing import Annotated

from typer import BadParameter, Option

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands import progress
from everwatch.cli.commands.connection import connect


def _items(help: str) -> object:
    return Option(metavar="ITEM", help=f"{help} Repeatable.")


async def items(
    name: o.Name,
    add: Annotated[list[str] | None, _items("Add an item.")] = None,
    remove: Annotated[list[str] | None, _items("Remove an item.")] = None,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List a group's items with their observers, or change them as it runs."""
    wait = wait or timeout is not None
    if wait and not (add or remove):
        raise BadParameter("there is nothing to wait for without --add or --remove")
    async with connect(timeout) as client:
        if not (add or remove):
            found = await client.items(name)
            output.table(found, ("ITEM", "OBSERVER"), ((x.item, x.observer) for x in found))
            return
        changed = await client.change_items(name, add=add or (), remove=remove or ())
        if wait:
            await progress.observers(client, [name], timeout)
    added = out.count(changed.added, "item")
    output.say(changed, f"{name}: {added} added, {changed.removed:,} removed")
