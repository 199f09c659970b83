"""What the manager's tests share."""

import pytest

from everwatch.cli.client.client import Refused


def tickers(count, prefix="t", note="", **fields):
    params = {"every": 3600, "note": note}
    return [
        {"name": f"{prefix}{n}", "kind": "ticker", "params": params, **fields} for n in range(count)
    ]


def names(entries):
    return [entry["name"] for entry in entries]


async def refused(call, status, *words):
    with pytest.raises(Refused) as caught:
        await call
    assert caught.value.status == status, caught.value
    for word in words:
        assert word in str(caught.value)
    return caught.value


async def count(fleet, table, where="true"):
    return (await fleet.sql(f"SELECT count(*) FROM {table} WHERE {where}"))[0][0]


async def statuses(fleet, selector=None):
    return {observer.name: observer.status for observer in await fleet.client.list(selector)}
