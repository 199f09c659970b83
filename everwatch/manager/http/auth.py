"""Checks the token before anything else is read, and holds calls off until the schema is there."""

from hmac import compare_digest

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from everwatch.manager.core.manager import Manager
from everwatch.manager.http.problems import problem

_READS = ("GET", "HEAD")


def only_reads(method: str, path: str) -> bool:
    return method in _READS or (method, path) == ("POST", "/v1/progress")


class Auth:
    def __init__(self, app: ASGIApp, manager: Manager) -> None:
        self._app, self._manager = app, manager
        settings = manager.settings
        self._token = settings.token.get_secret_value().strip().encode()
        reader = settings.read_token
        self._read_token = reader.get_secret_value().strip().encode() if reader else b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        method, path = scope["method"], scope["path"]
        if method in _READS and (path == "/" or path.startswith("/static/")):
            return None
        if path != "/healthz":
            header = next((v for name, v in scope["headers"] if name == b"authorization"), b"")
            scheme, _, given = header.partition(b" ")
            given = given.strip() if scheme.lower() == b"bearer" else b""
            writer, reader = (compare_digest(given, t) for t in (self._token, self._read_token))
            if not given or not (writer or reader):
                said = "the token is wrong" if given else "this call needs a bearer token"
                detail = f"{said}; set EVERWATCH_TOKEN to the manager's"
                return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
            scope["read_only"] = not writer
            if not writer and not only_reads(method, path):
                return problem(403, "this token is read-only; changes need the manager's own")
        if not self._manager.ready:
            return problem(503, "the manager is starting, or waiting for Postgres; try again")
        return None
