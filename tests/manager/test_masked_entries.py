"""Credentials in the URLs of items and labels."""

import json

from tests.harness import eventually
from tests.manager.support import refused

ITEMS = ["https://h/a?key=hunter1", "https://h/a?key=hunter2", "https://u:hunter3@h/", "plain"]
SHOWN = ["https://h/a?key=***", "https://h/a?key=***", "https://u:***@h/", "plain"]
LABELS = {"site": "https://u:hunter4@h/"}


async def test_items_and_labels_are_shown_masked_and_no_mask_is_stored(api):
    client = api.client
    entry = {"name": "g", "kind": "ticker", "items": ITEMS, "per_observer": 2, "labels": LABELS}

    async def stored():
        labels = {row[0].get("site") for row in await api.sql("SELECT labels FROM observers")}
        return sorted(item for (item,) in await api.sql("SELECT item FROM items")), labels

    await client.create("listener", "ticker", subscribes=["everwatch.#"])
    await client.pause("listener")
    replies = [await client.diff([entry]), await client.apply([entry])]
    replies += [await client.create("p", "ticker", labels=LABELS), await client.show("g.1")]
    replies += [export := await client.export("site"), edited := await client.entry("g")]
    replies += [await client.list(), await client.diff([entry | {"items": ["x"], "labels": {}}])]
    assert "hunter" not in repr(replies)
    announced = "SELECT body FROM inbox WHERE source = 'p'"
    assert b"u:***@h" in (await eventually(lambda: api.sql(announced)))[0][0]

    paged, query = [], {"limit": 1}
    while query.get("after", "") is not None:
        async with api.http.get("/v1/observers/g/items", params=query) as reply:
            text = await reply.text()
        assert "hunter" not in text
        paged += [each["item"] for each in json.loads(text)["items"]]
        query["after"] = json.loads(text)["next"]
    assert paged == SHOWN
    assert len(await client.items("g", item=SHOWN[0])) == 2
    assert [each.name for each in await client.list(item=SHOWN[2])] == ["g.2"]

    assert (await client.apply(export.observers)).unchanged == 2
    edited.entry["labels"]["more"] = "yes"
    await client.edit(edited)
    assert (await client.add_items("g", SHOWN)).added == 0
    errors = [
        await refused(client.add_items("g", "https://u:***@other/"), 422, "in full"),
        await refused(client.remove_items("g", SHOWN[0]), 409, "2 items"),
        await refused(client.apply([entry | {"name": "h", "items": SHOWN}]), 422, "in full"),
        await refused(client.create("q", "ticker", labels={"a": SHOWN[2]}), 422, "labels.a"),
        await refused(client.change_items("g", add=ITEMS[2:3], remove=SHOWN[2:3]), 422, "both"),
        await refused(client.add_items("g", f"https://u:hunter{'5' * 500}@h"), 422, "printable"),
    ]
    assert "hunter" not in str([*map(str, errors)])
    assert await stored() == (ITEMS, {LABELS["site"], None})
    assert (await client.remove_items("g", ITEMS[0], SHOWN[2])).removed == 2
    assert (await stored())[0] == [ITEMS[1], "plain"]


async def test_urls_that_are_keys_are_masked_and_stay_apart(api):
    client, cursors = api.client, dict(zip(ITEMS, range(4), strict=True))
    shown = {f"{SHOWN[n]} ({n + 1})": n for n in range(3)} | {"plain": 3}
    params = {"url": "ws://127.0.0.1:1", "subscribe": cursors}
    await client.create("w", "websocket", params, pool="idle", allow_pending=True)
    await client.pause("w")
    assert await client.edit_state("w", cursors) == shown
    assert (await client.edit_state("w", {"plain": cursors}))["plain"] == shown
    await refused(client.edit_state("w", {"plain": shown}), 422, "in full")

    [entry] = (await client.export()).observers
    assert entry["params"]["subscribe"] == shown
    assert (await client.apply([entry])).unchanged == 1
    await refused(client.apply([entry | {"name": "x"}], allow_pending=True), 422, "in full")
