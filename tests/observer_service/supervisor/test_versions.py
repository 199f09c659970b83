"""Services with different releases of a kind, side by side."""

import asyncio

from everwatch.testing import Trial
from tests.harness.waiting import eventually
from tests.manager.support import refused
from tests.observer_service.supervisor import versioned_kinds


def release(fleet, name, number):
    env = {"RELEASE": str(number), "EVERWATCH_SECRET_DE": "de", "EVERWATCH_SECRET_XX": "xx"}
    return fleet.service(name, imports=[versioned_kinds.__name__], env=env)


def bots(prefix, count=4, **params):
    return [{"name": f"{prefix}{n}", "kind": "releases", "params": params} for n in range(count)]


def names(*groups):
    return {entry["name"] for group in groups for entry in group}


async def waits_for(fleet, name, words):
    async def says():
        shown = await fleet.client.show(name)
        assert (shown.status, shown.service) == ("created", None)
        assert words in shown.reason
        return True

    await eventually(says)


async def test_observers_run_only_on_code_that_takes_their_parameters(fleet):
    _, new = await asyncio.gather(fleet.manager(), release(fleet, "new", 2))
    await release(fleet, "old", 1)
    client, journal = fleet.client, fleet.journal
    assert [kind.version for kind in await client.kinds() if kind.name == "releases"] == [2]
    newer = [*bots("g", greeting="hi"), *bots("n", look={"colour": "red"})]
    older, coded = bots("h", hello="hi"), bots("v", language="de")
    await client.apply([*newer, *older, *coded])
    await eventually(lambda: journal.running("new").keys() == names(newer, coded))
    await eventually(lambda: journal.running("old").keys() == names(older))
    await refused(
        client.create("x", "releases", {"hello": "", "greeting": ""}), 422, "unknown param"
    )

    hidden = [entry | {"secrets": ["de"]} for entry in bots("s", language="${secret:de}")]
    await client.apply(hidden)
    await eventually(lambda: journal.running("new").keys() >= names(hidden))
    await client.stop(*names(hidden))

    # An update that its service cannot take moves it.
    await client.apply(bots("h", 1, greeting="hi"))
    await eventually(lambda: "h0" in journal.running("new"))
    newer += older[:1]
    await client.apply(plain := bots("p", 1))
    await eventually(lambda: "p0" in journal.running())
    assert names(newer).isdisjoint((await client.rebalance(dry_run=True)).names)

    await client.stop(*names(coded))
    await client.drain("new")
    await eventually(lambda: "p0" in journal.running("old"))
    await eventually(lambda: journal.running("new").keys() == names(newer))
    await client.apply(coded, allow_pending=True)
    await new.kill()
    await waits_for(fleet, "g0", "greeting: unknown parameter")
    await waits_for(fleet, "n0", "look.colour: unknown parameter")
    await waits_for(fleet, "v0", "validators")
    assert (await client.apply([*bots("g", greeting="hi"), *coded])).unchanged == 8
    await refused(client.apply(bots("g", greeting="ho")), 422, "params.greeting")

    await release(fleet, "next", 2)
    await eventually(lambda: journal.running("next").keys() == names(newer, coded))
    assert {run.name for run in journal.starts() if run.service == "old"} == names(older, plain)
    assert {step.service for step in await client.history("g1")} <= {None, "new", "next"}
    assert not await fleet.sql("SELECT FROM history WHERE status = 'failed'")


async def test_nothing_is_moved_to_a_service_whose_validators_refuse_it(fleet):
    await asyncio.gather(fleet.manager(), release(fleet, "new", 2))
    client, journal = fleet.client, fleet.journal
    hidden = [entry | {"secrets": ["de"]} for entry in bots("s", 2, language="${secret:de}")]
    group = bots("g", 1, language="de")[0] | {"items": ["a", "b"], "per_observer": 1}
    await client.apply([*bots("v", 2, language="de"), *hidden, group])
    await eventually(lambda: len(journal.running("new")) == 6)
    await release(fleet, "old", 1)
    assert (await client.rebalance(dry_run=True)).names == []
    assert not await fleet.sql("SELECT FROM observers WHERE cardinality(refused_by) > 0")
    assert (await client.rebalance()).names == []

    # An order makes the rows forget who has refused.
    await client.apply(bots("p", 1))
    await client.restart("v0", "v1", "s0", "s1", "g0")
    await eventually(lambda: len(journal.starts()) == 13)
    await client.drain("new")

    async def says_what_stays():
        [new] = [service for service in await client.services() if service.name == "new"]
        return new.running == 6 and "6 of its observers have nowhere to go" in new.reason

    await eventually(says_what_stays)
    assert len(journal.running("new")) == 6
    assert not await fleet.sql("SELECT FROM history WHERE service = 'old' AND event = 'released'")
    await release(fleet, "next", 2)
    await eventually(lambda: len(journal.running("next")) == 6)


async def test_state_goes_back_a_version_only_by_an_order(fleet):
    await asyncio.gather(fleet.manager(), release(fleet, "old", 1))
    client = fleet.client

    async def found(*versions):
        async def stored():
            return await client.state("c") == {"found": [*versions]}

        await eventually(stored)

    await client.create("c", "releases", {"count": True})
    await found(1)
    new = await release(fleet, "new", 2)
    await client.drain("old")
    await found(1, 1)
    await client.drain("old", undo=True)
    await new.kill()
    await waits_for(fleet, "c", "version 2 of kind releases")
    await client.stop("c")
    await client.create("c", "releases", {"count": True}, restore=True)
    await waits_for(fleet, "c", "version 2 of kind releases")
    assert (await fleet.cli("downgrade", "c", "--to", 1)).returncode == 0
    await found(1, 1, 2)
    shown = await client.show("c")
    assert (shown.service, shown.state_version, shown.back_to) == ("old", 1, None)

    # As a later release of Everwatch would store them.
    for options, words in (
        ('"novel": 1', "option novel"),
        ('"retry": {"novel": 1}', "retry.novel"),
    ):
        spec = f'{{"params": {{}}, {options}}}'
        await fleet.sql("UPDATE observers SET spec = $1, checked = NULL WHERE grave = 0", spec)
        await client.restart("c")
        await waits_for(fleet, "c", words)


async def test_a_create_is_judged_by_the_model_and_its_validators(fleet):
    _, new = await asyncio.gather(fleet.manager(), release(fleet, "new", 2))
    client = fleet.client
    await client.create("a", "releases", {"every": 30, "tags": "x,y"})
    await refused(client.create("b", "releases", {"every": "30s"}), 422, "params.every")
    await refused(
        client.create("b", "releases", {"look": {"color": ""}}), 422, "look.color", "'colour'"
    )
    many = [*bots("m", 3, language="de"), *bots("b", 1, language="xx")]
    error = await refused(client.apply(many), 422, "b0: params.language: not a language of ours")
    assert len(error.errors) == 1
    made = await fleet.cli("create", "cli", "-k", "releases", "-p", "every=30", "--wait")
    assert made.returncode == 0, made.stderr
    await client.create("s", "releases", {"language": "${secret:xx}"}, secrets=["xx"])
    await eventually(lambda: client.list(status="failed"))

    await new.kill()
    await waits_for(fleet, "a", "no live service")
    await refused(
        client.create("b", "releases", {"every": "30s"}, allow_pending=True), 422, "every"
    )
    await client.create("b", "releases", {"language": "xx"}, allow_pending=True)
    await fleet.sql("UPDATE kinds SET service = 0, info = (info::jsonb - 'rules' - 'fields')::json")
    await client.create("c", "releases", {"every": 30}, allow_pending=True)
    await release(fleet, "next", 2)
    await waits_for(fleet, "b", "language: not a language of ours")
    await eventually(lambda: fleet.journal.running("next").keys() == {"a", "c", "cli"})
    assert not await fleet.sql("SELECT FROM questions")


async def test_presets_are_those_of_the_code_that_runs_it(fleet):
    await asyncio.gather(fleet.manager(), release(fleet, "old", 1))
    client = fleet.client

    async def reads(name, number, service):
        async def runs():
            shown = await client.show(name)
            return (shown.status, shown.service) == ("processing", service)

        async def has_read():
            return (await client.state(name)).get(f"news.{number}") == number

        await eventually(runs)
        assert await patterns(name) == [f"news.{number}"]
        await client.publish(f"news.{number}")
        await eventually(has_read)

    async def patterns(name):
        joined = "subscriptions JOIN observers ON id = observer"
        return [
            p for (p,) in await fleet.sql(f"SELECT pattern FROM {joined} WHERE name = $1", name)
        ]

    await client.apply([{"name": "r", "kind": "news"}], budgets={"api-1": {"rate": "100/s"}})
    await reads("r", 1, "old")
    canary = await release(fleet, "canary", 2)
    assert await patterns("r") == ["news.1"]
    await refused(client.create("s", "news"), 422, "unknown budget 'api-2'")
    assert (await client.apply([{"name": "r", "kind": "news"}])).unchanged == 1
    await canary.terminate()
    await client.create("s", "news")
    await reads("s", 1, "old")

    await client.apply(budgets={"api-2": {"rate": "100/s"}})
    await release(fleet, "new", 2)
    await client.drain("old")
    await reads("r", 2, "new")


async def test_a_trial_starts_from_the_state_of_an_earlier_version():
    async with Trial("releases", {"count": True}, state={"found": []}, state_version=1) as trial:
        await trial.until(lambda: trial.state_version == 2)
        await trial.crash()
        await trial.until(lambda: trial.state == {"found": [1, 2]})
