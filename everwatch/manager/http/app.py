"""The HTTP application."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from everwatch.common.util.errors import RowLocked, Unavailable
from everwatch.manager.core import Manager
from everwatch.manager.http import dashboard, metrics, openapi
from everwatch.manager.http.auth import Auth
from everwatch.manager.http.routes import ROUTES
from everwatch.manager.problems import Refusal, problem


def build(manager: Manager) -> FastAPI:
    # The documentation pages would load scripts from a CDN, and `spans` does our tracing.
    off: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, telemetry=off)
    app.state.manager = manager
    app.openapi = cache(lambda: openapi.document(ROUTES))  # type: ignore[method-assign]
    for route in ROUTES:
        app.add_route(route.path, route.serve, [route.method])
    dashboard.install(app)
    metrics.install(app)
    for error in (Refusal, Unavailable, RowLocked, HTTPException, Exception):
        app.add_exception_handler(error, _explain)
    app.add_middleware(Auth, manager=manager)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return problem(error.status, str(error), error.errors)
    if isinstance(error, Unavailable | RowLocked):
        return problem(503, str(error))
    if isinstance(error, HTTPException):
        detail = f"{error.detail}; /openapi.json lists the calls"
        return problem(error.status_code, detail, headers=error.headers)
    return problem(500, "the manager met a bug of its own; its log has the traceback")
