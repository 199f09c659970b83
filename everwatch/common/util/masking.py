"""Keeps secrets and URL passwords out of text that leaves the process."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from everwatch.common.util.known_secrets import Secrets, occurrences
from everwatch.common.util.nested import mapped

MASK = "***"
# Not one that is escaped: see `references`.
SECRET_REFERENCE = re.compile(r"(?<!\$)(?:\$\$)*+\$\{secret:([^{}]*)\}")
SECRET_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")
SECRET_NAME_RULE = "a secret's name is 1 to 100 of A-Z a-z 0-9 _ -, and does not start with -"
# Of a query parameter, a header or a variable.
CREDENTIAL_NAME = (
    r"[\w.-]{0,60}(?:key|token|secret|pass(?:word|wd|phrase)?|pwd|auth|authorization"
    r"|sig|signature|session(?:[-_]?id)?|credentials?|jwt|appid)"
)

# Up to the last @ of the authority, as URL parsers read it.
_USERINFO = re.compile(r"(://[^\s/?#:]{0,500}:)([^\s/?#]{1,2000})(?=@)")
# A password with a bare / ? # or space. The URL is not valid, but is stored and shown all the same.
_USER = r"://(?:[\w.%+@-]{0,500}+|\$\{secret:[\w-]{1,100}\}):"
_UNESCAPED = re.compile(rf"({_USER})((?:(?!{_USER})[^\n@]){{1,2000}}+)(?=@([^\s@]{{0,300}}@?))")
_PORT = re.compile(r"""[1-9]\d{0,4}(?=[\s/?#"',:;)]|\$?\{)""")
_WEB = ("http", "https", "ws", "wss")
# What follows an @: a host with its port or path, and one that could hardly be anything else.
_AUTHORITY = re.compile(r"[\w.-]+:\w|(?:[a-z][\w.-]*|[\d.]{7,})/", re.IGNORECASE)
_SERVER = re.compile(r"[\w.-]+(?:\.[a-z]|:\d)|(?:\d+\.){3}\d|\[", re.IGNORECASE)
_NO_USER = re.compile(r"localhost|(?:\d+\.){3}\d+")
_PARAMETER = re.compile(r"([?&]password=)([^\s&#'\"]+)", re.IGNORECASE)
_KEY = re.compile(rf"""([?&]{CREDENTIAL_NAME}=)([^\s&#'"]+)""", re.IGNORECASE)
_TEXT = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:)?')

_ours = Secrets()
# The secrets of whoever is writing, or None if that is nobody in particular.
writers_secrets: Callable[[], Iterable[str] | None] = lambda: None  # noqa: E731


def hide(secret: str) -> None:
    """Mask a value of the process's own from now on."""
    _ours.add(secret)


def mask(text: str) -> str:
    """The text without known secrets and URL passwords."""
    kept, end = [], 0
    for start, stop in sorted(occurrences(text, writers_secrets())):
        # Secrets that overlap become one mask, which leaves no part of either.
        if start >= end:
            kept += [text[end:start], MASK]
        end = max(end, stop)
    return str(_mask_url("".join(kept) + text[end:]))


def mask_passwords(text: str) -> str:
    """The text without URL passwords. A reference to a secret is no password, and stays."""
    if "://" not in text:
        return text
    return _PARAMETER.sub(_blank, _USERINFO.sub(_blank, _UNESCAPED.sub(_blank_unescaped, text)))


def mask_urls(value: Any) -> Any:
    """A JSON value without URL passwords, and without query parameters such as `api_key`."""
    return mapped(value, _mask_url)


def _mask_url(value: Any) -> Any:
    has_url = isinstance(value, str) and may_hold_any(value)
    return _KEY.sub(_blank, mask_passwords(value)) if has_url else value


def mask_json(text: str, keys: dict[str, str] | None = None) -> str:
    """As `mask_urls`, text by text, so that numbers keep their digits, and with `mask_key`."""
    if not may_hold_any(text):
        return text
    return _TEXT.sub(partial(_masked_text, {} if keys is None else keys), text)


def mask_key(key: str, keys: dict[str, str]) -> str:
    """`keys` gathers how the masked ones are shown: numbered, since some may look alike."""
    shown = _mask_url(key)
    return key if shown == key else keys.setdefault(key, f"{shown} ({len(keys) + 1})")


def json_keys(text: str) -> list[str]:
    return [json.loads(match[1]) for match in _TEXT.finditer(text) if match[2]]


def may_hold_any(text: str) -> bool:
    return "://" in text and ("@" in text or "=" in text)


def _masked_text(keys: dict[str, str], match: re.Match[str]) -> str:
    if "://" not in match[0]:
        return match[0]
    text = json.loads(match[1])
    shown = mask_key(text, keys) if match[2] else _mask_url(text)
    return json.dumps(shown, ensure_ascii=False) + (match[2] or "")


def _blank_unescaped(match: re.Match[str]) -> str:
    web = match.string.endswith(_WEB, 0, match.start())
    return match[1] + MASK if _is_password(match[1][3:-1], match[2], match[3], web) else match[0]


def _is_password(before: str, middle: str, after: str, web: bool) -> bool:
    """Whether `://before:middle@after` is a login, or an address that an @ happens to follow.

    `//me:123/ab@host` can be read both ways. In doubt it is a login: a mask too many costs less.
    """
    if middle.startswith(("{", "${")):
        return False
    port, authority = _PORT.match(middle), bool(_AUTHORITY.match(after))
    if not port or int(port[0]) > 65535:
        # As in "cannot reach http://host: tell ann@example.com".
        return authority or middle[0] not in " \t\"',"
    if _NO_USER.fullmatch(before):
        return False
    if middle.count(" ") > 1 or middle[port.end()] in "\"'{$":
        return authority
    # Only the web's addresses commonly hold an @: ?to=ann@example.com, /@ann and /btc@trade.
    if web and "=" in middle.rpartition(" ")[2].partition("?")[2]:
        return authority and bool(_SERVER.match(after))
    if web and middle.endswith("/"):
        return bool(_SERVER.match(after))
    if web and ("." in before or before.startswith("$")):
        return bool(_SERVER.match(after)) or (authority and not after.endswith("@"))
    return True


def _blank(match: re.Match[str]) -> str:
    password = match[2]
    if match[1].endswith("${secret:"):
        # The user name is a reference, and its colon is not the one before the password.
        user, colon, password = password.partition(":")
        return match[1] + user + colon + (_hidden(password) if colon else "")
    return match[1] + _hidden(password)


def _hidden(password: str) -> str:
    return password if SECRET_REFERENCE.fullmatch(password) else MASK


def storable(text: str, limit: int) -> str:
    """Masked text that Postgres takes, cut in the middle if it is longer than the limit."""
    text = mask(text).replace("\0", "\\0").encode(errors="backslashreplace").decode()
    half = limit // 2 - 2
    return text if len(text) <= limit else f"{text[:half]} … {text[-half:]}"
