"""Takes one tenant through its life: added, called, its token revoked and replaced, removed."""

import asyncio
import importlib.util
import secrets
import sys

from examples.local import dev, run
from examples.telegram_form.bot_api import BotApi

from .app import build
from .serving import serving

PATH = "/tenants/acme"


async def main() -> None:
    first, second = (f"1:{secrets.token_hex(16)}" for _ in range(2))
    settings = {"greeting": "Hello from ${secret:tenant-acme}", "signature": "Acme"}
    async with (
        BotApi([first]) as api,
        dev("examples.tenants.bot_v2", BOT_API_URL=api.url) as client,
        serving(build(client, ":memory:")) as http,
    ):
        chat, seen = api.accounts[first].chat(7), None

        async def read(title: str) -> None:
            nonlocal seen
            seen = await chat.after(seen)
            print(f"{title}\n  bot: {seen['text']!r}")

        async def until(reason: str) -> str:
            while reason not in (said := (await (await http.get(PATH)).json())["reason"]):
                await asyncio.sleep(0.05)
            return said

        await http.put(PATH, json=settings | {"token": first}, raise_for_status=True)
        chat.type("/start")
        await read("A tenant is added, with a greeting that asks for a secret")
        message = {"chat": 7, "text": "Your order has shipped"}
        await http.post(f"{PATH}/messages", json=message, raise_for_status=True)
        await read("The app sends through a call")
        api.revoke(first, second)
        print(f"Its token is revoked\n  app: {await until('token')}")
        await http.put(PATH, json=settings | {"token": second}, raise_for_status=True)
        chat.type("Are you back?")
        await read("It gets a new one")
        await http.delete(PATH, raise_for_status=True)
        refused = await http.post(f"{PATH}/messages", json=message)
        left = await client.secrets()
        print(f"It is removed\n  app: {refused.status}, and {len(left)} secrets left")


if importlib.util.find_spec("aiogram") is None:
    sys.exit("This example needs aiogram: pip install -r examples/tenants/requirements.txt")
run(main)
