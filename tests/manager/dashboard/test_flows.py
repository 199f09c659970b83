"""What an operator does in the dashboard, judged by what the observers then do."""

import re

from playwright.async_api import expect

from tests.harness import eventually
from tests.manager.dashboard.support import button, region, tickers


async def press_on(page, target, key="Enter"):
    """Reach the target with Tab alone, then press a key."""
    await expect(target).to_be_visible()
    # Until it shows the last action's outcome, a page takes no other.
    await expect(page.locator("body:not(:has(dialog)) .busy")).to_have_count(0)
    for _ in range(60):
        if await target.evaluate("element => element === document.activeElement"):
            return await page.keyboard.press(key)
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


async def test_the_fleet_page_follows_the_fleet_and_drains(page, fleet):
    await fleet.client.apply(tickers(4))
    await expect(page.get_by_role("link", name="processing 4")).to_be_visible()
    await expect(region(page, "Pools")).to_contain_text("4 / 100")
    await expect(region(page, "Pools")).to_contain_text("Not covered")
    await expect(page.get_by_role("img", name="4 starts, 0 moves, 0 failures")).to_be_visible()

    await fleet.service("b")
    await expect(region(page, "Pools")).to_contain_text("Survives the loss")
    await button(page, "Drain a").click()
    await button(page.get_by_role("dialog"), "Drain").click()
    await eventually(lambda: len(fleet.journal.running("b")) == 4)
    await expect(page.get_by_role("img", name="4 starts, 4 moves, 0 failures")).to_be_visible()
    await expect(page.get_by_role("meter", name="b", exact=True)).to_have_attribute(
        "aria-valuenow", "4"
    )

    await button(page, "Undrain a").click()
    await expect(button(page, "Drain a")).to_be_visible()


async def test_a_rollout_shows_while_it_runs(page, fleet):
    await fleet.client.apply(tickers(3), rollback={"batch": 1, "healthy_for": 200, "timeout": 250})
    await expect(region(page, "Rollouts")).to_contain_text("1 / 3 applied")


async def test_the_list_pages_filters_and_orders_a_selection(page, fleet):
    entries = tickers(60)
    entries[55]["labels"] = {"site": "x"}
    await fleet.client.apply(entries)
    await page.get_by_role("link", name="Observers", exact=True).click()
    names = page.locator("a.name")
    await expect(names).to_have_count(50)
    await button(page, "Next").click()
    await expect(names).to_have_text([f"t-{n:03}" for n in range(50, 60)])
    await button(page, "Previous").click()
    await expect(names).to_have_count(50)

    await page.get_by_label("Label selector").fill("site=x")
    await expect(names).to_have_text(["t-055"])
    await page.get_by_label("Label selector").fill("=")
    await expect(region(page, "Observers").get_by_role("alert")).to_contain_text("selector")
    await page.get_by_label("Label selector").clear()
    await page.get_by_label("Name contains").fill("t-01")
    await expect(names).to_have_count(10)

    await page.get_by_label("Select this page").check()
    await page.get_by_label("Select t-010").uncheck()
    await button(page, "Pause").click()
    await eventually(lambda: len(fleet.journal.running()) == 51)
    await page.get_by_label("Status").select_option("processing")
    await expect(names).to_have_text(["t-010"])
    await page.reload()
    await expect(names).to_have_text(["t-010"])


async def test_every_order_by_keyboard_alone(page, fleet):
    name = "café:btc+eth@1"
    await fleet.client.create(name, "ticker", {})
    await eventually(fleet.journal.running)
    await press_on(page, page.get_by_role("link", name="Observers", exact=True))
    await expect(page.locator("a.name")).to_have_count(1)
    await page.keyboard.type("/btc+")
    await expect(page).to_have_url(re.compile(r"q=btc%2B$"))
    await press_on(page, page.get_by_role("link", name=name))

    await press_on(page, button(page, "Pause"))
    await eventually(lambda: not fleet.journal.running())
    await expect(region(page, "Timeline")).to_contain_text("so far")
    await expect(button(page, "Resume")).to_be_focused()
    await press_on(page, button(page, "Resume"))
    await eventually(fleet.journal.running)
    await expect(region(page, "Timeline")).not_to_contain_text("so far")
    await expect(page.get_by_role("group", name="Gaps").locator("tbody tr")).to_contain_text(
        re.compile(r"\d (ms|s).*paused")
    )

    await press_on(page, button(page, "Restart"))
    await eventually(lambda: len(fleet.journal.starts(name)) == 3)

    await press_on(page, button(page, "Stop"))
    await expect(button(page, "Cancel")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert (await fleet.client.show(name)).status not in ("on_deleting", "deleted")
    await press_on(page, button(page, "Stop"))
    await press_on(page, button(page.get_by_role("dialog"), "Stop"))
    await eventually(lambda: not fleet.journal.running())
    await expect(page.locator(".heading .badge")).to_have_text("deleted")


async def test_create_takes_its_fields_and_types_from_the_schema(page, fleet):
    await page.get_by_role("link", name="New observer").click()
    await page.get_by_label("Name").fill("eth")
    await page.get_by_label("Kind").select_option("typed")
    await expect(page.get_by_text("What to <b>watch</b>.")).to_be_visible()
    for label, text in {"symbol": "007", "depth": "0", "account": f"{2**60 + 1}"}.items():
        await page.get_by_label(label).fill(text)
    await page.get_by_label("greeting").fill("hello")
    await page.get_by_label("side").select_option(label="sell")
    await page.get_by_label("verbose").select_option(label="true")
    await page.get_by_label("Labels").fill("site = a=b\n\ntier=1")

    await page.get_by_label("headers").fill("{")
    await button(page, "Create").click()
    await expect(page.get_by_label("headers")).to_have_accessible_description(
        re.compile("not JSON")
    )
    await page.get_by_label("headers").fill('{"X-A": "1"}')
    await button(page, "Create").click()
    await expect(page.get_by_label("depth")).to_have_attribute("aria-invalid", "true")
    await expect(page.get_by_label("depth")).to_be_focused()
    await page.get_by_label("depth").fill("3")
    await page.keyboard.press("Enter")

    await expect(region(page, "State")).to_contain_text(f'"account": {2**60 + 1}')
    created = await fleet.client.show("eth")
    assert created.labels == {"site": "a=b", "tier": "1"}
    assert created.params == {
        "symbol": "007",
        "depth": 3,
        "account": 2**60 + 1,
        "side": "sell",
        "verbose": True,
        "headers": {"X-A": "1"},
        "greeting": "hello",
    }


async def test_a_parked_event_is_shown_and_replayed(page, fleet):
    quick = {"initial": 0.01, "max": 0.01}
    await fleet.client.create("picky", "picky", {}, subscribes=["order", "fix"], retry=quick)
    await fleet.client.publish("order", {"n": 1})
    await page.goto("/#/observers/picky")
    await expect(region(page, "Parked events")).to_contain_text("cannot digest it")
    await fleet.client.publish("fix", None)
    await expect(region(page, "State")).to_contain_text('"last": "fix"')

    await button(page, "Replay").click()
    await expect(region(page, "State")).to_contain_text('"last": "order"')
    await expect(region(page, "Parked events")).to_have_count(0)

    await button(page, "Pause").click()
    await expect(button(page, "Resume")).to_be_visible()
    await fleet.client.publish("order", {"n": 2})
    await expect(region(page, "Inbox")).to_contain_text("1 event")


async def test_updates_keep_focus_selection_and_scroll(page, fleet):
    await fleet.client.create("chatty", "chatty", {})
    await page.goto("/#/observers/chatty")
    log, state = page.get_by_role("group", name="Log lines"), region(page, "State").locator("pre")
    await expect(log).to_contain_text("line 30")
    assert await log.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 8

    await log.focus()
    await state.evaluate("text => getSelection().selectAllChildren(text)")
    await log.evaluate("box => { box.scrollTop = 40; scrollTo(0, 150); }")
    selected = await page.evaluate("getSelection().toString()")
    lines = await log.locator("li").count()
    await expect(log).to_contain_text(f"line {lines + 20}")

    await expect(log).to_be_focused()
    assert await log.evaluate("box => [box.scrollTop, scrollY]") == [40, 150]
    assert "count" in selected
    assert await page.evaluate("getSelection().toString()") == selected
    messages = await log.locator("li span").all_inner_texts()
    assert messages == [f"line {n}" for n in range(len(messages))]


async def test_no_page_is_wider_than_a_phone(page, fleet):
    name = "n" * 200
    await fleet.client.create(name, "echo", {"text": "e" * 400}, labels={"k" * 100: "v" * 900})
    await fleet.service("s" * 63)
    await page.set_viewport_size({"width": 360, "height": 700})
    cut_off = """[document.documentElement, ...document.querySelectorAll(".card")]
        .filter(box => box.scrollWidth > box.clientWidth).map(box => box.ariaLabel)"""
    for path, landmark in [
        ("", "s" * 63),
        (f"observers/{name}", "Last error"),
        ("observers", "failed"),
        ("new", "Parameters"),
    ]:
        await page.goto(f"/#/{path}")
        await expect(page.get_by_text(landmark).locator("visible=true").first).to_be_visible()
        assert await page.evaluate(cut_off) == [], path


async def test_a_long_service_name_breaks_only_between_words(page, fleet):
    name = "ingestion-frankfurt-production-secondary-datacenter"
    await fleet.service(name, pool="far")
    await fleet.client.apply(tickers(1, pool="far"))
    await eventually(fleet.journal.running)
    broken = """words => {
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
        while (texts.nextNode()) for (const word of words) {
            const text = texts.currentNode, at = text.data.indexOf(word), range = new Range();
            if (at < 0) continue;
            range.setStart(text, at);
            range.setEnd(text, at + word.length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) found.push(word);
        }
        return found;
    }"""
    for path, card in [
        ("", "Services"),
        ("observers", "Observers"),
        ("observers/t-000", "Summary"),
    ]:
        await page.goto(f"/#/{path}")
        await expect(region(page, card)).to_contain_text(name)
        for width in (360, 800, 1280):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate(broken, name.split("-")) == [], (path, width)
