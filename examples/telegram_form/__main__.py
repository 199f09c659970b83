"""Plays one careless user against the bot, then prints the form's audit trail."""

import asyncio
import secrets

from everwatch import Client
from examples.local import dev, run

from .bot_api import BotApi, Chat, Json

CHAT = 7


async def converse(chat: Chat, client: Client) -> None:
    seen: Json | None = None

    async def read(doing: str) -> Json:
        nonlocal seen
        seen = await chat.after(seen)
        print(f"  user: {doing}\n  bot:  " + seen["text"].replace("\n", "\n        "))
        return seen

    chat.type("/start")
    await read("/start")
    chat.type("Test User")
    size = await read("Test User")
    chat.click(size, "M")
    chat.click(size, "M")
    handover = await read("[M], twice")
    chat.click(size, "L")
    chat.click(handover, "Pickup")
    confirm = await read("[L] on the old question, then [Pickup]")
    # A restart just after a send would repeat that message, which this script does not expect.
    while "replies" in await client.state("form-bot"):
        await asyncio.sleep(0.05)
    await client.restart("form-bot")
    await client.wait("form-bot")
    print("  (the bot is restarted)")
    chat.click(confirm, "Back")
    chat.click(await read("[Back]"), "Courier")
    await read("[Courier]")
    chat.type("1 Example Road")
    chat.type("1 Example Road")
    await read("1 Example Road, twice")
    chat.type("Lyon")
    chat.click(await read("Lyon"), "Yes")
    await read("[Yes]")


async def main() -> None:
    token = f"1:{secrets.token_hex(16)}"
    async with (
        BotApi([token]) as api,
        dev("examples.telegram_form.bot", EVERWATCH_SECRET_BOT_TOKEN=token) as client,
    ):
        params = {"token": "${secret:bot_token}", "api": api.url}
        await client.create("form-bot", "telegram_form", params, secrets=["bot_token"])
        await client.wait("form-bot")
        print("\nThe chat")
        await converse(api.accounts[token].chat(CHAT), client)
        flow = (await client.state("form-bot"))[f"flow/form/{CHAT}"]
        print("\nThe audit trail, by update id")
        lines = [(e["id"], f"{e['event']} -> {e['state']}") for e in flow["log"]]
        lines += [(r["id"], f"{r['event']} refused: {r['reason']}") for r in flow["refused"]]
        for id, line in sorted(lines):
            print(f"  {id}  {line}")


run(main)
