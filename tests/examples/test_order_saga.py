"""The shop, in both styles."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from everwatch import EverwatchError
from everwatch.testing import Trial, connect
from examples.order_saga.messages import WIRING
from examples.order_saga.provider import Provider
from examples.order_saga.shop import manifest
from tests.examples.shopping import OPENING, USUAL, audit, flows_of, make_orders
from tests.harness import eventually

both_styles = pytest.mark.parametrize("style", WIRING)


def entries(style, provider, *, hold=60, timeout=0.05, attempts=1000):
    stock = {"opening": OPENING, "hold": hold}
    payment = {"provider": provider.url, "timeout": timeout, "attempts": attempts}
    return manifest(style, stock=stock, payment=payment, delivery={"countries": ["FR"]})


class Shop:
    def __init__(self, style, provider, limits):
        self.style, self.provider = style, provider
        self.parts = {
            entry["kind"].removeprefix("shop_"): Trial(
                entry["kind"], entry["params"], subscribes=entry["subscribes"]
            )
            for entry in entries(style, provider, **limits)
        }
        connect(*self.parts.values())
        self.orders = self.parts["orders"]

    def publish(self, what, data):
        for part, heard in WIRING[self.style].items():
            if what in heard:
                self.parts[part].deliver(f"{self.style}.{what}", data)

    def said(self, what, part="orders"):
        return [data["order"] for data in self.parts[part].data(f"{self.style}.{what}")]

    async def audit(self, *orders):
        def ended():
            return len(self.said("order.confirmed") + self.said("order.compensated"))

        await self.orders.until(lambda: ended() == len(orders))
        states = {part: trial.state for part, trial in self.parts.items()}
        return audit(self.style, orders, states, self.provider)


@asynccontextmanager
async def open_shop(style, **limits):
    async with AsyncExitStack() as exits:
        provider = await exits.enter_async_context(Provider(slow=0.15, late=0.6))
        shop = Shop(style, provider, limits)
        for trial in shop.parts.values():
            await exits.enter_async_context(trial)
        yield shop


@both_styles
@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({}, "confirmed"),
        ({"sku": "vase", "quantity": 21}, "out of stock"),
        ({"card": "declined"}, "the card was declined"),
        ({"country": "AQ"}, "no delivery to that country"),
        ({"card": "slow"}, "confirmed"),
        ({"card": "lost"}, "confirmed"),
        ({"card": "late"}, "the reservation expired"),
    ],
)
async def test_each_fault_has_its_ending(style, fields, ending):
    order = {"order": "o", **USUAL, **fields}
    async with open_shop(style, hold=0.2 if order["card"] == "late" else 60) as shop:
        shop.publish("placed", order)
        shop.publish("placed", order | {"quantity": 2})
        assert await shop.audit(order) == {ending: 1}
        if order["card"] in ("lost", "late"):
            assert shop.said("charge.pending", "payment") == ["o"]


@both_styles
async def test_a_refund_that_keeps_failing_asks_for_a_person_each_time(style):
    order = {"order": "o", **USUAL, "card": "unrefundable", "country": "AQ"}
    async with open_shop(style, timeout=0.2, attempts=2) as shop:
        shop.publish("placed", order)
        await shop.orders.until(lambda: shop.said("order.needs_person") == ["o"])
        shop.publish("retry", {"order": "o"})
        await shop.orders.until(lambda: shop.said("order.needs_person") == ["o", "o"])
        assert flows_of(shop.parts["payment"].state)["o"]["data"]["failures"] == 4
        assert not shop.said("release.done", "stock")

        shop.provider.repaired = True
        shop.publish("retry", {"order": "o"})
        assert await shop.audit(order) == {"no delivery to that country": 1}


@both_styles
async def test_bad_messages_are_recorded_and_cost_nothing(style):
    order = {"order": "o", **USUAL}
    async with open_shop(style) as shop:
        for bad in ("text", None, order | {"quantity": -1}, order | {"order": "a\nb"}, order):
            shop.publish("placed", bad)
        await shop.audit(order)
        shop.publish("retry", {"order": "o"})
        await shop.orders.drained()
        assert await shop.audit(order) == {"confirmed": 1}
        strays = [trial.state.get(f"flow/{name}") for name, trial in shop.parts.items()]
        [strays] = filter(None, [*strays, shop.orders.state.get("flow/order")])
        fields = [stray["reason"].partition(":")[0] for stray in strays]
        assert fields == ["the data", "the data", "quantity", "order"]


@both_styles
@pytest.mark.parametrize("seed", range(3))
async def test_crashes_at_any_commit_keep_the_books(style, seed):
    rng, orders = random.Random(seed), make_orders(40, seed)
    async with open_shop(style, hold=0.4) as shop:
        shop.provider.repaired = True
        for order in orders:
            trial = rng.choice(list(shop.parts.values()))
            rng.choice([trial.crash_before_commit, trial.crash_after_commit])(rng.randrange(3))
            shop.publish("placed", order)
            await shop.orders.drained()
        await shop.audit(*orders)
        assert sum(trial.epoch for trial in shop.parts.values()) > 20


class Customers:
    """Keeps a number of orders under way, and answers each call for a person."""

    def __init__(self, client, style, provider):
        self.client, self.style, self.provider = client, style, provider
        self.orders, self.outcomes = make_orders(1000, style), {}

    async def publish(self, what, data, id=None):
        async def sent():
            try:
                return await self.client.publish(f"{self.style}.{what}", data, id=id)
            except EverwatchError as error:
                raise AssertionError(error) from error

        await eventually(sent, 60)

    async def place(self):
        for n, order in enumerate(self.orders):
            await eventually(lambda n=n: n - len(self.outcomes) < 100, 60)
            id = f"{self.style}-{n}"
            for each in {0: [id, id], 1: [id, f"{id}-again"]}.get(n % 20, [id]):
                await self.publish("placed", order, each)

    async def look(self):
        """The stuck orders. The shop's announcements are recorded by an observer of ours."""
        said = (await self.client.state(f"{self.style}-said")).values()
        ends = [line for line in said if not line["topic"].endswith("needs_person")]
        self.outcomes = {line["data"]["order"]: line["topic"] for line in ends}
        assert len(ends) == len(self.outcomes)
        return {line["data"]["order"] for line in said} - self.outcomes.keys()

    async def run(self):
        placing, helped = asyncio.create_task(self.place()), set()
        while len(self.outcomes) < len(self.orders):
            stuck = await self.look()
            if len(stuck) >= 2 or (stuck and placing.done()):
                self.provider.repaired = True
                helped |= stuck
                for order in stuck:
                    await self.publish("retry", {"order": order})
            await asyncio.sleep(0.4)
        await placing
        return helped


@pytest.mark.slow
async def test_1000_orders_in_each_style_through_kills_and_a_broker_restart(private_fleet):
    fleet = private_fleet
    imports = ["examples.order_saga.shop", "tests.examples.shopping", "tests.flows.kinds"]
    _, *nodes = await asyncio.gather(
        fleet.manager(), *(fleet.service(name, imports=imports) for name in "ab")
    )
    client, services = fleet.client, {node.name: node for node in nodes}
    async with Provider(slow=1.5, late=9) as one, Provider(slow=1.5, late=9) as other:
        shops = [Customers(client, *pair) for pair in zip(WIRING, (one, other), strict=True)]
        for shop in shops:
            parts = entries(shop.style, shop.provider, hold=7, timeout=1, attempts=3)
            heard = sorted({topic for part in parts for topic in part["subscribes"]})
            echo = {"name": f"{shop.style}-echo", "kind": "shop_echo", "subscribes": heard}
            said = {"name": f"{shop.style}-said", "kind": "recorder"}
            await client.apply([*parts, echo, said | {"subscribes": [f"{shop.style}.order.*"]}])
        began = time.monotonic()
        async with asyncio.timeout(240), asyncio.TaskGroup() as group:
            runs = [group.create_task(shop.run()) for shop in shops]
            victims = ["orchestrated-payment", "choreographed-stock", None]
            victims += ["choreographed-payment", "orchestrated-orders"]
            for n, victim in enumerate(victims, 1):
                await eventually(lambda n=n: sum(len(s.outcomes) for s in shops) > 280 * n, 120)
                if victim is None:
                    await fleet.broker.restart()
                    continue
                await services[await eventually(lambda v=victim: owner(client, v))].kill()
                services[f"s{n}"] = await fleet.service(f"s{n}", imports=imports)
        print(f"2,000 orders took {time.monotonic() - began:.0f} s")

    for shop, run in zip(shops, runs, strict=True):
        states = {part: await client.state(f"{shop.style}-{part}") for part in WIRING[shop.style]}
        endings = audit(shop.style, shop.orders, states, shop.provider)
        flows = [flow for state in states.values() for flow in flows_of(state).values()]
        refused = Counter(each["reason"] for flow in flows for each in flow.get("refused", ()))
        pending = sum(any(each["state"] == "pending" for each in flow["log"]) for flow in flows)
        print(shop.style, dict(endings), dict(refused), pending, "pending", run.result(), "helped")
        assert len(endings) == 5 and run.result() and pending > 50 and refused.total() > 100


async def owner(client, name):
    observer = await client.show(name)
    return observer.status == "processing" and observer.service
