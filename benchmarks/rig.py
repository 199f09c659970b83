"""What every benchmark stands on: fresh servers, a table, and bounded attempts."""

import asyncio
import itertools
import shutil
import signal
import sys
import tempfile
import traceback
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import TimeoutExpired
from time import monotonic

from benchmarks import usage
from benchmarks.reports import Reports
from benchmarks.table import Table
from everwatch.cli.local.process import send
from everwatch.common.settings import Settings
from tests.harness import eventually
from tests.harness.breakable import Child, Postgres
from tests.harness.broker import Broker
from tests.harness.fleet import Fleet
from tests.harness.nodes import environment

TERM = Settings.model_fields["term"].default


class Site(Fleet):
    """A database and broker names of its own, where Everwatch runs with its default settings."""

    def __init__(self, postgres, broker, folder):
        super().__init__(postgres, broker, folder)
        del self.settings["term"]
        self.reports = Reports(folder / "reports")
        self.workers = {}
        self.helpers = {}

    async def start(self, capacity, names=("a", "b"), kinds="everwatch_kinds", processes=1):
        """A manager, unless there is one, and services."""
        if "manager" not in self.helpers:
            self.helpers["manager"] = await self.manager()
        for name in names:
            self.workers[name] = await self.service(
                name,
                capacity=capacity,
                processes=processes,
                imports=[f"benchmarks.workers.{kinds}"],
                env=self.reports.variables(name),
                wait=False,
            )
        for name in names:
            await self.ready(self.workers[name])

    def spawn(self, name, command, **variables):
        """Start any other program, which ends with this site."""
        variables |= {"BENCH_BROKER": self.broker_url, "BENCH_DATABASE": self.database_url}
        variables |= {"BENCH_PREFIX": self.prefix, **self.reports.variables(name)}
        env = environment() | {key: str(value) for key, value in variables.items()}
        log = self.folder / f"{name}.log"
        self.nodes.append(Child(name, [*map(str, command)], log, env=env, cwd=self.folder))
        return self.nodes[-1]

    def script(self, name, module, *arguments, **variables):
        """Start a module of `benchmarks.workers`."""
        command = [sys.executable, "-m", f"benchmarks.workers.{module}", *arguments]
        return self.spawn(name, command, **variables)

    async def run_all(self, numbers, kind="idle", **params):
        """Create observers, and give the seconds until all of them run."""
        manifest, began = entries(numbers, kind, **params), monotonic()
        await self.client.apply(manifest)
        return await self.reports.started(numbers, began)

    def groups(self):
        """Everything that runs, for `usage`."""
        servers = {"Postgres": self.postgres.children, "RabbitMQ": self.broker.children}
        helpers = {name: [child] for name, child in self.helpers.items()}
        return {"workers": [*self.workers.values()], **helpers, **servers}

    async def settle(self, most=20):
        async def announced():
            return not await self.sql("SELECT FROM announcements LIMIT 1")

        # Everwatch puts off its lifecycle events while it is busy, so a lull is not yet the end.
        if "manager" in self.helpers:
            await eventually(announced, max(most, 120), interval=0.25)
        await usage.settle(self.groups(), most)

    async def shows(self, status, count, timeout=120):
        """Wait until the API gives this many observers this status."""

        async def there():
            assert (await self.client.overview()).statuses.get(status, 0) == count
            return True

        await eventually(there, timeout, interval=max(0.02, count / 400_000))

    async def kill_busiest(self, timeout=120):
        """`kill -9` the worker that runs most. Gives its share, and the seconds until it runs."""
        name, share = self.reports.busiest()
        family = self.workers.pop(name).family()
        began = monotonic()
        send(family, signal.SIGKILL)
        return len(share), await self.reports.started(share, began, timeout)


def names(numbers):
    return [f"o{number}" for number in numbers]


def entries(numbers, kind="idle", **params):
    """A manifest of observers that report under these numbers."""
    return [{"name": f"o{n}", "kind": kind, "params": {"number": n, **params}} for n in numbers]


class Rig:
    def __init__(self, name, options):
        self.options = options
        self.table = Table(name)
        self.folder = Path(tempfile.mkdtemp(prefix=f"everwatch-{name}-"))
        self.postgres = Postgres(self.folder / "postgres")
        self.broker = Broker(self.folder / "broker")
        self._numbers = itertools.count(1)

    async def __aenter__(self):
        self._began = monotonic()
        await self._start_servers()
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(self.postgres.kill(), self.broker.kill())
        print(f"{self.folder.name}: {monotonic() - self._began:.0f} s", file=sys.stderr)
        if self.options.keep or self.table.failures:
            print(f"The logs are in {self.folder}", file=sys.stderr)
        else:
            shutil.rmtree(self.folder)

    async def _start_servers(self):
        await asyncio.gather(self.postgres.start(), self.broker.start())

    def size(self, default):
        return self.options.size or default

    def runs(self, default=1):
        return range(self.options.runs or default)

    async def attempt(self, measure, *arguments, timeout=180):
        """Run `measure(site, table, *arguments)`. A failure is noted, and the rest goes on."""
        title = " ".join(map(str, (measure.__name__, *arguments)))
        try:
            async with self._site() as site, asyncio.timeout(timeout):
                await measure(site, self.table, *arguments)
        except Exception as error:
            traceback.print_exc()
            self.table.failures.append(f"{title}: {error!r:.400}")

    @asynccontextmanager
    async def _site(self):
        await self._start_servers()
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        site = Site(self.postgres, self.broker, folder)
        try:
            async with site:
                yield site
        finally:
            if self.postgres.running and self.broker.running:
                try:
                    await site.erase()
                except TimeoutExpired:
                    # After a million stops, it can be busy with acknowledgements for minutes.
                    await self.broker.wipe()
