"""HTTP to the manager, as plain JSON. It loads no models, so that `list` starts quickly."""

import gc
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from decimal import Decimal
from typing import Any, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from everwatch.cli.client.errors import Refused, Unreachable
from everwatch.common.model import numbers
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.http_limits import HEADER_LIMITS
from everwatch.common.util.loops import ahead

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8470"
PAGE = 10_000
_NETWORK = (aiohttp.ClientError, OSError)
# Shorter than a server's own, so that no request goes to a connection that it is closing.
_KEEP_ALIVE = 4.0


def locate(url: str | None, token: str | None) -> tuple[URL, str]:
    """The manager's address and token: as given, from the environment, or of a running dev."""
    url = url or os.environ.get("EVERWATCH_URL")
    token = (token or os.environ.get("EVERWATCH_TOKEN", "")).strip()
    if not (url and token) and sys.platform == "linux":
        from everwatch.cli.client.discovery import find_dev

        # A dev's token goes to that dev alone.
        if (dev := find_dev()) and (not url or url.rstrip("/") == dev.url):
            url, token = dev.url, token or dev.token
    if not (url or token):
        raise Unreachable(
            "no manager found; set EVERWATCH_URL and EVERWATCH_TOKEN, or start `everwatch dev`"
        )
    if not token:
        raise EverwatchError("EVERWATCH_TOKEN is not set; set it to the manager's token")
    if not token.isprintable():
        raise EverwatchError("the token holds a control character; check EVERWATCH_TOKEN")
    return _parse(url or DEFAULT_URL), token


def _parse(text: str) -> URL:
    # No message repeats the text: a password may be anywhere in a broken URL.
    invalid = EverwatchError(f"the manager's URL is not valid; write it like {DEFAULT_URL}")
    try:
        url = URL(text.strip())
    except ValueError:
        raise invalid from None
    if "@" in text:
        raise EverwatchError("the manager's URL takes no user or password; set EVERWATCH_TOKEN")
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise invalid
    return url


def segment(name: str) -> str:
    """A name as one part of a path. One that would lead to another path names nothing."""
    if not name.strip(".") or "/" in name:
        raise Refused(f"{name!r} is not a name", 404)
    return quote(name, safe="", errors="replace")


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return numbers.fields_of(value, exclude_unset=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


def encode(body: Any) -> bytes:
    try:
        # msgspec's own JSON would have null for NaN, and text for a `Decimal`.
        plain = msgspec.to_builtins(body, builtin_types=(Decimal, numbers.Number), enc_hook=_plain)
        return numbers.dump(plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"cannot send this as JSON: {error}") from None


@contextmanager
def _uncollected() -> Iterator[None]:
    """Searching a long list's new objects for garbage takes longer than making them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _Page(msgspec.Struct):
    items: msgspec.Raw
    next: str | None = None


class Transport:
    """A pool of connections to one manager, opened on first use."""

    def __init__(
        self, url: str | None, token: str | None, timeout: float = 120.0, size: int = 100
    ) -> None:
        self._size = size
        self.url, self._token = locate(url, token)
        self._prefix = str(self.url).rstrip("/") + "/v1/"
        self._timeout = aiohttp.ClientTimeout(sock_connect=min(timeout, 10.0), sock_read=timeout)
        self._session: aiohttp.ClientSession | None = None

    def another(self, size: int, timeout: float) -> "Transport":
        """A second pool to the same manager."""
        return Transport(str(self.url), self._token, timeout, size)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> bytes:
        """The JSON of a successful reply. A query value that is None or False is left out."""
        try:
            async with await self._send(method, path, body, headers, query) as response:
                data = await response.read()
        except _NETWORK as error:
            raise self._unreachable(error) from None
        if response.status >= 300 or response.content_type != "application/json":
            raise self._refusal(response, data)
        return data

    async def items(
        self, path: str, read: Callable[[Any], Iterable[T]], /, **query: Any
    ) -> list[T]:
        """Every item of a paged reply. `read` gets each page's as a JSON array."""
        found: list[T] = []
        async with aclosing(ahead(self._pages(path, query))) as pages:
            async for page in pages:
                with _uncollected():
                    found += read(page.items)
        return found

    async def _pages(self, path: str, query: dict[str, Any]) -> AsyncIterator[_Page]:
        while True:
            yield (page := msgspec.json.decode(await self.call("GET", path, **query), type=_Page))
            if page.next is None:
                return
            query["after"] = page.next

    async def stream(
        self, method: str, path: str, body: Any, **query: Any
    ) -> AsyncGenerator[bytes]:
        """The lines of a reply, as they come."""
        try:
            async with await self._send(method, path, body, None, query) as response:
                if response.status >= 300 or "json" not in response.content_type:
                    raise self._refusal(response, await response.read())
                rest = b""
                async for chunk in response.content.iter_any():
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        yield line
        except _NETWORK as error:
            raise self._unreachable(error) from None

    async def _send(
        self,
        method: str,
        path: str,
        body: Any,
        headers: Mapping[str, str] | None,
        query: Mapping[str, Any],
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=self._size, keepalive_timeout=_KEEP_ALIVE),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=self._timeout,
                **HEADER_LIMITS,
                headers={
                    "Authorization": f"Bearer {self._token}",
                    "Content-Type": "application/json",
                    "Accept-Encoding": "identity",
                },
            )
        given = {
            key: "true" if value is True else value
            for key, value in query.items()
            if value is not None and value is not False
        }
        # The URL would silently lose text that is not UTF-8, and so select something else.
        encode(given)
        return await self._session.request(
            method,
            URL(self._prefix + path, encoded=True),
            params=given or None,
            data=body if body is None or isinstance(body, bytes) else encode(body),
            headers=headers,
            allow_redirects=False,
        )

    def _unreachable(self, error: Exception) -> Unreachable:
        if isinstance(error, aiohttp.ClientConnectorError):
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else str(error.os_error)
        elif isinstance(error, TimeoutError):
            cause = "it did not answer in time"
        elif isinstance(error, aiohttp.ClientResponseError):
            cause = "the answer is not HTTP"
        else:
            cause = "the connection was lost"
        return Unreachable(
            f"cannot reach the manager at {self.url}: {cause}; "
            "check that it runs, and EVERWATCH_URL"
        )

    def _refusal(self, response: aiohttp.ClientResponse, data: bytes) -> EverwatchError:
        from everwatch.common.api import Problem

        try:
            problem = Problem.model_validate_json(data)
        except ValueError:
            said = f"{self.url} answered with HTTP {response.status}"
            if response.status in (413, 500):
                return Refused(f"{said}; see its log", response.status)
            return Unreachable(f"{said}, but not as a manager does; check EVERWATCH_URL")
        return Refused(problem.detail, response.status, problem.errors)
