"""Stand-ins for real feeds. Each speaks one vendor's protocol and enforces its limits.

All of them refuse the item "bad". Their keep-alive rules count in beats, not in seconds.
"""

import asyncio
import gzip
import itertools
import json
from contextlib import suppress

from aiohttp import WSMsgType, web

KEY = "the-feed-key"
BEAT = 0.05


class Breach(Exception):
    pass


class Vendor:
    """A reply for a `Site`, for one socket at a time. Every item trades once a beat."""

    protocols = ()

    def __init__(self):
        self.breaches, self.items, self.socket = [], set(), None
        # How often the client has done its part to keep the socket open.
        self.kept_alive = 0
        self._numbers = itertools.count(1)

    async def __call__(self, request):
        socket = web.WebSocketResponse(protocols=self.protocols)
        await socket.prepare(request)
        self.socket, self.items, self.requests, self.admitted = socket, set(), 0, False
        await self.greet()
        beating = asyncio.create_task(self._beat())
        try:
            async for message in socket:
                self.requests += 1
                self.require(message.type is WSMsgType.TEXT, "a binary request")
                await self.hear(message.data if message.data == "ping" else message.json())
        except Breach as breach:
            self.breaches.append(str(breach))
            await socket.close(code=1008)
        finally:
            beating.cancel()
        return socket

    async def _beat(self):
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(BEAT)
                await self.beat()
                for item in sorted(self.items):
                    await self.say(self.trades(item, next(self._numbers), next(self._numbers)))

    async def change(self, adding, items, accepted, refused):
        if "bad" in items:
            await self.say(refused)
        else:
            self.items = self.items | set(items) if adding else self.items - set(items)
            if accepted is not None:
                await self.say(accepted)

    def require(self, condition, breach):
        if not condition:
            raise Breach(breach)

    async def say(self, message):
        await self.socket.send_str(message if isinstance(message, str) else json.dumps(message))

    async def greet(self):
        pass

    async def beat(self):
        pass


class Okx(Vendor):
    async def hear(self, request):
        if request == "ping":
            self.kept_alive, self.requests = self.kept_alive + 1, self.requests - 1
            return await self.say("pong")
        self.require(self.requests <= 480, "too many requests")
        self.require(len(json.dumps(request["args"])) <= 64 * 1024, "too long a request")
        items = [each["instId"] for each in request["args"] if each["channel"] == "trades"]
        refused = {"event": "error", "code": "60018", "msg": "bad doesn't exist"}
        accepted = {"event": request["op"], "arg": request["args"][0]}
        return await self.change(request["op"] == "subscribe", items, accepted, refused)

    def trades(self, item, *numbers):
        data = [{"instId": item, "tradeId": str(number), "px": "1.10"} for number in numbers]
        return {"arg": {"channel": "trades", "instId": item}, "data": data}


class Bybit(Vendor):
    async def hear(self, request):
        if request == {"op": "ping"}:
            self.kept_alive += 1
            return await self.say({"success": True, "ret_msg": "pong", "op": "ping"})
        self.require(len(request["args"]) <= 10, "args size >10")
        self.require(sum(len(item) + 12 for item in self.items) <= 21_000, "too many topics")
        items = [each.removeprefix("publicTrade.") for each in request["args"]]
        accepted = {"success": True, "ret_msg": "", "op": request["op"]}
        refused = accepted | {"success": False, "ret_msg": "Invalid symbol :[publicTrade.bad]"}
        return await self.change(request["op"] == "subscribe", items, accepted, refused)

    def trades(self, item, *numbers):
        data = [{"s": item, "i": str(number), "p": "1.10"} for number in numbers]
        return {"topic": f"publicTrade.{item}", "type": "snapshot", "data": data}


class Htx(Vendor):
    async def say(self, message):
        await self.socket.send_bytes(gzip.compress(json.dumps(message).encode()))

    async def greet(self):
        self.pinged = None

    async def beat(self):
        if self.pinged is None:
            self.pinged = 1492420473027 + self.kept_alive
            await self.say({"ping": self.pinged})

    async def hear(self, request):
        if "pong" in request:
            self.require(request == {"pong": self.pinged}, "a wrong pong")
            self.kept_alive, self.pinged = self.kept_alive + 1, None
            return
        topic = request.get("sub") or request["unsub"]
        self.require(isinstance(topic, str) and topic.count(".") == 3, "not one topic")
        refused = {"id": request["id"], "status": "error", "err-msg": "invalid symbol bad"}
        accepted = {"id": request["id"], "status": "ok", "subbed": topic}
        await self.change("sub" in request, [topic.split(".")[1]], accepted, refused)

    def trades(self, item, *numbers):
        data = [{"tradeId": number, "price": 1.1} for number in numbers]
        return {"ch": f"market.{item}.trade.detail", "tick": {"id": 1, "data": data}}


class Coinbase(Vendor):
    async def greet(self):
        self.heartbeats, self.sequence = False, itertools.count()

    async def say(self, message):
        await super().say(message | {"sequence_num": next(self.sequence)})

    async def beat(self):
        if self.heartbeats:
            self.kept_alive += 1
            await self.say({"channel": "heartbeats", "events": [{"heartbeat_counter": 1}]})

    async def hear(self, request):
        self.require(isinstance(request["channel"], str), "not one channel")
        self.heartbeats |= request["channel"] == "heartbeats"
        refused = {"type": "error", "message": "Failed to subscribe", "reason": "bad is not valid"}
        accepted = {"channel": "subscriptions", "events": [{"subscriptions": {}}]}
        items = request.get("product_ids", [])
        await self.change(request["type"] == "subscribe", items, accepted, refused)

    def trades(self, item, *numbers):
        trades = [{"product_id": item, "trade_id": str(number)} for number in numbers]
        return {"channel": "market_trades", "events": [{"trades": [each]} for each in trades]}


class LoginFirst(Vendor):
    """Takes its time over a login, and nothing else may come meanwhile."""

    async def log_in(self, key, accepted, refused):
        async def answer():
            await asyncio.sleep(4 * BEAT)
            self.admitted = key == KEY
            self.kept_alive += self.admitted
            await self.say(accepted if self.admitted else refused)

        self.answering = asyncio.create_task(answer())


class Polygon(LoginFirst):
    def status(self, status, message):
        return [{"ev": "status", "status": status, "message": message}]

    async def greet(self):
        await self.say(self.status("connected", "Connected Successfully"))

    async def hear(self, request):
        if request["action"] == "auth":
            accepted = self.status("auth_success", "authenticated")
            refused = self.status("auth_failed", "authentication failed")
            return await self.log_in(request["params"], accepted, refused)
        self.require(self.admitted, "not authorized")
        accepted, refused = self.status("success", "done"), self.status("error", "bad ticker")
        items = request["params"].split(",")
        return await self.change(request["action"] == "subscribe", items, accepted, refused)

    def trades(self, item, *numbers):
        return [{"ev": "T", "sym": item, "x": 4, "i": str(number)} for number in numbers]


class Alpaca(LoginFirst):
    async def greet(self):
        await self.say([{"T": "success", "msg": "connected"}])

    async def hear(self, request):
        if request["action"] == "auth":
            accepted = [{"T": "success", "msg": "authenticated"}]
            refused = [{"T": "error", "code": 402, "msg": "auth failed"}]
            return await self.log_in(request["secret"], accepted, refused)
        self.require(self.admitted, "not authenticated")
        refused = [{"T": "error", "code": 400, "msg": "bad syntax"}]
        adding = request["action"] == "subscribe"
        return await self.change(adding, request["trades"], [{"T": "subscription"}], refused)

    def trades(self, item, *numbers):
        return [{"T": "t", "S": item, "x": "V", "i": number} for number in numbers]


class Graphql(LoginFirst):
    protocols = ("graphql-transport-ws",)

    async def beat(self):
        await self.say({"type": "ping"})

    async def hear(self, request):
        self.require(self.socket.ws_protocol, "subprotocol not acceptable")
        if request["type"] == "pong":
            self.kept_alive += 1
        elif request["type"] == "connection_init":
            refused = {"type": "connection_error", "payload": "authorization failed"}
            await self.log_in(request["payload"]["token"], {"type": "connection_ack"}, refused)
        else:
            adding, id = request["type"] == "subscribe", request["id"]
            self.require(self.admitted, "unauthorized")
            self.require(not (adding and id in self.items), "subscriber already exists")
            self.require(not adding or request["payload"]["variables"] == {"s": id}, "no symbol")
            refused = {"type": "error", "id": id, "payload": [{"message": "bad symbol"}]}
            await self.change(adding, [id], None, refused)

    def trades(self, item, number, _):
        trade = {"symbol": item, "number": number, "price": 1.1}
        return {"type": "next", "id": item, "payload": {"data": {"trade": trade}}}
