"""An order goes once, to exactly what was chosen, and its message is true."""

from playwright.async_api import expect

from tests.harness import eventually
from tests.manager.dashboard.support import button, field, region, tickers


async def test_ticks_pages_and_all_that_match(page, fleet):
    client, names, toast = fleet.client, page.locator("a.name"), page.locator("#toast")
    entries = tickers(52)
    entries[0]["labels"] = {"at": "a, b"}
    await client.apply(entries)
    await page.goto("/#/observers?status=processing")
    await expect(page.get_by_text("of 52")).to_be_visible()
    await button(page, "Next").click()
    await expect(names).to_have_text(["t-050", "t-051"])
    await names.first.click()
    await page.go_back()
    await expect(names).to_have_text(["t-050", "t-051"])
    await client.pause("t-050", "t-051")
    await expect(names).to_have_count(50)

    await field(page, "Select t-001").check()
    await field(page, "Select t-002").check()
    await client.pause("t-002")
    await expect(page.get_by_text("No longer on this page")).to_be_visible()
    await button(page, "Restart").click()
    await expect(toast).to_have_text("Ordered 1 of 2 observers to restart; 1 paused until resumed")
    await expect(page.locator("tbody :checked")).to_have_count(0)

    await page.get_by_role("link", name="at=a, b").click()
    await expect(names).to_have_text(["t-000"])
    await page.goto("/#/observers")
    await field(page, "Select t-003").check()
    await button(page, "Select all 52 that match").click()
    await button(page, "Stop").click()
    await expect(page.get_by_role("dialog")).to_contain_text("t-019and 32 more")
    await client.create("late", "ticker", {})
    await button(page.get_by_role("dialog"), "Stop").click()
    await expect(names).to_have_text(["late"])


async def test_double_clicks_back_and_a_names_new_holder(page, fleet):
    client, dialog = fleet.client, page.get_by_role("dialog")
    await client.create("btc", "ticker", {})
    await client.pause("btc")
    await page.goto("/#/observers/btc")
    await button(page, "Resume").click()
    await expect(page.locator("#toast")).to_have_text("Ordered btc to resume")
    await expect(page.locator(".busy")).to_have_count(0)
    orders = []
    page.on("request", lambda sent: sent.method == "POST" and orders.append(sent.post_data))
    # The second half of a slow double click.
    await button(page, "Pause").dispatch_event("click", {"detail": 2})
    await button(page, "Stop").click()
    await page.go_back()
    await expect(dialog).to_have_count(0)
    assert orders == []

    await page.go_forward()
    await button(page, "Stop").click()
    await client.stop("btc")
    await client.create("btc", "ticker", {"note": "second"})
    await button(dialog, "Stop").click()
    await expect(page.locator("#toast")).to_contain_text("already stopped")
    await eventually(fleet.journal.running)
    await page.goto("/#/observers?status=deleted")
    await page.get_by_role("link", name="btc").click()
    await expect(page.locator(".heading .badge")).to_have_text("deleted")
    await expect(region(page, "Spec")).not_to_contain_text("second")
