"""What a server's refusal means for the kinds that speak HTTP: give up, wait, or just retry."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from yarl import URL

from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal, RetryAfter
from everwatch.observer_service.builtin.web import HttpError

# For a 429 that names no time, and the most that a server can demand.
DEFAULT_WAIT = 10.0
LONGEST_WAIT = 86400.0
# After each 403 to credentials in a row. That is four tries in the first quarter of an hour, and
# accounts are commonly locked at five.
FORBIDDEN_WAITS = (15.0, 60.0, 300.0, 900.0)

_FORBIDDEN = "forbidden"
_PLAIN_HEADER = re.compile(
    r"accept.*|user-agent|referer|origin|host|cache-control|pragma|content-type|dnt|sec-.*", re.I
)
_SECRET_PARAMETER = re.compile(r"key|token|secret|pass|pwd|auth|sig|session|credential|jwt", re.I)


class Forbidden(RetryAfter):
    """A 403 to credentials. The wait spares one account, so the budget's other users go on."""

    holds_budget = False


def has_credentials(ctx: Context, url: URL, headers: Mapping[str, str]) -> bool:
    """Whether a request says who sends it. Any header may, unless it is known not to."""
    sent = " ".join([str(url), *headers.values()])
    return (
        any(not _PLAIN_HEADER.fullmatch(name) for name in headers)
        or any(_SECRET_PARAMETER.search(name) for name in url.query)
        or ctx.mask(sent, shortest=1) != sent
    )


def refusal(status: int, headers: Mapping[str, str], credentials: bool) -> EverwatchError:
    """The exception for a reply. Headers are looked up in lower case."""
    what, wait = f"the server answered {status}", _wait(status, headers)
    if status == 401 and credentials:
        return Fatal(f"{what}: check the credentials")
    if wait is not None:
        return RetryAfter(min(max(wait, 0), LONGEST_WAIT), what)
    if status == 403 and credentials:
        return Forbidden(FORBIDDEN_WAITS[0], what)
    return HttpError(what)


async def refused(
    ctx: Context, status: int, headers: Mapping[str, str], credentials: bool
) -> EverwatchError:
    """`refusal`, with the 403s counted in the state, where a restart does not reset them."""
    error = refusal(status, headers, credentials)
    return await forbidden(ctx, str(error)) if isinstance(error, Forbidden) else error


async def forbidden(ctx: Context, what: str) -> Forbidden:
    """For credentials that were turned down, with a longer wait for each time in a row."""
    before = ctx.state.get(_FORBIDDEN, 0)
    # The two copies of a pair share the account's tries.
    count = min(before + (2 if ctx._copy.pair else 1), len(FORBIDDEN_WAITS))
    if count != before:
        await ctx._remember(_FORBIDDEN, count)
    return Forbidden(FORBIDDEN_WAITS[count - 1], what)


async def admitted(ctx: Context) -> None:
    """The server has taken a request, so the next 403 is a first one."""
    if _FORBIDDEN in ctx.state:
        await ctx._remember(_FORBIDDEN, None)


def _wait(status: int, headers: Mapping[str, str]) -> float | None:
    """How long the server asks to be left alone."""
    if (wait := _seconds(headers.get("retry-after", ""))) is not None:
        return wait
    # GitHub's form, which many have copied. Some give a time, and some the seconds until it.
    if status in (403, 429) and headers.get("x-ratelimit-remaining") == "0":
        reset = _seconds(headers.get("x-ratelimit-reset", "")) or DEFAULT_WAIT
        return max(reset - time.time() if reset > 1e9 else reset, 1.0)
    return DEFAULT_WAIT if status == 429 else None


def _seconds(text: str) -> float | None:
    try:
        if text.strip().replace(".", "", 1).isdecimal():
            return float(text)
        when = parsedate_to_datetime(text)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
