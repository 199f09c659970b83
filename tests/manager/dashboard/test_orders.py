"""An order goes once, to exactly what was chosen, and its message is true."""

from playwright.async_api import expect

from tests.harness import eventually
from tests.manager.dashboard.support import button, field, region, tickers


async def double_click(page, target, then=None):
    """The orders that it sends. With `then`, its second half waits, and lands on that button."""
    orders = []

    def note(sent):
        if sent.method != "GET":
            orders.append(f"{sent.method} {sent.url.rpartition('/')[2]}")

    page.on("request", note)
    if then:
        await target.click()
        await expect(page.locator(".busy")).to_have_count(0)
        await then.hover()
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
    else:
        await target.dblclick()
    await expect(page.locator(".busy")).to_have_count(0)
    page.remove_listener("request", note)
    return orders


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

    await field(page, "Select t-003").check()
    await field(page, "Name contains").fill("t-00")
    await expect(names).to_have_count(9)
    await field(page, "Select t-004").check()
    await button(page, "Stop").click()
    await expect(page.get_by_role("dialog")).to_contain_text("t-004")
    await expect(page.get_by_role("dialog")).not_to_contain_text("t-003")
    await page.keyboard.press("Escape")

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


async def test_back_and_a_names_new_holder(page, fleet):
    client, dialog = fleet.client, page.get_by_role("dialog")
    await client.create("btc", "ticker", {})
    await page.goto("/#/observers/btc")
    await button(page, "Stop").click()
    await page.go_back()
    await expect(dialog).to_have_count(0)
    assert (await client.show("btc")).status not in ("on_deleting", "deleted")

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


async def test_a_paused_observer_and_double_clicks_on_resume_and_undrain(page, fleet):
    client, toast = fleet.client, page.locator("#toast")
    await client.create("btc", "ticker", {})
    await client.pause("btc")
    await page.goto("/#/observers")
    await field(page, "Select btc").check()
    await button(page, "Restart").click()
    await expect(toast).to_have_text("Nothing to restart: btc is paused until resumed")

    await page.goto("/#/new")
    await field(page, "Name").fill("btc")
    await field(page, "Kind").select_option("ticker")
    await button(page, "Create").click()
    await expect(toast).to_have_text("btc already exists with this entry, and is paused")

    for then in (None, button(page, "Pause")):
        await client.pause("btc")
        await eventually(lambda: not fleet.journal.running())
        assert await double_click(page, button(page, "Resume"), then) == ["POST orders"]
        await expect(toast).to_have_text("Ordered btc to resume")
        await eventually(fleet.journal.running)

    await page.goto("/#/")
    for then in (None, button(page, "Drain a")):
        await button(page, "Drain a").click()
        await button(page.get_by_role("dialog"), "Drain").click()
        await expect(button(page, "Undrain a")).to_be_visible()
        await expect(page.locator(".busy")).to_have_count(0)
        assert await double_click(page, button(page, "Undrain a"), then) == ["DELETE drain"]
        await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_a_replay_goes_once_and_says_who_will_not_take_it(page, fleet):
    client, toast = fleet.client, page.locator("#toast")
    quick = {"initial": 0.01, "max": 0.01}
    await client.create("picky", "picky", {}, subscribes=["order", "fix"], retry=quick)
    for n in range(4):
        await client.publish("order", n, id=f"e{n}")
    await client.publish("fix", None)
    await page.goto("/#/observers/picky")
    await expect(region(page, "State")).to_contain_text('"last": "fix"')
    rows = region(page, "Parked events").locator("tbody tr")
    await expect(rows).to_contain_text([f"id e{n}" for n in range(4)])

    first = button(rows.first, "Replay")
    for then, left in ((None, 3), (first, 2)):
        assert await double_click(page, first, then) == ["POST replay"]
        await expect(toast).to_have_text("Replaying 1 event")
        await expect(rows).to_have_count(left)

    await client.pause("picky")
    await expect(page.locator(".heading .badge")).to_have_text("paused")
    await first.click()
    await expect(toast).to_have_text("Put 1 event back in the inbox, but picky is paused")
    await expect(page.locator(".busy")).to_have_count(0)

    async def stop_first(route):
        await client.stop("picky")
        await route.continue_()

    # The button goes once the page knows of the stop, so the stop must overtake the click.
    await page.route("**/inbox/replay", stop_first)
    await first.click()
    await expect(toast).to_contain_text("is stopped, so nothing would take the events")
    await expect(button(page, "Replay")).to_have_count(0)
