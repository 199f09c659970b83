"""What every version of the bot shares: aiogram's polling, its health, and the call `send`."""

import os
from typing import Any

from aiogram import Bot, Dispatcher
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.exceptions import TelegramAPIError, TelegramUnauthorizedError
from aiogram.methods import GetUpdates, TelegramMethod
from pydantic import SecretStr

from everwatch import Context, Fatal

REVOKED = "Telegram refuses its token; set a new one"


def session() -> AiohttpSession:
    # Each bot holds a connection, so the usual limit of 100 would starve the rest.
    server = TelegramAPIServer.from_base(os.getenv("BOT_API_URL", "https://api.telegram.org"))
    return AiohttpSession(api=server, limit=0)


class ReportingBot(Bot):
    """aiogram retries a failed poll for ever, and only logs it."""

    ctx: Context

    async def __call__(self, method: TelegramMethod, request_timeout: int | None = None) -> Any:
        if not isinstance(method, GetUpdates):
            return await super().__call__(method, request_timeout)
        try:
            updates = await super().__call__(method, request_timeout)
        except TelegramAPIError as error:
            revoked = isinstance(error, TelegramUnauthorizedError)
            self.ctx.report(REVOKED if revoked else str(error), ok=False)
            raise
        self.ctx.report("polling")
        return updates


async def poll(ctx: Context, token: SecretStr, dispatcher: Dispatcher, ending: str = "") -> None:
    bot = ReportingBot(token.get_secret_value(), await ctx.shared(session))
    bot.ctx = ctx

    async def send(data: dict[str, Any]) -> dict[str, int]:
        message = await bot.send_message(data["chat"], data["text"] + ending)
        return {"message_id": message.message_id}

    ctx.serve("send", send)
    try:
        # One update at a time, so that each is handled before the next poll confirms it.
        await dispatcher.start_polling(
            bot, handle_as_tasks=False, handle_signals=False, close_bot_session=False
        )
    except TelegramUnauthorizedError:
        raise Fatal(REVOKED) from None
