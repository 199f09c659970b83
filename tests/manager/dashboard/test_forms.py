"""What is typed arrives as it was typed."""

import re

from playwright.async_api import expect

from tests.manager.dashboard.support import button, field, region, tickers


async def test_create_edit_call_and_watch(page, fleet):
    await page.goto("/#/new")
    await field(page, "Name").fill("x")
    await field(page, "Kind").select_option("http")
    await field(page, "url").fill("nowhere")
    await button(page, "Create").click()
    await expect(field(page, "url")).to_have_accessible_description(re.compile("expected form"))
    await field(page, "Kind").select_option("echo")
    await field(page, "text").fill("one\ntwo")
    await field(page, "Kind").select_option("exactly")
    typed = {"price": "1.123456789012345678", "code": "1e3", "limits": '{"deep": "x"}'}
    for label, text in (typed | {"Stall after": "1h"}).items():
        await field(page, label).fill(text)
    await page.locator(".field", has=field(page, "note")).get_by_role("checkbox").check()
    await button(page, "Create").click()
    await expect(field(page, "limits")).to_have_accessible_description(re.compile("deep: "))
    await field(page, "limits").clear()
    await button(page, "Create").click()
    await expect(region(page, "Spec")).to_contain_text('"stall_after": "3600s"')
    state = region(page, "State")
    got = r"text='one\\ntwo', price=Decimal('1.123456789012345678'), code='1e3', note=''"
    await expect(state).to_contain_text(got)

    await page.get_by_role("link", name="Edit").click()
    await field(page, "limits").fill('{"a": 1}')
    await button(page, "Review changes").click()
    await expect(field(page, "Changes").locator("li")).to_have_text(["params.limits.a1"])
    await expect(page.get_by_role("dialog")).to_contain_text("its inbox, and restarts.")
    await button(page, "Save").click()
    await expect(state).to_contain_text('"starts": 2')
    await expect(state).to_contain_text(got)

    await button(page, "Watch").click()
    await expect(page.get_by_text("Watching", exact=True)).to_be_visible()
    await fleet.client.publish("foreign", None)
    await field(page, "Method").fill("say")
    await field(page, "Data").fill("[1.50]")
    await button(page, "Call").click()
    await expect(field(page, "Reply")).to_contain_text("1.50")
    await expect(region(page, "Live events")).to_contain_text("said[1.50]")
    await expect(region(page, "Live events")).not_to_contain_text("foreign")


async def test_an_edit_does_not_overwrite_one_made_meanwhile(page, fleet):
    client = fleet.client
    await client.apply(tickers(1, stall_after=7200))
    await page.goto("/#/edit/t-000")
    await expect(field(page, "Stall after")).to_have_value("7200s")
    await field(page, "Labels").fill("by=me")
    await button(page, "Review changes").click()
    await expect(field(page, "Changes")).to_contain_text("labels.by")
    await expect(page.get_by_role("dialog")).to_contain_text("and does not restart.")
    await client.apply(tickers(1, labels={"by": "another"}))
    await button(page, "Save").click()
    await expect(page.locator("form").get_by_role("alert")).to_contain_text("changed")
    await expect(field(page, "Labels")).to_have_value("by=me")
    assert (await client.show("t-000")).labels == {"by": "another"}


async def test_secrets_and_a_group(page, fleet):
    await page.get_by_role("link", name="Secrets").click()
    await field(page, "Name").fill("key")
    await field(page, "Value").fill("hunter2")
    await button(page, "Set secret").click()
    await button(page, "Delete key").click()
    await button(page, "Delete").click()
    await expect(page.get_by_text("No secret is stored")).to_be_visible()

    await page.goto("/#/new")
    await field(page, "Kind").select_option("ticker")
    for label, text in {"Name": "g", "Items": "a\nb", "Per observer": "1"}.items():
        await field(page, label).fill(text)
    await field(page, "Standby").select_option(label="true")
    await button(page, "Create").click()
    await field(page, "Item").fill("c")
    await button(page, "Add").click()
    await expect(region(page, "Items").locator("a.name")).to_have_text(["g.3"])
    await page.goto("/#/observers")
    await expect(page.locator("tbody tr")).to_contain_text(["3 observers · 3 items · with standby"])
