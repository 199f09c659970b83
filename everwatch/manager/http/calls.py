"""Where our calls differ from FastAPI's defaults: bounded, strict, traced, and quick to reply."""

from codecs import BOM_UTF8
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, get_type_hints
from urllib.parse import parse_qsl, urlencode

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from everwatch.common.api import Problem
from everwatch.manager import spans
from everwatch.manager.core import Manager
from everwatch.manager.http.auth import only_reads
from everwatch.manager.problems import Refusal, decode, field_errors, invalid

MAX_ID = 2**63 - 1
MIB = 2**20

_encode = msgspec.json.Encoder(enc_hook=lambda model: model.model_dump(mode="json")).encode


async def _manager(request: Request) -> Any:
    return request.app.state.manager


TheManager = Annotated[Manager, Depends(_manager)]


def reply(value: Any, status: int = 200) -> Response:
    return Response(_encode(value), status, {"Cache-Control": "no-store"}, "application/json")


class _Parsed(Request):
    parsed: BaseModel

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> BaseModel:
        return self.parsed


class Call(APIRoute):
    """A route whose endpoint names its models `query` and `body`."""

    limit = MIB

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        async def encoded(**given: Any) -> Response:
            result = await endpoint(**given)
            response = result if isinstance(result, Response) else reply(result)
            response.background = None  # FastAPI reads it, and a `Tail` has none.
            return response

        self.takes = get_type_hints(endpoint)
        super().__init__(path, encoded, **options)

    def parse(self, request: Request, data: bytes) -> BaseModel:
        return self.validate(decode(data))

    def validate(self, value: Any) -> BaseModel:
        """FastAPI cannot ask for strict mode, and would take `true` or `"1"` for a number."""
        model: type[BaseModel] = self.takes["body"]
        try:
            return model.model_validate(value, strict=True)
        except ValidationError as error:
            raise invalid(field_errors(error.errors(include_input=False), model)) from None

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def serve(request: Request) -> Response:
            scope = request.scope
            if "\0" in scope["path"]:
                raise Refusal(404, f"the path holds no valid {''.join(request.path_params)}")
            if scope["query_string"]:
                scope["query_string"] = self._query(scope["query_string"])
            if "body" in self.takes:
                parsed = self.parse(request, await self._read(request))
                # A body is JSON whatever it is called: `curl -d` calls it a form.
                scope["headers"] = [each for each in scope["headers"] if each[0] != b"content-type"]
                request = _Parsed(scope)
                request.parsed = parsed
            if only_reads(request.method, self.path):
                return await explained(request)
            with spans.span(f"{request.method} {self.path}", request.headers):
                return await explained(request)

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                if error.errors()[0]["loc"][0] == "path":
                    raise Refusal(404, "the path holds no valid id") from None
                errors = [each | {"loc": each["loc"][1:]} for each in error.errors()]
                raise invalid(field_errors(errors, self.takes.get("query"))) from None

        return serve

    def _query(self, text: bytes) -> bytes:
        """An empty value counts as absent. A repeated one is refused: one would be ignored."""
        if "query" not in self.takes:
            raise Refusal(422, "this call takes no query parameters")
        given = parse_qsl(text.decode("latin-1"), keep_blank_values=True)
        if len(given) > len(dict(given)):
            raise Refusal(422, "give each query parameter once")
        return urlencode([(key, value) for key, value in given if value]).encode()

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
                raise Refusal(400, "the body ended early") from None
        if size > self.limit:
            raise Refusal(413, f"the body of this call may take {self.limit // MIB} MiB at most")
        return b"".join(parts).removeprefix(BOM_UTF8) or b"{}"


class BulkCall(Call):
    limit = 128 * MIB


def router(call: type[Call] = Call) -> APIRouter:
    return APIRouter(
        route_class=call,
        responses={"default": {"model": Problem, "description": "A refusal"}},
        generate_unique_id_function=lambda route: route.name,
        strict_content_type=False,
    )
