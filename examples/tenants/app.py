"""A web app that keeps one bot for each row of its table. Tokens go only to Everwatch."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from everwatch import CallError, Client, EverwatchError, Refused, literal

PREFIX = "tenant-"
TABLE = "CREATE TABLE IF NOT EXISTS tenants (id TEXT PRIMARY KEY, greeting TEXT, signature TEXT)"
Id = Annotated[str, Path(pattern=r"^[a-z0-9]{1,40}$")]


class Settings(BaseModel):
    greeting: str = Field(min_length=1, max_length=1000)
    signature: str = Field("", max_length=200)
    token: str | None = Field(None, pattern=r"^[0-9]{1,20}:[A-Za-z0-9_-]{8,100}$")


class Outgoing(BaseModel):
    chat: int
    text: str = Field(min_length=1, max_length=3000)


def entry(id: str, greeting: str, signature: str) -> dict[str, Any]:
    """The bot and its secret have one name. A tenant's text stays text, whatever it holds."""
    name = PREFIX + id
    # Left out while it is empty, so that the first version can still run this bot.
    texts = {"greeting": greeting} | ({"signature": signature} if signature else {})
    return {
        "name": name,
        "kind": "tenant_bot",
        "params": {"token": "${secret:" + name + "}", **literal(texts)},
        "secrets": [name],
        "labels": {"app": "tenants"},
    }


class Tenants:
    """Each change goes to Everwatch and then to the table. `reconcile` mends a crash between."""

    def __init__(self, client: Client, database: str) -> None:
        self.client, self.turn = client, asyncio.Lock()
        self.db = sqlite3.connect(database, isolation_level=None)
        self.db.execute(TABLE)

    def has(self, id: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM tenants WHERE id = ?", [id]).fetchone())

    async def reconcile(self) -> None:
        entries = [entry(*row) for row in self.db.execute("SELECT * FROM tenants")]
        # A crash leaves a stray bot or two. Many would mean that this is the wrong table.
        await self.client.apply(entries, prune="app=tenants", max_prune=10, allow_pending=True)
        wanted = {each["name"] for each in entries}
        for secret in await self.client.secrets():
            if secret.name.startswith(PREFIX) and secret.name not in wanted:
                await self.client.delete_secret(secret.name)

    async def put(self, id: Id, settings: Settings) -> None:
        """Add a tenant, or change one. A new token restarts its bot."""
        row = id, settings.greeting, settings.signature
        async with self.turn:
            if not (settings.token or self.has(id)):
                raise HTTPException(422, "a new tenant needs a token")
            if settings.token:
                # Refused now, it would leave no token behind.
                await self.client.diff([entry(*row)], allow_pending=True)
                await self.client.set_secret(PREFIX + id, settings.token)
            await self.client.apply([entry(*row)], allow_pending=True)
            self.db.execute("REPLACE INTO tenants VALUES (?, ?, ?)", row)

    async def remove(self, id: Id) -> None:
        async with self.turn:
            for step in (self.client.stop, self.client.delete_secret):
                try:
                    await step(PREFIX + id)
                except Refused as error:
                    if error.status != 404:
                        raise
            self.db.execute("DELETE FROM tenants WHERE id = ?", [id])

    async def show(self, id: Id) -> dict[str, str]:
        if not self.has(id):
            raise HTTPException(404, "no such tenant")
        bot = await self.client.show(PREFIX + id)
        return {"status": bot.status, "reason": bot.reason}

    async def send(self, id: Id, message: Outgoing) -> Any:
        """Through the bot that is polling, which alone has the token."""
        return await self.client.call(PREFIX + id, "send", message.model_dump())


async def explain(request: Request, error: Exception) -> JSONResponse:
    status = error.status if isinstance(error, CallError | Refused) else 503
    return JSONResponse({"detail": str(error)}, status)


def build(client: Client | None = None, database: str = "tenants.sqlite") -> FastAPI:
    tenants = Tenants(client or Client(), database)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with tenants.client:
            await tenants.reconcile()
            yield
        tenants.db.close()

    app = FastAPI(lifespan=lifespan, exception_handlers={EverwatchError: explain})
    app.put("/tenants/{id}", status_code=204)(tenants.put)
    app.delete("/tenants/{id}", status_code=204)(tenants.remove)
    app.get("/tenants/{id}")(tenants.show)
    app.post("/tenants/{id}/messages")(tenants.send)
    return app
