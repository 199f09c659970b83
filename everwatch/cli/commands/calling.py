"""The command that calls an observer."""

from typing import Annotated

from typer import Argument

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands.connection import connect


async def call(
    name: o.Name,
    method: Annotated[str, Argument(metavar="METHOD", help="As given to ctx.serve.")],
    data: Annotated[str, Argument(metavar="[JSON]", help="The handler's argument.")] = "null",
    timeout: Annotated[float | None, o.duration("How long to wait for the reply: 10s.")] = None,
    output: o.Output = o.Format.JSON,
) -> None:
    """Call a method of a running observer, and print its reply as JSON."""
    from everwatch.cli.commands.assignments import data_argument
    from everwatch.common.model.calls import TIMEOUT

    value = data_argument("JSON", data)
    async with connect() as client:
        patience = TIMEOUT if timeout is None else timeout
        out.say_json(await client.call(name, method, value, timeout=patience))
