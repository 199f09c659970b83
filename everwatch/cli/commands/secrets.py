"""`everwatch secret`: the stored secrets."""

import sys
from getpass import getpass
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from everwatch.cli import output as out
from everwatch.cli.commands import options as o
from everwatch.cli.commands.connection import connect
from everwatch.common.util.errors import EverwatchError

if TYPE_CHECKING:
    from everwatch.common.api import SecretChanged

HELP = "Set, list and delete stored secrets."
Name = Annotated[str, Argument(metavar="NAME", help="As in ${secret:NAME}.")]


def _read_value(name: str) -> str:
    from everwatch.common.api import MAX_SECRET_LENGTH

    if sys.stdin.isatty():
        return getpass(f"Value of {name}: ")
    # Enough for the manager to see that it is too long.
    data = sys.stdin.buffer.read(4 * MAX_SECRET_LENGTH + 12)
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise EverwatchError("the value is not UTF-8 text; encode it, such as in base64") from None


def _tell(changed: "SecretChanged", done: str, output: o.Format) -> None:
    restarts = f"; restart ordered for {out.count(changed.restarted, 'observer')}"
    output.say(changed, f"{done} {changed.name}{restarts if changed.restarted else ''}")


async def set_(name: Name, output: o.Output = o.Format.TEXT) -> None:
    """Store a secret, from standard input or a prompt."""
    value = _read_value(name)
    async with connect() as client:
        _tell(await client.set_secret(name, value), "set", output)


async def delete(name: Name, output: o.Output = o.Format.TEXT) -> None:
    """Remove a stored secret."""
    async with connect() as client:
        _tell(await client.delete_secret(name), "deleted", output)


async def list_(output: o.Output = o.Format.TEXT) -> None:
    """List the stored secrets, without their values."""
    async with connect() as client:
        found = await client.secrets()
    rows = ((s.name, out.age(s.changed_at), s.key_id) for s in found)
    output.table(found, ("NAME", "AGE", "KEY"), rows)


async def rekey(output: o.Output = o.Format.TEXT) -> None:
    """Encrypt every stored secret with the first key."""
    async with connect() as client:
        done = await client.rekey()
    output.say(done, f"moved {out.count(done.count, 'secret')}; all now use the key {done.key_id}")


COMMANDS = (set_, list_, delete, rekey)
