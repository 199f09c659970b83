"""Errors as RFC 9457 problems."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from everwatch.common.api import FieldError, Problem
from everwatch.common.util.errors import RowLocked, Unavailable
from everwatch.manager.util.problems import Rejection

MEDIA_TYPE = "application/problem+json"


def problem(
    status: int,
    detail: str,
    errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
    type: str = "about:blank",
) -> Response:
    title = HTTPStatus(status).phrase
    body = Problem(type=type, title=title, status=status, detail=detail, errors=[*errors])
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Rejection):
        return problem(error.status, str(error), error.errors)
    if isinstance(error, Unavailable | RowLocked):
        return problem(503, str(error))
    if isinstance(error, HTTPException):
        detail = f"{error.detail}; /openapi.json lists the calls"
        return problem(error.status_code, detail, headers=error.headers)
    return problem(500, "the manager met a bug of its own; its log has the traceback")
