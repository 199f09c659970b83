"""Tells a wrong `broker_url` from an outage."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from aiormq.exceptions import AuthenticationError, InvalidFrameError, ProbableAuthenticationError
from yarl import URL

from everwatch.common.rabbitmq.driver import close_behind
from everwatch.common.util.errors import Misconfigured, nearest
from everwatch.common.util.masking import mask

_TLS = {"cafile", "capath", "cadata", "certfile", "keyfile", "no_verify_ssl"}
_OPTIONS = {*_TLS, "auth", "heartbeat", "name", "timeout", "interleave", "happy_eyeballs_delay"}
_NOT_ALLOWED = 530


@contextmanager
def explained(url: URL) -> Iterator[None]:
    """Around dialling: raise `Misconfigured` for what only a change of settings can cure."""
    if problem := _bad_option(url):
        raise _refusal(problem)
    try:
        yield
    except Exception as error:
        if problem := _cause(error):
            raise _refusal(problem) from None
        raise


def _refusal(problem: str) -> Misconfigured:
    return Misconfigured(mask(f"cannot use RabbitMQ ({problem}); check EVERWATCH_BROKER_URL"))


def _bad_option(url: URL) -> str | None:
    """The library would ignore it, even one that asks for more security."""
    for name, value in url.query.items():
        if name not in _OPTIONS:
            return f"unknown option {name!r}{nearest(name, _OPTIONS)}"
        if name in _TLS and url.scheme != "amqps":
            return f"`{name}` needs amqps://"
        if name == "no_verify_ssl" and value.lower() in ("", "false", "no", "off"):
            return "`no_verify_ssl` must be 0 or 1"
    return None


def _cause(error: Exception) -> str | None:
    inner = error.__cause__ or error
    if isinstance(error, ProbableAuthenticationError):
        return f"the user or password is refused: {error.args[0]}"
    if isinstance(error, AuthenticationError):
        return f"`auth` must be one of {error.args[0]}"
    if isinstance(inner, ssl.SSLCertVerificationError):
        return f"its certificate is refused: {inner}"
    if isinstance(inner, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError):
        return None
    if isinstance(inner, ssl.SSLError):
        return f"TLS fails: {inner}"
    if isinstance(error, FileNotFoundError | PermissionError):
        return f"cannot read `cafile`, `certfile` or `keyfile`: {error.strerror}"
    if isinstance(error, InvalidFrameError) and (close := close_behind(error)):
        # The same code also says that a limit on connections is reached, which passes.
        refused = close.reply_code == _NOT_ALLOWED and "limit" not in str(close.reply_text)
        return close.reply_text if refused else None
    return None
