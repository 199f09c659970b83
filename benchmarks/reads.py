"""What an operator waits for, in a small fleet and a large one."""

import asyncio
import json
from functools import partial
from statistics import median
from time import monotonic

import yaml

from benchmarks import dashboard
from benchmarks.rig import entries
from tests.harness import eventually

SMALL, KIND, KEY = 100, "moody", "A" * 43 + "="
# A call is repeated this often, unless its repeats have already taken this many seconds.
REPEATS, PATIENCE = 5, 1.5
TIMEOUT = 30


async def run(rig):
    large = rig.size(100_000)
    rig.table.title = "Reads, in milliseconds, by the number of running observers"
    for _ in rig.runs():
        for size in sorted({SMALL, large}):
            await rig.attempt(calls, size, timeout=600)
    rig.table.ratios(f"{large:,}", f"{SMALL:,}")
    rig.table.notes += [
        "`diff` finds ten changes in the whole manifest, and `apply` none.",
        "A page is timed in Chromium until its content shows. The calls are those that it made.",
        "The group has as many items as there are other observers, 50 to each of its own.",
    ]


def _manifest(size, changed=0, **change):
    manifest = entries(range(changed), KIND, **change) + entries(range(changed, size), KIND)
    for number, entry in enumerate(manifest):
        entry["labels"] = {"sample": "yes" if number >= size - 10 else "no"}
    return manifest


async def calls(site, table, size):
    site.settings["encryption_keys"] = [KEY]
    await site.start(2 * size, kinds="read_kinds")
    same, other = _manifest(size), _manifest(size, 10, every=60)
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
    note = partial(_note, table, size)
    await note({row: partial(_timed, call) for row, call in (rows | _cli(site, name)).items()})
    async with dashboard.signed_in(site) as tab:
        await note({"Page: fleet, from a reload": partial(tab.load, "Pools")})
        async for state, pages in _states(site, size, name):
            await note({f"Page: {row}{state}": partial(tab.visit, *pages[row]) for row in pages})
            for call, path in tab.calls().items():
                row = f"Call: `{call.replace(name, 'NAME')}`{state}"
                await note({row: partial(_timed, partial(_send, site, "GET", path))})


async def _states(site, size, name):
    """Takes the fleet through each state, and gives its pages: a path, and a text that it shows."""
    client, everyone, nobody = site.client, f"of {size:,}", "No observer matches"
    fleet, failing = {"fleet": ("", "Pools")}, "observers?status=failing"
    pages = {
        "list": ("observers", everyone),
        "list, its last page": (f"observers?after=o{size - 10}", name),
        "search by name": (f"observers?q={name}", "1 of 1"),
        "filter by label": ("observers?selector=sample%3Dyes", "of 10"),
        "filter by a status that all have": ("observers?status=processing", everyone),
        "filter by a status that none has": ("observers?status=failed", nobody),
        "filter by kind": (f"observers?kind={KIND}", everyone),
        "filter by service": ("observers?service=a", " of "),
        "failing filter": (failing, nobody),
        "in doubt filter": ("observers?status=in_doubt", nobody),
        "an observer": (f"observers/{name}", "Timeline"),
        "edit": (f"edit/{name}", "Review changes"),
        "new observer": ("new", "Parameters"),
    }
    yield "", fleet | pages

    for count, state in ((10, ", ten failing"), (size // 2, ", half failing")):
        await client.apply(_manifest(size, count, unwell=True))

        async def counted(count=count):
            return (await client.overview()).failing == count

        await eventually(counted, 120, interval=0.25)
        await site.settle(60)
        yield state, fleet | {"failing filter": (failing, f"of {count:,}")}

    for number in range(SMALL):
        await client.set_secret(f"key{number}", "a value")
    rollout = await client.apply(_manifest(size, 10)[:10], rollback={"healthy_for": 0})
    await client.wait_rollout(rollout.rollout)
    await client.create("g", "member", items=[f"i{n}" for n in range(size)], per_observer=50)
    await client.wait("g", timeout=120)
    await site.settle(60)
    pages = {
        "fleet": ("", "Rollouts"),
        "list": ("observers", f"of {size + 1:,}"),
        "filter by a status that none has": ("observers?status=failed", nobody),
        "failing filter": (failing, f"of {size // 2 - 10:,}"),
        "the group": ("observers/g", "g.1"),
        "its observers": ("observers?group=g", f"of {size // 50:,}"),
        "secrets": ("secrets", "key0"),
    }
    yield ", with a group", pages

    # Without the broker, nobody can tell that the service is dead.
    site.workers["a"].freeze()
    await site.broker.kill()
    await site.workers.pop("a").kill()

    async def doubted():
        return (await client.overview()).in_doubt

    count = await eventually(doubted, 60, interval=0.25)
    doubt = {"in doubt filter": ("observers?status=in_doubt", f"of {count:,}")}
    yield ", a service in doubt", fleet | doubt


async def _note(table, size, rows):
    """Each row's measure gives seconds."""
    for row, measure in rows.items():
        try:
            times = []
            async with asyncio.timeout(TIMEOUT):
                while len(times) < REPEATS and sum(times) < PATIENCE:
                    times.append(await measure())
            table.add(row, f"{size:,}", 1000 * median(times))
        except Exception as error:
            table.failures.append(f"{row} at {size:,}: {error!r:.300}")


async def _timed(call):
    began = monotonic()
    await call()
    return monotonic() - began


async def _send(site, method, path, body=None):
    headers = {"Content-Type": "application/json"} if body else {}
    async with site.http.request(method, path, data=body, headers=headers) as response:
        response.raise_for_status()
        await response.read()


def _http(site, name, same, other):
    def apply(**body):
        return partial(_send, site, "POST", "/v1/apply", json.dumps(body).encode())

    get = partial(partial, _send, site, "GET")
    return {
        "HTTP: list, first page": get("/v1/observers"),
        "HTTP: show": get(f"/v1/observers/{name}"),
        "HTTP: diff": apply(observers=other, dry_run=True),
        "HTTP: apply": apply(observers=same),
        "HTTP: `/metrics`": get("/metrics"),
        "HTTP: `/v1/overview`": get("/v1/overview"),
        "HTTP: the ids of all that match": get("/v1/matching?ids=true"),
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
        result = await site.cli(*line.split(), timeout=TIMEOUT)
        # `diff` may say by its status that there are changes.
        if result.returncode and not (line.startswith("diff") and result.stdout):
            raise RuntimeError(result.stderr)

    lines = ["--help", "list", "list -o json", "list -l sample=yes", "show NAME"]
    lines += ["diff -f other.yaml", "apply -f same.json"]
    return {f"CLI: `{line}`": partial(command, line.replace("NAME", name)) for line in lines}
