"""A stand-in for the Bot API methods that the examples use, and the users' side of the chats."""

import asyncio
import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiohttp import web

from examples.stand_in import StandIn

Json = dict[str, Any]
CONFLICT = "Conflict: terminated by other getUpdates request"


class Refusal(Exception):
    def __init__(self, code: int, description: str, **more: Any) -> None:
        self.body = {"ok": False, "error_code": code, "description": description, **more}


class Chat:
    """One user's private chat. Both sides' messages are numbered in one sequence."""

    def __init__(self, account: "Account", id: int) -> None:
        self.received: list[Json] = []
        self.blocked = False
        self._account, self._about = account, {"id": id, "type": "private"}
        self._arrived = asyncio.Event()

    def message(self, **fields: Any) -> Json:
        number = next(self._account.numbers)
        return {"message_id": number, "date": int(time.time()), "chat": self._about, **fields}

    def type(self, text: str) -> None:
        self._account.push("message", self.message(text=text))

    def click(self, message: Json, label: str) -> None:
        rows = message["reply_markup"]["inline_keyboard"]
        [data] = [key["callback_data"] for row in rows for key in row if key["text"] == label]
        click = {"id": str(next(self._account.numbers)), "message": message, "data": data}
        self._account.push("callback_query", click)

    def receive(self, message: Json) -> None:
        self.received.append(message)
        self._arrived.set()

    async def after(self, seen: Json | None) -> Json:
        """The bot's latest message, once that is another than `seen`."""
        while not self.received or self.received[-1] is seen:
            self._arrived.clear()
            await self._arrived.wait()
        return self.received[-1]


class Account:
    """One bot token."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.next_update = 1000
        self.updates: list[Json] = []
        self.chats: dict[int, Chat] = {}
        self.notes: list[str] = []
        self.quiet_until = 0.0
        self._poll: asyncio.Future[Refusal | None] | None = None

    def chat(self, id: int) -> Chat:
        return self.chats.setdefault(id, Chat(self, id))

    def flood(self, seconds: float) -> None:
        """Answer every call with 429 for that long."""
        self.quiet_until = time.monotonic() + seconds

    def push(self, kind: str, content: Json) -> None:
        self.updates.append({"update_id": self.next_update, kind: content})
        self.next_update += 1
        self.end_poll(None)

    def end_poll(self, refusal: Refusal | None) -> None:
        if self._poll and not self._poll.done():
            self._poll.set_result(refusal)

    @property
    def polled(self) -> bool:
        return self._poll is not None and not self._poll.done()

    async def get_me(self, body: Json) -> Json:
        return {"id": 1, "is_bot": True, "first_name": "Bot"}

    async def get_updates(self, body: Json) -> list[Json]:
        """An offset confirms all before it. A second poller ends the waiting one with 409."""
        self.end_poll(Refusal(409, CONFLICT))
        if (offset := body.get("offset", 0)) < 0:
            self.updates = self.updates[offset:]
        self._confirm(offset)
        if not self.updates:
            self._poll = asyncio.get_running_loop().create_future()
            with suppress(TimeoutError):
                if refusal := await asyncio.wait_for(self._poll, body.get("timeout", 0)):
                    raise refusal
            self._confirm(offset)
        return self.updates[: min(body.get("limit", 100), 100)]

    def _confirm(self, offset: int) -> None:
        self.updates = [update for update in self.updates if update["update_id"] >= offset]

    async def send_message(self, body: Json) -> Json:
        chat = self.chats.get(body.pop("chat_id"))
        keys = itertools.chain(*body.get("reply_markup", {}).get("inline_keyboard", ()))
        if not chat or len(body["text"]) > 4096:
            raise Refusal(400, "Bad Request: no such chat, or too long a text")
        if any(len(key["callback_data"].encode()) > 64 for key in keys):
            raise Refusal(400, "Bad Request: callback_data is over 64 bytes")
        if chat.blocked:
            raise Refusal(403, "Forbidden: bot was blocked by the user")
        chat.receive(message := chat.message(**body))
        return message

    async def answer_click(self, body: Json) -> bool:
        self.notes += [body["text"]] if "text" in body else []
        return True


async def _body(request: web.Request) -> Json:
    """JSON, or a form such as aiogram's, in which all but a text is JSON."""
    if request.content_type == "application/json":
        return await request.json()
    form = await request.post()
    return {key: value if key == "text" else json.loads(value) for key, value in form.items()}


class BotApi(StandIn):
    """Serves the accounts on a loopback port. `refused` counts its errors by status."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self.url = ""
        self.accounts = {token: Account() for token in tokens}
        self.refused: Counter[int] = Counter()
        super().__init__("/bot{token}/{method}")

    def revoke(self, token: str, successor: str) -> None:
        """The same bot and chats, under another token."""
        self.accounts[successor] = account = self.accounts.pop(token)
        account.end_poll(Refusal(401, "Unauthorized"))

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            result = await self._call(await _body(request), **request.match_info)
        except Refusal as refusal:
            self.refused[refusal.body["error_code"]] += 1
            return web.json_response(refusal.body, status=refusal.body["error_code"])
        return web.json_response({"ok": True, "result": result})

    async def _call(self, body: Json, token: str, method: str) -> Any:
        account = self.accounts.get(token)
        if account is None:
            raise Refusal(401, "Unauthorized")
        if (left := account.quiet_until - time.monotonic()) > 0:
            raise Refusal(429, "Too Many Requests", parameters={"retry_after": int(left) + 1})
        methods = {
            "getMe": account.get_me,
            "getUpdates": account.get_updates,
            "sendMessage": account.send_message,
            "answerCallbackQuery": account.answer_click,
        }
        if method not in methods:
            raise Refusal(404, "Not Found")
        return await methods[method](body)
