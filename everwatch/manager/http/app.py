"""The HTTP application."""

import warnings
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException

from everwatch.common.util.errors import RowLocked, Unavailable
from everwatch.manager.core.manager import Manager
from everwatch.manager.http import dashboard, metrics
from everwatch.manager.http.auth import Auth
from everwatch.manager.http.problems import MEDIA_TYPE, explain
from everwatch.manager.http.routes import ROUTES
from everwatch.manager.util.problems import Rejection


def build(manager: Manager) -> FastAPI:
    # FastAPI mutes this one itself, but only for models that are not built lazily, as ours are.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    # The documentation pages would load scripts from a CDN, and `spans` does our tracing.
    off: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, telemetry=off)
    app.state.manager = manager
    app.openapi = _document  # type: ignore[method-assign]
    app.router.routes += ROUTES
    dashboard.install(app)
    app.add_route("/metrics", metrics.serve)
    for error in (Rejection, Unavailable, RowLocked, HTTPException, Exception):
        app.add_exception_handler(error, explain)
    app.add_middleware(Auth, manager=manager)
    return app


@cache
def _document() -> dict[str, Any]:
    """FastAPI's, with what it cannot see: the token that `Auth` checks, and a problem's type."""
    found = get_openapi(
        title="Everwatch",
        version=version("everwatch"),
        routes=ROUTES,
        separate_input_output_schemas=False,
    )
    found["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in found["paths"].values():
        for operation in path.values():
            content = operation["responses"]["default"]["content"]
            content[MEDIA_TYPE] = content.popitem()[1]
    return found | {"security": [{"token": []}]}
