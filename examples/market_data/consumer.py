"""Stores trades in a table. It is a plain AMQP consumer, and imports nothing of Everwatch's."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aio_pika
import asyncpg
from aio_pika.abc import AbstractIncomingMessage, AbstractQueue

TABLE = """
CREATE TABLE IF NOT EXISTS public.trades (
    id text PRIMARY KEY,
    arrival bigint GENERATED ALWAYS AS IDENTITY,
    symbol text NOT NULL,
    number bigint NOT NULL,
    price numeric NOT NULL,
    quantity numeric NOT NULL,
    traded_at timestamptz NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT clock_timestamp()
)
"""
# A repeat has the same id, so the key drops it.
INSERT = """
WITH stored AS (
    INSERT INTO public.trades (id, symbol, number, price, quantity, traded_at)
    SELECT id, s, t, p, q, to_timestamp("T" / 1000.0)
    FROM ROWS FROM (
        unnest($1::text[]),
        json_to_recordset($2) AS (s text, t bigint, p numeric, q numeric, "T" bigint)
    ) WITH ORDINALITY AS batch (id, s, t, p, q, "T", place)
    ORDER BY place
    ON CONFLICT DO NOTHING
    RETURNING 1
)
SELECT count(*) FROM stored
"""
PREFETCH = 500


class Consumer:
    def __init__(self, database: asyncpg.Pool) -> None:
        self.database = database
        self.repeats = 0

    async def store(self, messages: list[AbstractIncomingMessage]) -> None:
        ids = [id for message in messages for id in message.headers["ids"].split("\n")]
        trades = [trade for message in messages for trade in json.loads(message.body)]
        stored = await self.database.fetchval(INSERT, ids, json.dumps(trades))
        self.repeats += len(ids) - stored
        # Only now, so that whatever a crash interrupts is delivered again.
        await messages[-1].ack(multiple=True)

    async def run(self, queue: AbstractQueue) -> None:
        """One statement at a time keeps the order. Each takes all the messages that wait."""
        waiting: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
        await queue.consume(waiting.put)
        while True:
            first = await waiting.get()
            await self.store([first, *(waiting.get_nowait() for _ in range(waiting.qsize()))])


@asynccontextmanager
async def consuming(
    broker_url: str, database_url: str, prefix: str = "everwatch"
) -> AsyncIterator[Consumer]:
    async with (
        asyncpg.create_pool(database_url, min_size=2, max_size=2) as database,
        await aio_pika.connect(broker_url) as broker,
        asyncio.TaskGroup() as group,
    ):
        await database.execute(TABLE)
        channel = await broker.channel()
        await channel.set_qos(prefetch_count=PREFETCH)
        queue = await channel.declare_queue(f"{prefix}.example.trades", durable=True)
        await queue.bind(f"{prefix}.events", "trade")
        consumer = Consumer(database)
        running = group.create_task(consumer.run(queue))
        yield consumer
        running.cancel()
