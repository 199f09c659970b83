"""The pages never look better than the fleet is."""

import re
import time

import pytest
from playwright.async_api import expect

from tests.manager.dashboard.support import button, field, region, tickers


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


async def test_failing_observers_cover_and_rollout_outcomes(page, fleet):
    await fleet.client.create("sick", "unwell", {})
    await fleet.service("b")
    await expect(region(page, "Pools")).to_contain_text("kind unwell")
    await button(page, "Drain a").click()
    await expect(page.get_by_role("dialog")).to_contain_text("1 observer cannot move")
    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="failing 1").click()
    await expect(page.locator("tbody .badge")).to_have_text(["failing"])
    await page.get_by_role("link", name="sick").click()
    await expect(region(page, "Timeline")).to_contain_text("so far")

    await page.goto("/#/")
    await fleet.client.apply(tickers(1), rollback={"healthy_for": 0})
    await expect(region(page, "Rollouts")).to_contain_text("done")
    bad = [{"name": "bad", "kind": "echo", "params": {"text": "no"}}]
    await fleet.client.apply(bad, rollback={})
    await expect(region(page, "Rollouts").locator(".badge")).to_have_text(["rolled back", "done"])
    await region(page, "Rollouts").get_by_role("link", name="bad").click()
    await expect(page.get_by_role("heading", name="bad")).to_be_visible()


class TestOnServersOfItsOwn:
    @pytest.fixture
    def fleet(self, private_fleet):
        return private_fleet

    @pytest.mark.slow
    async def test_a_death_leaves_a_trace_and_a_dead_broker_leaves_doubt(self, page, fleet):
        await fleet.nodes[1].kill()
        service = await fleet.service("a")
        await expect(region(page, "Incidents")).to_contain_text("service died")
        await fleet.client.apply(tickers(2))
        await expect(page.get_by_role("link", name="processing 2")).to_be_visible()

        # Had it the time to record its loss of the broker, it could be buried without one.
        service.freeze()
        await fleet.broker.kill()
        await service.kill()
        await expect(page.locator("#outage")).to_contain_text(re.compile("RabbitMQ.*On hold"))
        await expect(region(page, "Services")).to_contain_text("in doubt")
        await expect(region(page, "Pools")).not_to_contain_text("Survives")
        await page.get_by_role("link", name="in doubt 2").click()
        await expect(field(page, "Status")).to_have_value("in_doubt")
        await expect(page.locator("tbody .badge")).to_have_text(["in doubt"] * 2)
