"""The OpenAPI document, from the routes' models."""

import inspect
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from everwatch.common.api import Problem
from everwatch.manager.http.routing import Route
from everwatch.manager.problems import MEDIA_TYPE


def document(routes: Sequence[Route]) -> dict[str, Any]:
    models = [Problem]
    for route in routes:
        models += filter(None, [_body(route), *route.replies.values()])
    found, shared = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {model: schema for (model, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Everwatch", "version": version("everwatch")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _body(route: Route) -> Any:
    return route.body or route.takes.get("body")


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(model: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": schemas[model]}}}

    responses = {
        str(status): {"description": HTTPStatus(status).phrase} | content(model)
        for status, model in route.replies.items()
    }
    responses["default"] = {"description": "A refusal"} | content(Problem, MEDIA_TYPE)
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "description": inspect.getdoc(route.handler) or "",
        "parameters": _parameters(route),
        "responses": responses,
    }
    if body := _body(route):
        operation["requestBody"] = {"required": True} | content(body)
    for key, value in route.extra.items():
        operation[key] = operation[key] + value if key == "parameters" else value
    if "stream" in operation:
        responses["200"] = {"description": "One JSON object a line"} | content(
            route.replies[200], operation.pop("stream")
        )
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    found = [
        {"name": name, "in": "path", "required": True, "schema": TypeAdapter(kind).json_schema()}
        for name, kind in route.takes.items()
        if f"{{{name}}}" in route.path
    ]
    if query := route.takes.get("query"):
        for name, schema in query.model_json_schema()["properties"].items():
            # An optional one is left out, never null.
            schema = schema["anyOf"][0] if "anyOf" in schema else schema
            found.append({"name": name, "in": "query", "schema": schema})
    return found
