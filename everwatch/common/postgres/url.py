"""Reads the URL that `psql` takes.

asyncpg knows only some of libpq's parameters, and sends the others to the server as settings. So
each is passed on, applied by us, ignored because it changes nothing here, or refused by name.
"""

import configparser
import logging
import os
import re
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlencode

from everwatch.common.util.errors import EverwatchError, nearest

CONNECT_TIMEOUT = 3.0

_PASSED = {
    "dbname", "user", "password", "passfile", "sslmode", "sslcert", "sslkey", "sslpassword",
    "sslrootcert", "sslcrl", "sslnegotiation", "ssl_min_protocol_version",
    "ssl_max_protocol_version", "target_session_attrs", "krbsrvname", "gsslib",
}  # fmt: skip
_SETTINGS = {"application_name", "options"}
_FILES = {"sslcert", "sslkey", "sslrootcert", "sslcrl"}
_TCP = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_APPLIED = {"host", "hostaddr", "port", "service", "connect_timeout", "keepalives", "requiressl"}
_IGNORED = {
    "client_encoding", "fallback_application_name", "load_balance_hosts", "max_protocol_version",
    "sslcompression",
}  # fmt: skip
# The values that we can live up to. With none, the parameter is refused outright.
_ONLY: dict[str, tuple[str, ...]] = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "channel_binding": ("disable", "prefer", "require"),
    "target_session_attrs": ("any", "read-write", "primary"),
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslsni": ("1",),
    "sslcertmode": ("allow",),
    "replication": ("0", "false", "no", "off"),
    "min_protocol_version": ("3.0",),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"), ()),
    **dict.fromkeys(("scram_client_key", "scram_server_key", "oauth_issuer", "oauth_scope"), ()),
    **dict.fromkeys(("oauth_client_id", "oauth_client_secret"), ()),
}
_KNOWN = {*_PASSED, *_SETTINGS, *_TCP, *_APPLIED, *_IGNORED, *_ONLY}
_VARIABLES = {name: "PG" + name.replace("_", "").upper() for name in _KNOWN} | {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
_URL = re.compile(r"\w+://(?:([^:@/]*)(?::([^@/]*))?@)?([^/?@]*)(?:/([^?@]*))?(?:\?(.*))?")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?")


@dataclass(frozen=True)
class Target:
    """Where and how to connect."""

    # A URL for asyncpg for each host. It would wait for a silent host without trying the next.
    hosts: list[str] = field(repr=False)
    timeout: float
    settings: dict[str, str]
    files: dict[str, str]
    # The arguments of `setsockopt`.
    tcp: list[tuple[int, int, int]]


def parse(url: str, environment: Mapping[str, str] = os.environ) -> Target:
    """As in libpq, the URL counts first, then its service's entry, then the `PG*` variables."""
    given = _split(url)
    ambient = {name: environment.get(variable, "") for name, variable in _VARIABLES.items()}
    entry = _service(given.get("service") or ambient["service"], environment)
    values = {name: value for name, value in (ambient | entry | given).items() if value}
    _check(values)
    _settle_tls(values)
    addresses = _addresses(values)
    if len(addresses) > 1:
        values["target_session_attrs"] = "read-write"
    passed = {name: value for name, value in values.items() if name in _PASSED}
    seconds = _number(values, "connect_timeout", 0)
    return Target(
        [f"postgresql://?{urlencode(passed | address)}" for address in addresses],
        seconds if seconds > 0 else CONNECT_TIMEOUT,
        {name: value for name, value in values.items() if name in _SETTINGS},
        {name: value for name, value in values.items() if name in _FILES},
        _tcp_options(values),
    )


def _refusal(problem: str) -> EverwatchError:
    return EverwatchError(f"EVERWATCH_DATABASE_URL, or a PG* variable: {problem}")


def _split(url: str) -> dict[str, str]:
    # Quotes nothing: any part may be a piece of a password that broke the URL.
    broken = EverwatchError(
        "EVERWATCH_DATABASE_URL is not a valid URL; percent-encode the password"
    )
    if not (parts := _URL.fullmatch(url)):
        raise broken
    user, password, hosts, database, query = parts.groups("")
    addresses = [found for each in hosts.split(",") if (found := _HOST.fullmatch(each))]
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if len(addresses) <= hosts.count(",") or not all(
        sign and name.isidentifier() for name, sign, _ in pairs
    ):
        raise broken
    values = {"user": user, "password": password, "dbname": database}
    values["host"] = ",".join(each[1] or each[2] for each in addresses)
    if any(each[3] for each in addresses):
        values["port"] = ",".join(each[3] or "" for each in addresses)
    for name, _, value in pairs:
        # libpq takes this spelling of JDBC's too.
        values |= {"sslmode": "require"} if (name, value) == ("ssl", "true") else {name: value}
    return {name: unquote(value) for name, value in values.items() if value}


def _service(name: str, environment: Mapping[str, str]) -> dict[str, str]:
    if not name:
        return {}
    path = Path(environment.get("PGSERVICEFILE", "~/.pg_service.conf")).expanduser()
    services = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        services.read(path, encoding="utf-8")
        return dict(services[name])
    except (KeyError, ValueError, configparser.Error):
        raise _refusal(f"cannot read the service {name!r} from {path}") from None


def _check(values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if name not in _KNOWN:
            raise _refusal(f"unknown parameter {name!r}{nearest(name, _KNOWN)}")
        if _ONLY.get(name) == ():
            raise _refusal(f"`{name}` is not supported; remove it")
        if value not in _ONLY.get(name, (value,)):
            raise _refusal(f"`{name}` must be {' or '.join(_ONLY[name])}")


def _settle_tls(values: dict[str, str]) -> None:
    if values.get("requiressl") == "1":
        values.setdefault("sslmode", "require")
    if values.get("channel_binding") == "require":
        if values.get("sslmode") == "disable":
            raise _refusal("`channel_binding=require` needs TLS, which `sslmode=disable` forbids")
        # asyncpg cannot bind. Checking the server's certificate keeps out the same impostor.
        if values.get("sslmode") not in ("verify-ca", "verify-full"):
            values.setdefault("sslrootcert", "system")
        values["sslmode"] = "verify-full"
        _tell_of_binding()
    if values.get("sslrootcert") == "system":
        if values.setdefault("sslmode", "verify-full") != "verify-full":
            raise _refusal("`sslrootcert=system` needs `sslmode=verify-full`")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise _refusal("`sslrootcert=system` finds no certificates; set SSL_CERT_FILE")
        values["sslrootcert"] = bundle


@cache
def _tell_of_binding() -> None:
    logging.getLogger("everwatch").warning(
        "`channel_binding=require` is not supported as such; using `sslmode=verify-full` instead"
    )


def _addresses(values: Mapping[str, str]) -> list[dict[str, str]]:
    if "host" in values and "hostaddr" in values:
        raise _refusal("`hostaddr` is not supported beside a host name; give only one of them")
    hosts = values.get("hostaddr", values.get("host", "")).split(",")
    ports = [port or "5432" for port in values.get("port", "").split(",")]
    if len(ports) not in (1, len(hosts)) or not all(
        port.isdecimal() and 0 < int(port) < 65536 for port in ports
    ):
        raise _refusal("`port` must be one number up to 65535, or one for each host")
    return [
        {"host": f"[{host}]" if ":" in host and host[0] != "/" else host, "port": port}
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    ]


def _number(values: Mapping[str, str], name: str, default: int) -> int:
    try:
        return int(values.get(name, default))
    except ValueError:
        raise _refusal(f"`{name}` must be a whole number") from None


def _tcp_options(values: Mapping[str, str]) -> list[tuple[int, int, int]]:
    alive = int(_number(values, "keepalives", 1) != 0)
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, alive)] + [
        (socket.IPPROTO_TCP, getattr(socket, option), number)
        for name, option in _TCP.items()
        if (number := _number(values, name, 0)) > 0 and hasattr(socket, option)
    ]
