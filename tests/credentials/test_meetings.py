"""Credentials where they meet groups, validators, models and trials."""

import asyncio
import json

from pydantic import BaseModel, SecretStr, field_validator

from everwatch import observer
from everwatch.common.util.keyring import new_key
from everwatch.testing import Trial
from tests.harness import eventually
from tests.manager.support import refused


class Login(BaseModel):
    pin: SecretStr
    user: str = ""

    @field_validator("user")
    @classmethod
    def _known(cls, user, info):
        if user == "nobody":
            raise ValueError(f"{info.data['pin'].get_secret_value()} is not theirs")
        return user


@observer(finite=True)
async def login(ctx, params: Login):
    await ctx.commit({"reversed": params.pin.get_secret_value()[::-1]})
    if "stays" in ctx.items:
        await asyncio.Future()


async def test_a_trial_takes_what_it_is_given(monkeypatch):
    monkeypatch.setenv("EVERWATCH_SECRET_PIN", "the real one")
    async with Trial(login, Login(pin="${secret:pin}"), secrets={"pin": "abc"}) as trial:
        await trial.finished()
    assert trial.state == {"reversed": "cba"}


async def test_on_a_fleet(fleet):
    keys = {"encryption_keys": [new_key()]}
    await asyncio.gather(fleet.manager(**keys), fleet.service("a", imports=[__name__], **keys))
    client = fleet.client

    # It does not run here, so no copy has made its credential known.
    await client.drain("a")
    await client.create("one", "login", Login(pin="planted-pin"), allow_pending=True)
    [(spec,)] = await fleet.sql("SELECT spec::text FROM observers")
    assert json.loads(spec)["params"] == {"pin": "planted-pin"}
    edited = await client.entry("one")
    edited.entry["params"]["user"] = "nobody"
    await refused(client.edit(edited), 422, "params.user: *** is not theirs")
    await client.drain("a", undo=True)

    async def members():
        return {one.name: (one.status, one.epoch) for one in await client.list(group="g")}

    async def are(expected):
        return await members() == expected

    await client.set_secret("pin", "first")
    group = {"items": ["ends", "stays"], "per_observer": 1, "secrets": ["pin"]}
    await client.create("g", "login", {"pin": "${secret:pin}"}, **group)
    await eventually(lambda: are({"g.1": ("completed", 1), "g.2": ("processing", 1)}))
    assert (await client.set_secret("pin", "second")).restarted == 1
    await eventually(lambda: are({"g.1": ("completed", 1), "g.2": ("processing", 2)}))
