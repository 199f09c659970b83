"""The pages never look better than the fleet is."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.harness import eventually
from tests.manager.dashboard.support import button, field, region, tickers


@pytest.mark.slow
async def test_a_server_that_never_answers_shows_failing_through_each_attempt(page, fleet, mute):
    address, answering = mute
    kinds = {
        "http": {"url": f"http://{address}/page", "timeout": 2, "every": 1},
        "websocket": {"url": f"ws://{address}/feed"},
    }
    # Each attempt outlasts `reset_after`, and takes far longer than the wait between two.
    retry = {"initial": 0.1, "max": 0.1, "reset_after": 0.2}
    stuck = [
        {"name": f"{kind}-{n}", "kind": kind, "params": params, "retry": retry}
        for kind, params in kinds.items()
        for n in range(10)
    ]
    await fleet.client.apply(stuck + tickers(1))
    await page.get_by_role("link", name="failing 20").click()
    await expect(field(page, "Status")).to_have_value("failing")
    await expect(page.locator("a.name")).to_have_text([entry["name"] for entry in stuck])
    await expect(page.get_by_text("of 20")).to_be_visible()

    shown, before = set(), (await fleet.client.show("websocket-0")).attempt

    async def failed_again():
        shown.add(tuple(await page.locator("tbody .badge").all_inner_texts()))
        return (await fleet.client.show("websocket-0")).attempt > before

    await eventually(failed_again, interval=0.25)
    assert shown == {("failing",) * 20}

    for kind in kinds:
        await page.goto(f"/#/observers/{kind}-0")
        await expect(page.get_by_role("heading", name=f"{kind}-0")).to_be_visible()
        await expect(page.locator(".heading .badge")).to_have_text("failing")
        await expect(region(page, "Summary")).to_contain_text(re.compile(r"row([2-9]|\d\d)"))
        await expect(page.get_by_role("group", name="Gaps").locator("tbody tr")).to_have_text(
            [re.compile("s so far.*no answer")]
        )
        await expect(region(page, "Last error")).to_contain_text("no answer")
        when = region(page, "Last error").locator("time").first
        await expect(when).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    await expect(region(page, "Timeline")).to_contain_text("running 0.0%")

    await page.goto("/#/")
    await expect(region(page, "Pools")).to_contain_text("20 failing")
    answering.set()
    await expect(page.get_by_role("link", name="failing 0")).to_be_visible()
    await expect(page.get_by_role("link", name="processing 21 running now")).to_be_visible()


async def test_a_first_connection_is_a_gap_only_if_it_goes_badly(page, fleet):
    await fleet.client.create("good", "dialling", {"fails": False})
    await fleet.client.create("bad", "dialling", {"fails": True})
    await page.goto("/#/observers/bad")
    await expect(region(page, "Timeline")).to_contain_text("refused")
    await expect(page.locator(".strip .good")).to_have_count(0)
    await page.goto("/#/observers/good")
    await expect(region(page, "History")).to_contain_text("connected")
    await expect(region(page, "Timeline")).to_contain_text("0 gaps")


async def test_old_data_says_its_age_whatever_the_browsers_clock(page, fleet):
    await page.clock.set_system_time(time.time() + 5 * 3600)
    await fleet.client.create("chatty", "chatty", {})
    await expect(page.get_by_role("img", name="1 starts, 0 moves")).to_be_visible()
    fleet.nodes[0].freeze()
    await expect(page.locator("#age")).to_contain_text(re.compile(r"page is \d\.\d s old"))
    fleet.nodes[0].thaw()
    await expect(page.locator("#age")).to_be_hidden(timeout=10_000)

    await page.goto("/#/observers/chatty")
    state = region(page, "State").locator("pre")
    await state.evaluate("text => getSelection().selectAllChildren(text)")
    await expect(page.locator("#age")).to_contain_text("Selected text holds still")
    await page.evaluate("getSelection().removeAllRanges()")
    await expect(page.locator("#age")).to_be_hidden()


async def test_cover_and_drains_count_kinds_versions_and_limits(page, fleet):
    client, pools, dialog = fleet.client, region(page, "Pools"), page.get_by_role("dialog")
    await client.create("new", "versioned", {})
    await eventually(lambda: client.state("new"))
    await fleet.service("b")
    await expect(pools).to_contain_text("has the code for its observers of kind versioned")
    await fleet.service("old", imports=["tests.manager.dashboard.kinds"], env={"KIND_VERSION": "1"})
    await expect(button(page, "Drain old")).to_be_visible()
    await button(page, "Drain a").click()
    await expect(dialog).to_contain_text("1 observer cannot move")
    await button(dialog, "Drain").click()
    await expect(region(page, "Services")).to_contain_text("1 of its observers have nowhere to go")
    await expect(region(page, "Services")).not_to_contain_text("moving")

    await client.stop("new")
    await client.create("g", "ticker", items=["x", "y"], per_observer=1, max_per_service=1)
    await expect(pools).to_contain_text("max_per_service")
    await button(page, "Undrain a").click()
    await expect(pools).to_contain_text("Survives the loss")


async def test_its_own_report_and_rollout_outcomes_by_their_end(page, fleet):
    client, rollouts = fleet.client, region(page, "Rollouts")
    await client.create("sick", "unwell", {})
    await page.get_by_role("link", name="failing 1").click()
    await expect(page.locator("tbody .badge")).to_have_text(["failing"])
    await page.get_by_role("link", name="sick").click()
    await expect(region(page, "Timeline")).to_contain_text("so far")

    # The one that began first ends last.
    await page.goto("/#/")
    bad = [{"name": "bad", "kind": "echo", "params": {"text": "no"}, "pool": "late"}]
    await client.apply(bad, rollback={"timeout": 200}, allow_pending=True)
    await client.apply(tickers(1), rollback={"healthy_for": 0})
    await expect(rollouts.locator(".badge")).to_have_text(["running", "done"])
    await fleet.service("late", pool="late", imports=["tests.manager.dashboard.kinds"])
    await expect(rollouts.locator(".badge")).to_have_text(["rolled back", "done"])
    await expect(rollouts.locator("li").first).to_contain_text(re.compile("ended.*At the time"))
    await rollouts.get_by_role("link", name="bad").click()
    await expect(page.get_by_role("heading", name="bad")).to_be_visible()


class TestOnServersOfItsOwn:
    @pytest.fixture
    def fleet(self, private_fleet):
        return private_fleet

    @pytest.mark.slow
    async def test_an_alarm_has_a_banner_while_it_lasts(self, page, fleet):
        await fleet.broker.memory_alarm()
        await expect(page.locator("#outage")).to_contain_text(re.compile("alarm.*since.*On hold"))
        await fleet.broker.memory_alarm(False)
        await expect(page.locator("#outage")).to_be_hidden()
        await expect(region(page, "Incidents")).to_contain_text("alarm")

    @pytest.mark.slow
    async def test_a_death_leaves_a_trace_and_a_dead_broker_leaves_doubt(self, page, fleet):
        await fleet.nodes[1].kill()
        service = await fleet.service("a")
        await expect(region(page, "Incidents")).to_contain_text("service died")
        when = region(page, "Incidents").locator("time").first
        await expect(when).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
        await fleet.client.apply(tickers(2))
        await expect(page.get_by_role("link", name="processing 2")).to_be_visible()

        # Had it the time to record its loss of the broker, it could be buried without one.
        service.freeze()
        await fleet.broker.kill()
        await service.kill()
        await expect(page.locator("#outage")).to_contain_text(re.compile("RabbitMQ.*On hold"))
        await expect(region(page, "Services")).to_contain_text("in doubt")
        await expect(region(page, "Pools")).not_to_contain_text("Survives")
        await expect(page.get_by_role("link", name="processing 2 running now")).to_have_count(0)
        await page.get_by_role("link", name="in doubt 2").click()
        await expect(field(page, "Status")).to_have_value("in_doubt")
        await expect(page.locator("tbody .badge")).to_have_text(["in doubt"] * 2)
        await page.get_by_role("link", name="t-000").click()
        await expect(page.locator(".heading .badge")).to_have_text("in doubt")
        await expect(region(page, "Timeline")).to_contain_text("in doubt whether it still runs")
