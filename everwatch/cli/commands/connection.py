"""Which manager the commands talk to."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from everwatch.cli.client.client import Client

# However short the wait, the order itself gets time to be stored.
_LEAST_PATIENCE = 5.0


def address() -> tuple[str | None, str | None]:
    """The URL and the token: from variables, else from the manager's own settings file."""
    url, token = os.environ.get("EVERWATCH_URL"), os.environ.get("EVERWATCH_TOKEN")
    if not (path := os.environ.get("EVERWATCH_CONFIG")):
        return url, token
    from everwatch.common.util import settings_file

    file = settings_file.read(Path(path))
    host = str(file.get("host", "127.0.0.1"))
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    listed = str(file.get("url") or f"http://{host}:{file.get('port', 8470)}")
    return url or listed, token or str(file.get("token") or file.get("read_token") or "")


def stale_code() -> str | None:
    """What to say, if the manager is an `everwatch dev` whose code has been edited since."""
    if sys.platform != "linux":
        return None
    from everwatch.cli.client import discovery

    return discovery.stale_code(address()[0])


def connect(timeout: float | None = None) -> "Client":
    from everwatch.cli.client.client import Client

    if timeout is None:
        return Client(*address())
    return Client(*address(), timeout=max(timeout, _LEAST_PATIENCE))
