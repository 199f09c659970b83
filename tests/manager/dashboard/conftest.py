"""A real Chromium, on a manager with one service."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.manager.dashboard.programs import debian_program
from tests.manager.dashboard.support import FLAGS

KEY = "A" * 43 + "="


@pytest.fixture
def chromium():
    return debian_program("chromium", package="chromium")


@pytest.fixture
async def visitor(chromium, fleet):
    """A tab at the sign-in form. Script errors, policy violations and outside calls fail a test."""
    await fleet.manager(read_token="only-reads", encryption_keys=[KEY])
    await fleet.service("a", imports=["tests.manager.dashboard.kinds"], encryption_keys=[KEY])
    expect.set_options(timeout=30_000)
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = await browser.new_page(base_url=fleet.url)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(fleet.url) or faults.append(sent.url))
        await page.goto("/")
        yield page
        await browser.close()
    assert faults == []


@pytest.fixture
def sign_in(visitor):
    async def sign_in(token):
        await visitor.get_by_label("Token").fill(token)
        await visitor.keyboard.press("Enter")

    return sign_in


@pytest.fixture
async def page(visitor, sign_in, fleet):
    """A tab that is signed in with the full token."""
    await sign_in(fleet.token)
    await expect(visitor.get_by_role("heading", name="Fleet")).to_be_visible()
    return visitor
