"""What an operator waits for, in a small fleet and a large one."""

import json
from functools import partial
from statistics import median
from time import monotonic

import yaml

from benchmarks.rig import entries

SMALL = 100
# A call is repeated this often, unless its repeats have already taken this many seconds.
REPEATS, PATIENCE = 5, 1.5


async def run(rig):
    large = rig.size(100_000)
    rig.table.title = "Reads, in milliseconds, by the number of running observers"
    for _ in rig.runs():
        for size in (SMALL, large):
            await rig.attempt(calls, size, timeout=400)
    rig.table.ratios(f"{large:,}", f"{SMALL:,}")
    rig.table.notes.append("`diff` finds ten changes in the whole manifest, and `apply` none.")


def _manifest(size, changed=0):
    manifest = entries(range(changed), every=60) + entries(range(changed, size))
    for number, entry in enumerate(manifest):
        entry["labels"] = {"sample": "yes" if number >= size - 10 else "no"}
    return manifest


async def calls(site, table, size):
    await site.start(size)
    same, other = _manifest(size), _manifest(size, 10)
    await site.client.apply(same)
    await site.reports.started(range(size))
    await site.shows("processing", size)
    # Saved while the fleet settles.
    (site.folder / "same.json").write_text(json.dumps({"observers": same}))
    (site.folder / "other.yaml").write_text(
        yaml.dump({"observers": other}, Dumper=yaml.CSafeDumper)
    )
    await site.settle(60)
    name = f"o{size - 1}"
    rows = _http(site, name, same, other) | _client(site.client, name, same, other)
    for row, call in (rows | _cli(site, name)).items():
        try:
            table.add(row, f"{size:,}", await _milliseconds(call))
        except Exception as error:
            table.failures.append(f"{row} at {size:,}: {error!r:.300}")


async def _milliseconds(call):
    times = []
    while len(times) < REPEATS and sum(times) < PATIENCE:
        began = monotonic()
        await call()
        times.append(monotonic() - began)
    return 1000 * median(times)


def _http(site, name, same, other):
    async def send(method, path, body=None):
        headers = {"Content-Type": "application/json"} if body else {}
        async with site.http.request(method, path, data=body, headers=headers) as response:
            response.raise_for_status()
            await response.read()

    def apply(**body):
        return partial(send, "POST", "/v1/apply", json.dumps(body).encode())

    get = partial(partial, send, "GET")
    filters = {
        "list": "",
        "search by name": f"q={name}",
        "filter by label": "selector=sample%3Dyes",
        "filter by a status that none has": "status=failed",
        "filter by kind": f"kind={same[0]['kind']}",
        "failing filter": "failing=true",
        "in doubt filter": "in_doubt=true",
    }
    fleet = ["session", "servers", "services", "rollouts?recent=true", "kinds", "secrets?limit=100"]
    parts = ["history", "logs", "state", "inbox?limit=20", "entry"]
    return {
        "HTTP: list, first page": get("/v1/observers"),
        "HTTP: show": get(f"/v1/observers/{name}"),
        "HTTP: diff": apply(observers=other, dry_run=True),
        "HTTP: apply": apply(observers=same),
        "HTTP: `/metrics`": get("/metrics"),
        "HTTP: `/v1/overview`": get("/v1/overview"),
        **{f"Dashboard: `{path}`": get(f"/v1/{path}") for path in fleet},
        **{f"Dashboard: {row}": get(f"/v1/observers?limit=50&{q}") for row, q in filters.items()},
        **{f"Dashboard: {row}, total": get(f"/v1/matching?{q}") for row, q in filters.items()},
        "Dashboard: all that match": get("/v1/matching?ids=true"),
        **{f"Dashboard: `NAME/{part}`": get(f"/v1/observers/{name}/{part}") for part in parts},
    }


def _client(client, name, same, other):
    return {
        "Client: list all": client.list,
        "Client: list ten by label": partial(client.list, "sample=yes"),
        "Client: show": partial(client.show, name),
        "Client: diff": partial(client.diff, other),
        "Client: apply": partial(client.apply, same),
    }


def _cli(site, name):
    async def command(line):
        result = await site.cli(*line.split(), timeout=90)
        # `diff` may say by its status that there are changes.
        if result.returncode and not (line.startswith("diff") and result.stdout):
            raise RuntimeError(result.stderr)

    lines = ["--help", "list", "list -o json", "list -l sample=yes", "show NAME"]
    lines += ["diff -f other.yaml", "apply -f same.json"]
    return {f"CLI: `{line}`": partial(command, line.replace("NAME", name)) for line in lines}
