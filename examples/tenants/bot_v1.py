"""The first version: it greets, and keeps one list of the chats that it has seen."""

from aiogram import Dispatcher
from aiogram.types import Message
from pydantic import BaseModel, SecretStr

from everwatch import Context, observer

from .polling import poll


class Tenant(BaseModel):
    token: SecretStr
    greeting: str


@observer()
async def tenant_bot(ctx: Context, tenant: Tenant) -> None:
    """One tenant's Telegram bot."""
    dispatcher = Dispatcher()

    @dispatcher.message()
    async def greet(message: Message) -> None:
        await ctx.commit({"chats": sorted({*ctx.state.get("chats", []), message.chat.id})})
        await message.answer(tenant.greeting)

    await poll(ctx, tenant.token, dispatcher)
