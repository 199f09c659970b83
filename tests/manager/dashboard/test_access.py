"""Signing in, the read-only token, and what reaches the page."""

import aiohttp
from playwright.async_api import expect

from tests.harness import eventually

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"


async def test_a_token_signs_in_one_tab_until_it_signs_out(visitor, sign_in, fleet):
    await sign_in("wrong")
    await expect(visitor.get_by_text("does not accept this token")).to_be_visible()

    await sign_in(fleet.token)
    await expect(visitor.get_by_role("heading", name="Fleet")).to_be_visible()
    await visitor.reload()
    await expect(visitor.get_by_role("heading", name="Fleet")).to_be_visible()
    assert await visitor.context.cookies() == []
    assert await visitor.evaluate("localStorage.length") == 0
    assert await visitor.evaluate("fetch('v1/overview').then(reply => reply.status)") == 401

    await visitor.get_by_role("button", name="Sign out").click()
    await expect(visitor.get_by_label("Token")).to_be_focused()
    assert await visitor.evaluate("sessionStorage.length") == 0


async def test_the_read_only_token_is_offered_no_action(visitor, sign_in, fleet):
    await fleet.client.create("btc", "ticker", {})
    await sign_in("only-reads")
    for path, landmark in [
        ("/#/", "Services"),
        ("/#/observers/btc", "Timeline"),
        ("/#/new", "Not found"),
        ("/#/observers", "1–1 of 1"),  # noqa: RUF001
    ]:
        await visitor.goto(path)
        await expect(visitor.get_by_text(landmark, exact=True)).to_be_visible()
        buttons = await visitor.get_by_role("button").all_inner_texts()
        assert set(buttons) <= {"Sign out", "Previous", "Next", "Watch"}
    await expect(visitor.get_by_role("checkbox")).to_have_count(0)
    await expect(visitor.get_by_role("link", name="New observer")).to_have_count(0)


async def test_only_the_files_need_no_token(fleet):
    await fleet.manager()
    async with aiohttp.ClientSession(fleet.url) as anonymous:
        for path in ("/", "/static/main.js"):
            async with anonymous.get(path) as reply:
                assert reply.status == 200
                policy = reply.headers["Content-Security-Policy"]
                assert "default-src 'none'" in policy
                assert "frame-ancestors 'none'" in policy
                assert "unsafe" not in policy
        for path, status in [("/v1/session", 401), ("/static/..%2f__init__.py", 404)]:
            async with anonymous.get(path) as reply:
                assert reply.status == status


async def test_markup_and_terminal_escapes_show_as_text(page, fleet):
    text, shown = f"{MARKUP}\x1b[31m\u202e", f"{MARKUP}\\x1b[31m\\u202e"
    await fleet.client.create("echo", "echo", {"text": text}, labels={"note": text})

    await page.goto("/#/observers")
    await expect(page.get_by_role("link", name=f"note={shown}")).to_be_visible()
    await expect(page.locator("main img, main td b")).to_have_count(0)

    await page.get_by_role("link", name="echo", exact=True).click()
    for region in ("Summary", "Last error", "Logs", "History"):
        await expect(page.get_by_role("region", name=region)).to_contain_text(shown)
    await expect(page.get_by_role("region", name="State")).to_contain_text(MARKUP)
    await expect(page.locator("main img")).to_have_count(0)
    await expect(page).to_have_title("echo · Everwatch")


async def test_it_says_when_the_manager_is_away_and_carries_on(page, fleet):
    manager = fleet.nodes[0]
    await manager.kill()
    await expect(page.locator("#age")).to_contain_text("does not answer")
    await expect(page.get_by_role("region", name="Services")).to_be_visible()

    await fleet.manager(port=manager.port)
    await fleet.client.create("btc", "ticker", {})
    await eventually(fleet.journal.running)
    await expect(page.get_by_role("link", name="processing 1")).to_be_visible()
    await expect(page.locator("#age")).to_be_hidden()
