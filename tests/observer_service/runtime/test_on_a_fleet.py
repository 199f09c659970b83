"""Retries, failures, secrets and logs, on real services."""

import asyncio
import json
from contextlib import asynccontextmanager

import aio_pika
import pytest

from tests.harness import eventually

SECRET = "planted/Zq7 key"
KINDS = """
import asyncio, logging, sys
from urllib.parse import quote
from pydantic import BaseModel
from everwatch import Fatal, observer

class Params(BaseModel):
    key: str
    tries: int = 2

@observer()
async def leaky(ctx, params: Params):
    ctx.log.warning("calling http://127.0.0.1/?key=%s", quote(params.key, safe=""))
    logging.getLogger("some.library").warning("header %r", params.key)
    asyncio.get_running_loop().call_soon(int, params.key)
    await asyncio.sleep(0.01)
    raise (OSError if ctx.attempt < params.tries else Fatal)(f"refused {params.key}")

@observer(subscribes=["say"])
async def chatty(ctx):
    async for event in ctx.inbox():
        for line in event.data:
            ctx.log.info("line %s", line)

@observer()
async def quitter(ctx):
    sys.exit(3)
"""


@pytest.fixture
async def service(fleet):
    (fleet.folder / "authored.py").write_text(KINDS)
    imports, env = [str(fleet.folder / "authored.py")], {"EVERWATCH_SECRET_KEY": SECRET}
    started = await asyncio.gather(
        fleet.manager(), fleet.service("a", capacity=2, imports=imports, env=env)
    )
    return started[1]


async def shown(fleet, name, **expected):
    async def matching():
        observer = await fleet.client.show(name)
        assert {field: getattr(observer, field) for field in expected} == expected
        return observer

    return await eventually(matching)


async def logged(fleet, name, text):
    async def lines():
        messages = [line.message for line in (await fleet.client.logs(name)).items]
        assert text in "\n".join(messages)
        return messages

    return await eventually(lines)


@asynccontextmanager
async def overheard(fleet):
    """The dead letters, every event, and every report from now on."""
    heard = {"failed": [], "events": []}
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        events = await channel.declare_queue(exclusive=True)
        await events.bind(f"{fleet.prefix}.events", "#")
        failed = await channel.get_queue(f"{fleet.prefix}.failed")
        for name, queue in (("events", events), ("failed", failed)):

            async def note(message, name=name):
                heard[name].append(message)

            await queue.consume(note, no_ack=True)
        yield heard


async def test_a_planted_secret_is_nowhere(fleet, service):
    async with overheard(fleet) as heard:
        params = {"key": "${secret:key}"}
        await fleet.client.create("leak", "leaky", params, secrets=["key"], retry={"initial": 0.05})
        observer = await shown(fleet, "leak", status="failed")
        await logged(fleet, "leak", "fatal: refused ***")
        await eventually(lambda: any(m.routing_key.endswith(".failed") for m in heard["events"]))
        await eventually(lambda: heard["failed"])
    assert "refused ***" in observer.reason
    assert "refused ***" in observer.error
    assert "?key=***" in service.output()
    places = {node.name: node.output() for node in fleet.nodes}
    places |= {name: repr([(m.body, m.headers) for m in heard[name]]) for name in heard}
    for path in ("", "/leak", "/leak/history", "/leak/logs", "/leak/state"):
        places[path] = await (await fleet.http.get(f"/v1/observers{path}")).text()
    places["export"] = repr(await fleet.client.export())
    for (table,) in await fleet.sql(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'everwatch'"
    ):
        places[table] = repr([tuple(row) for row in await fleet.sql(f"SELECT * FROM {table}")])
    assert "refused ***" in places["observers"]
    assert [place for place, text in places.items() if "Zq7" in text] == []


async def test_reports_carry_no_secret(fleet, service):
    params = {"key": "${secret:key}", "tries": 1000}
    await fleet.client.create("leak", "leaky", params, secrets=["key"], retry={"intervals": [0.2]})
    await shown(fleet, "leak", status="retrying")
    # With no manager, the next reports stay in their queue.
    await fleet.nodes[0].kill()
    bodies = []
    async with await aio_pika.connect(fleet.broker_url) as connection:
        reports = await (await connection.channel()).get_queue((await fleet.names()).state)

        async def note(message):
            bodies.append(message.body)

        await reports.consume(note, no_ack=True)
        await eventually(lambda: b"refused ***" in b"".join(bodies))
    assert b"Zq7" not in b"".join(bodies)


async def test_attempts_and_the_due_time_survive_a_move(fleet, service):
    retry = {"intervals": [0, 0, 8, 600]}
    await fleet.client.create("f", "faulty", {"fault": "raise"}, retry=retry)
    await shown(fleet, "f", status="retrying", attempt=3)
    await fleet.service("b")
    await service.kill()
    await shown(fleet, "f", status="retrying", attempt=4)
    runs = fleet.journal.starts("f")
    assert [(run.attempt, run.service) for run in runs] == [(1, "a"), (2, "a"), (3, "a"), (4, "b")]
    assert runs[3].start - runs[2].end > 7.9


async def test_a_failed_observer_frees_its_slot_and_can_be_revived(fleet, service):
    broken = fleet.folder / "broken"
    broken.touch()
    async with overheard(fleet) as heard:
        await fleet.client.create("f", "faulty", {"fault": "fatal", "when": str(broken)})
        observer = await shown(fleet, "f", status="failed", service=None)
        [letter] = await eventually(lambda: heard["failed"])
    assert json.loads(letter.body)["name"] == "f"
    assert "Traceback" in observer.error
    assert "Fatal: broken for good" in observer.error
    for name in ("t1", "t2"):
        await fleet.client.create(name, "ticker")
    await eventually(lambda: fleet.journal.running().keys() == {"t1", "t2"})
    await fleet.client.stop("t1")
    await fleet.client.wait("t1")
    broken.unlink()
    await fleet.client.restart("f")
    await shown(fleet, "f", status="processing", attempt=0)
    assert (await eventually(lambda: fleet.journal.running().get("f"))).attempt == 1


async def test_a_crash_loop_keeps_its_history_bounded(fleet, service):
    retry = {"intervals": [0.005], "attempts": 400}
    await fleet.client.create("f", "faulty", {"fault": "raise"}, retry=retry)
    await shown(fleet, "f", status="failed", attempt=400)

    async def bounded():
        [(rows,)] = await fleet.sql("SELECT count(*) FROM history")
        history = await fleet.client.history("f")
        return 100 < rows <= 200 and history[-1].event == "failed"

    await eventually(bounded)


async def test_sys_exit_disturbs_no_neighbour(fleet, service):
    await fleet.client.create("t", "ticker")
    await eventually(fleet.journal.running)
    await fleet.client.create("q", "quitter", retry={"intervals": [0], "attempts": 3})
    assert "SystemExit: 3" in (await shown(fleet, "q", status="failed")).reason
    assert len(fleet.journal.starts("t")) == 1


async def test_logs_keep_the_last_lines(fleet, service):
    await fleet.client.create("c", "chatty")
    for first in (0, 150):
        await fleet.client.publish("say", list(range(first, first + 150)))
        await logged(fleet, "c", f"line {first + 149}")

    async def trimmed():
        return await logged(fleet, "c", "line") == [f"line {n}" for n in range(100, 300)]

    await eventually(trimmed)
    cursor = (await fleet.client.logs("c")).next
    await fleet.client.publish("say", ["\x1b[2Jlast"])
    await logged(fleet, "c", "last")
    [line] = (await fleet.client.logs("c", after=cursor)).items
    assert (line.service, line.level) == ("a", "info")
    output = (await fleet.cli("logs", "c")).stdout
    assert ("line 299" in output, "last" in output, "\x1b" in output) == (True, True, False)
    own = [json.loads(text) for text in service.output().splitlines() if "line 299" in text]
    assert [(o["observer"], o["epoch"], o["service"]) for o in own] == [("c", line.epoch, "a")]
