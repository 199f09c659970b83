"""Observers that show what they were given, without giving it away."""

import asyncio
import hashlib
import os
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, SecretStr

from everwatch import Fatal, observer


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Account(BaseModel):
    user: str = ""
    pin: SecretStr = Field(min_length=8, validation_alias=AliasChoices("pin", "code"))


class Bot(BaseModel):
    say: str = ""
    url: str = ""
    short: str = Field("", max_length=11)
    headers: dict[str, str] = {}
    accounts: list[Account] | None = None
    more: Any = None


@observer("bot", finite=True)
async def bot(ctx, params: Bot):
    keys = [name for name in os.environ if "ENCRYPTION" in name]
    await ctx.commit({"said": digest(params.say), "keys": keys})
    if params.say.startswith("revoked"):
        pins = [account.pin.get_secret_value() for account in params.accounts or ()]
        raise Fatal(f"refused: {params.say} {params.url} {params.headers} {pins}")
    if params.more != "once":
        await asyncio.Future()
