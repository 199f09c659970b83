"""Where our calls differ from FastAPI's defaults: bounded, strict, traced, and quick to reply."""

from codecs import BOM_UTF8
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, get_type_hints
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from everwatch.common.api import Problem
from everwatch.common.model import numbers
from everwatch.manager.core.manager import Manager
from everwatch.manager.http.auth import only_reads
from everwatch.manager.util import spans
from everwatch.manager.util.problems import Rejection, decode, field_errors, invalid

MAX_ID = 2**63 - 1
MIB = 2**20


async def _manager(request: Request) -> Any:
    return request.app.state.manager


TheManager = Annotated[Manager, Depends(_manager)]


def reply(value: Any, status: int = 200) -> Response:
    """A page of 1,000 observers takes 0.2 ms so, and 3 ms through its response model."""
    return Response(
        numbers.encode(value), status, {"Cache-Control": "no-store"}, "application/json"
    )


class _Parsed(Request):
    value: Any

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self.value


class Route(APIRoute):
    """A route whose endpoint names its models `query` and `body`."""

    limit = MIB

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        async def encoded(**given: Any) -> Response:
            result = await endpoint(**given)
            return result if isinstance(result, Response) else reply(result)

        self.takes = get_type_hints(endpoint)
        super().__init__(path, encoded, **options)

    def parse(self, request: Request, data: bytes) -> BaseModel:
        return self.validate(decode(data))

    def validate(self, value: Any, part: str = "body") -> BaseModel:
        """FastAPI cannot ask for strict mode, and would take `true` or `"1"` for a number."""
        model: type[BaseModel] = self.takes[part]
        try:
            return model.model_validate(value, strict=part == "body")
        except ValidationError as error:
            raise invalid(field_errors(error.errors(include_input=False), model)) from None

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        self._fastapi = super().get_route_handler()
        return self._serve

    async def _serve(self, request: Request) -> Response:
        scope = request.scope
        if "\0" in scope["path"]:
            raise Rejection(404, f"the path holds no valid {''.join(request.path_params)}")
        query = self._query(request) if scope["query_string"] else {}
        body = self.parse(request, await self._read(request)) if "body" in self.takes else None
        if only_reads(request.method, self.path):
            return await self.run(request, query, body)
        with spans.span(f"{request.method} {self.path}", request.headers):
            return await self.run(request, query, body)

    async def run(self, request: Request, query: dict[str, str], body: Any) -> Response:
        # A body is JSON whatever it is called: `curl -d` calls it a form.
        headers = [each for each in request.scope["headers"] if each[0] != b"content-type"]
        parsed = _Parsed(
            {**request.scope, "headers": headers, "query_string": urlencode(query).encode()}
        )
        parsed.value = body
        try:
            return await self._fastapi(parsed)
        except RequestValidationError as error:
            if error.errors()[0]["loc"][0] == "path":
                raise Rejection(404, "the path holds no valid id") from None
            errors = [each | {"loc": each["loc"][1:]} for each in error.errors()]
            raise invalid(field_errors(errors, self.takes.get("query"))) from None

    def _query(self, request: Request) -> dict[str, str]:
        """An empty value counts as absent. A repeated one is refused: one would be ignored."""
        if "query" not in self.takes:
            raise Rejection(422, "this call takes no query parameters")
        given = request.query_params
        if len(given.multi_items()) > len(given):
            raise Rejection(422, "give each query parameter once")
        return {key: value for key, value in given.items() if value}

    async def _read(self, request: Request) -> bytes:
        parts, size = [], int(request.headers.get("content-length", 0))
        if size <= self.limit:
            size = 0
            try:
                async for part in request.stream():
                    parts.append(part)
                    if (size := size + len(part)) > self.limit:
                        break
            except ClientDisconnect:
                raise Rejection(400, "the body ended early") from None
        if size > self.limit:
            raise Rejection(413, f"the body of this call may take {self.limit // MIB} MiB at most")
        return b"".join(parts).removeprefix(BOM_UTF8) or b"{}"


class BulkRoute(Route):
    limit = 128 * MIB


class QuickRoute(Route):
    """Skips FastAPI's solver, which adds a sixth to a create's or a show's processor time.

    Measured a call: 1.03 ms against 1.20 for a create, and 0.53 against 0.63 for a show.
    """

    async def run(self, request: Request, query: dict[str, str], body: Any) -> Response:
        given = {"manager": request.app.state.manager, "request": request, "body": body}
        if "query" in self.takes:
            given["query"] = self.validate(query, "query")
        given = {name: value for name, value in given.items() if name in self.takes}
        response: Response = await self.endpoint(**given, **request.path_params)
        return response


def router(call: type[Route] = Route) -> APIRouter:
    return APIRouter(
        route_class=call,
        responses={"default": {"model": Problem, "description": "A refusal"}},
        generate_unique_id_function=lambda route: route.name,
        strict_content_type=False,
    )
