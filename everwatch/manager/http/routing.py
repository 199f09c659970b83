"""Turns plain functions into routes, without FastAPI's own parsing, which is too slow and lax.

A handler names what it needs: `manager`, `request`, `name` or `id` from the path, and `query` or
`body` annotated with a model. It returns a `Response`, a model, or anything that msgspec encodes.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from everwatch.manager import spans
from everwatch.manager.http import bodies
from everwatch.manager.http.auth import only_reads
from everwatch.manager.problems import Refusal

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)
MAX_ID = 2**63 - 1

_encode = msgspec.json.Encoder(enc_hook=lambda model: model.model_dump(mode="json")).encode


def reply(value: Any, status: int = 200) -> Response:
    return Response(_encode(value), status, {"Cache-Control": "no-store"}, "application/json")


@dataclass
class Route:
    """`body` documents a body that the handler reads itself; `extra` adds to its OpenAPI."""

    method: str
    path: str
    handler: Handler
    replies: dict[int, Any]
    body: type[BaseModel] | None = None
    limit: int = bodies.SMALL
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.takes = get_type_hints(self.handler)

    async def serve(self, request: Request) -> Response:
        takes = self.takes
        offered = {"manager": request.app.state.manager, "request": request}
        given = {name: value for name, value in offered.items() if name in takes}
        for name, text in request.path_params.items():
            given[name] = _from_path(text, takes[name])
        if "query" in takes:
            given["query"] = bodies.query(request, takes["query"])
        elif request.scope["query_string"]:
            raise Refusal(422, "this call takes no query parameters")
        if "body" in takes:
            data = await bodies.read(request, self.limit)
            given["body"] = bodies.validate(takes["body"], bodies.decode(data))
        if only_reads(self.method, self.path):
            result = await self.handler(**given)
        else:
            with spans.span(f"{self.method} {self.path}", request.headers):
                result = await self.handler(**given)
        return result if isinstance(result, Response) else reply(result)


def _from_path(text: str, kind: type) -> str | int:
    if kind is int and text.isascii() and text.isdecimal() and len(text) < 19:
        return int(text)
    if kind is str and "\0" not in text:
        return text
    raise Refusal(404, f"the path holds no valid {'id' if kind is int else 'name'}")


class Routes(list[Route]):
    def add(self, call: str, replies: Any, **options: Any) -> Callable[[H], H]:
        """`call` is a method and a path; `replies` is the model of a 200, or models by status."""
        method, path = call.split()
        by_status = replies if isinstance(replies, dict) else {200: replies}

        def register(handler: H) -> H:
            self.append(Route(method, path, handler, by_status, **options))
            return handler

        return register
