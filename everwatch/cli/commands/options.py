"""Arguments and flags that several commands take."""

from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from everwatch.cli.output import Format as Format
from everwatch.common.util.errors import EverwatchError


def _names_in(path: str, **query: Any) -> list[str]:
    import asyncio

    import msgspec

    from everwatch.cli.client.transport import Transport
    from everwatch.cli.commands.connection import address

    async def fetch() -> bytes:
        async with Transport(*address(), timeout=2.0) as http:
            return await http.call("GET", path, **query)

    # An error would land in the middle of the line that the user is typing.
    with suppress(EverwatchError):
        return sorted({one["name"] for one in msgspec.json.decode(asyncio.run(fetch()))["items"]})
    return []


def observer_names(incomplete: str) -> list[str]:
    return _names_in("observers", q=incomplete or None, limit=10_000)


def kind_names() -> list[str]:
    return _names_in("kinds")


def service_names() -> list[str]:
    return _names_in("services")


def seconds(text: str) -> float:
    from everwatch.common.util.units import parse_duration

    try:
        return float(str(parse_duration(text)))
    except ValueError as error:
        raise BadParameter(str(error)) from None


def selector_of(parts: list[str] | None) -> str | None:
    """Repeated flags narrow the selection. An empty one is usually an unset shell variable."""
    if parts and not all(part.strip(", ") for part in parts):
        raise BadParameter("the selector is empty", param_hint="-l")
    return ",".join(parts) if parts else None


def _hours(text: str) -> str:
    from everwatch.common.model import hours

    try:
        hours.parse(text)
    except ValueError as error:
        raise BadParameter(str(error)) from None
    return text


def duration(help: str) -> Any:
    return Option(parser=seconds, metavar="DURATION", help=help)


def pairs(*flags: str, help: str) -> Any:
    return Option(*flags, metavar="KEY=VALUE", help=f"{help} Repeatable.")


Name = Annotated[str, Argument(metavar="NAME", help="The observer.", autocompletion=observer_names)]
Output = Annotated[Format, Option("--output", "-o", help="The form of the result.")]
SelectorFlag = Annotated[
    list[str] | None,
    Option("--selector", "-l", metavar="SELECTOR", help="By labels: site=a,tier!=free,beta,!old."),
]
Wait = Annotated[bool, Option("--wait", help="Return once it has taken effect.")]
Timeout = Annotated[float | None, duration("How long to wait: 60s. Implies --wait.")]
AllowPending = Annotated[
    bool, Option("--allow-pending", help="Wait for room, where there is none now.")
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE_OR_FILE", help="Code that defines kinds. Repeatable."),
]
Items = Annotated[
    list[str] | None, Option("--item", metavar="ITEM", help="One of its items. Repeatable.")
]
Active = Annotated[
    list[str] | None,
    Option(
        parser=_hours,
        metavar="HOURS",
        help="When it runs: 'Mon-Fri 09:00-17:30 Europe/Berlin'. Repeatable.",
    ),
]
Param = Annotated[list[str] | None, pairs("--param", "-p", help="A parameter; dotted keys nest.")]
Params = Annotated[str | None, Option(metavar="JSON", help="Parameters, as one JSON object.")]
