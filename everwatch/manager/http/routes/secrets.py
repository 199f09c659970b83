"""Stored secrets. No call returns a value."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field
from sqlalchemy import select

from everwatch.common.api import Page, Rekeyed, Secret, SecretChanged, SecretValue
from everwatch.common.model.spec import Strict, Text
from everwatch.common.postgres import tables
from everwatch.common.util.masking import SECRET_NAME, SECRET_NAME_RULE
from everwatch.manager.http.route import TheManager, router
from everwatch.manager.operations import secrets
from everwatch.manager.store.queries import Pages
from everwatch.manager.util.problems import Rejection

routes = router()

_LIST = Pages(select(*tables.secrets.c["name", "key_id", "changed_at"]), tables.secrets.c.name)


class SecretQuery(Strict):
    limit: int = Field(1000, ge=1, le=10_000)
    after: Text | None = None


def _checked(name: str) -> str:
    if not SECRET_NAME.fullmatch(name):
        raise Rejection(422, SECRET_NAME_RULE)
    return name


@routes.get("/v1/secrets", response_model=Page[Secret])
async def list_secrets(manager: TheManager, query: Annotated[SecretQuery, Query()]) -> Any:
    """The stored secrets by name, without their values."""
    found, next = await _LIST.page(manager.reads, query.limit, [query.after or ""])
    return {"items": [dict(row) for row in found], "next": next}


@routes.put("/v1/secrets/{name}", response_model=SecretChanged)
async def set_secret(manager: TheManager, name: str, body: SecretValue) -> Any:
    """Store a secret, and restart the observers that list it, failed ones too."""
    return await secrets.store(manager, _checked(name), body.value)


@routes.delete("/v1/secrets/{name}", response_model=SecretChanged)
async def delete_secret(manager: TheManager, name: str) -> Any:
    """Remove a secret, and restart the observers that run with it."""
    return await secrets.delete(manager, _checked(name))


@routes.post("/v1/rekey", response_model=Rekeyed)
async def rekey(manager: TheManager) -> Any:
    """Encrypt every secret with the first key. No observer is restarted."""
    return await secrets.rekey(manager)
