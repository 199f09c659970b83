"""The dashboard in Chromium: how long each page takes to show, and which calls it makes."""

import re
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.manager.dashboard.support import FLAGS

# From the change of address, or the start of the load, to the frame that has the text.
_SHOWS = """async ([path, text]) => {
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const began = path === null ? 0 : performance.now();
    if (path !== null) location.hash = `#/${path}`;
    do await frame(); while (!document.querySelector("main").textContent.includes(text));
    return (performance.now() - began) / 1000;
}"""


class Tab:
    def __init__(self, page):
        self._page, self._calls = page, {}
        page.on("request", self._note)

    def _note(self, request):
        if path := request.url.partition("/v1/")[2]:
            self._calls[re.sub(r"(?<=@)\d+", "ID", path)] = f"/v1/{path}"

    def calls(self):
        """The paths that pages have asked for since the last time, by a name that has no id."""
        calls, self._calls = self._calls, {}
        return calls

    async def visit(self, path, text):
        """The seconds until the page shows this text. It then leaves, which ends its polling."""
        seconds = await self._page.evaluate(_SHOWS, [path, text])
        await self._page.evaluate(_SHOWS, ["nowhere", "no such page"])
        return seconds

    async def load(self, text):
        """The same for the first page, with its scripts and styles."""
        await self._page.evaluate("history.replaceState(null, '', '#/')")
        await self._page.reload(wait_until="domcontentloaded")
        return await self.visit(None, text)


@asynccontextmanager
async def signed_in(site):
    if not (chromium := shutil.which("chromium")):
        raise RuntimeError("the pages need `chromium` on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = await browser.new_page()
        await page.goto(f"{site.url}/#/nowhere")
        await page.get_by_label("Token").fill(site.token)
        await page.keyboard.press("Enter")
        await page.get_by_text("no such page").wait_for()
        yield Tab(page)
        await browser.close()
