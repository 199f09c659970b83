"""What the kinds that speak HTTP share: credentials, cookies, TLS and the pool."""

import base64
import functools
import importlib
import ssl
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from yarl import URL

from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.http_limits import HEADER_LIMITS
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal

if TYPE_CHECKING:
    import aiohttp

USER_AGENT = "everwatch"
REDIRECTS = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 10
_TO_TLS = [(("http", 80), ("https", 443)), (("ws", 80), ("wss", 443))]


class HttpError(EverwatchError):
    """The server did not give what was asked for."""


@functools.cache
def tls() -> ssl.SSLContext:
    """One for the process: each loads every root certificate."""
    return ssl.create_default_context()


def load() -> None:
    """Do now what would delay the first request."""
    importlib.import_module("aiohttp")
    tls()


def pool() -> "aiohttp.ClientSession":
    """For `ctx.shared`."""
    import aiohttp

    return session(aiohttp.TCPConnector)


def session(connector: "type[aiohttp.TCPConnector]", **options: Any) -> "aiohttp.ClientSession":
    """It keeps no cookies, which would pass from one observer to the next."""
    import aiohttp

    return aiohttp.ClientSession(
        # With a limit, one slow host would keep the other observers waiting.
        connector=connector(limit=0, ssl=tls()),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": USER_AGENT},
        timeout=aiohttp.ClientTimeout(),
        **HEADER_LIMITS,
        **options,
    )


def parse(url: str) -> URL:
    """One that needs no escaping is sent as it is, since a signature may cover its spelling."""
    return URL(url, encoded=url.isascii() and url.isprintable() and " " not in url)


def target(ctx: Context, url: str, headers: Mapping[str, str]) -> tuple[URL, Mapping[str, str]]:
    """The URL with its user and password moved to a header, where no error will quote them."""
    try:
        parsed = parse(url)
        valid = parsed.host and parsed.port
    except ValueError:
        valid = None
    if not valid:
        raise Fatal("url is not valid; a password in it must be percent-encoded")
    if parsed.user is None and parsed.password is None:
        return parsed, headers
    token = base64.b64encode(f"{parsed.user or ''}:{parsed.password or ''}".encode()).decode()
    ctx.hide(token)
    if parsed.password and len(parsed.password) >= 8:
        ctx.hide(parsed.password)
    if not any(name.lower() == "authorization" for name in headers):
        headers = {**headers, "Authorization": f"Basic {token}"}
    return parsed.with_user(None), headers


def trusts(given: URL, redirected: URL) -> bool:
    """Whether headers meant for one URL may follow a redirect to another."""
    if given.host != redirected.host:
        return False
    before, after = (given.scheme, given.port), (redirected.scheme, redirected.port)
    return before == after or (before, after) in _TO_TLS


class Cookies:
    """Those set along one chain of redirects, which some servers demand back."""

    def __init__(self) -> None:
        self._jar: aiohttp.CookieJar | None = None

    def __bool__(self) -> bool:
        return self._jar is not None

    def keep(self, url: URL, set_cookie: Sequence[str]) -> None:
        if set_cookie:
            import aiohttp

            if self._jar is None:
                # "Unsafe" means that an IP address may set cookies, as in a browser.
                self._jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
            self._jar.update_cookies_from_headers(set_cookie, url)

    def added(self, url: URL, headers: Mapping[str, str]) -> Mapping[str, str]:
        """The headers, with the cookies for this URL over any of the same name."""
        if self._jar is None or not (cookies := self._jar.filter_cookies(url)):
            return headers
        given = ";".join(value for name, value in headers.items() if name.lower() == "cookie")
        pairs = [pair.strip() for pair in given.split(";") if pair.strip()]
        pairs = [pair for pair in pairs if pair.partition("=")[0] not in cookies]
        pairs += [f"{name}={cookie.coded_value}" for name, cookie in cookies.items()]
        others = {name: value for name, value in headers.items() if name.lower() != "cookie"}
        return others | {"Cookie": "; ".join(pairs)}


def explain(error: Exception) -> str:
    """Why a request got no answer."""
    return "no answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
