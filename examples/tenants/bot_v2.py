"""The second version: a new parameter, `signature`, and a key for each chat in place of a list."""

from aiogram import Dispatcher
from aiogram.types import Message
from pydantic import BaseModel, SecretStr

from everwatch import Context, observer

from .polling import poll


class Tenant(BaseModel):
    token: SecretStr
    greeting: str
    signature: str = ""


@observer(version=2)
async def tenant_bot(ctx: Context, tenant: Tenant) -> None:
    """One tenant's Telegram bot."""
    if ctx.state_version == 1:
        chats = {f"chat/{id}": {"visits": 1} for id in ctx.state["chats"]}
        await ctx.commit(chats | {"chats": None})
    dispatcher, ending = Dispatcher(), f"\n{tenant.signature}" if tenant.signature else ""

    @dispatcher.message()
    async def greet(message: Message) -> None:
        key = f"chat/{message.chat.id}"
        visits = ctx.state.get(key, {"visits": 0})["visits"] + 1
        await ctx.commit({key: {"visits": visits}})
        await message.answer(f"{tenant.greeting} (visit {visits}){ending}")

    await poll(ctx, tenant.token, dispatcher, ending)
