"""Postgres with a streaming replica, behind one address that follows the primary."""

import asyncio

from yarl import URL

from everwatch.cli.local.files import write_private
from everwatch.cli.local.postgres import HERE, _hand_over
from tests.harness import eventually
from tests.harness.breakable import Postgres
from tests.harness.fleet import query
from tests.harness.proxy import Proxy


class Replica(Postgres):
    """Streams from a primary through the proxy `link`."""

    def __init__(self, folder, primary):
        folder.mkdir(mode=0o700)
        write_private(folder / "password", primary.password)
        super().__init__(folder, config=primary.config)
        self.link = Proxy(primary.url)

    async def _create(self, prefix):
        self.data.mkdir(mode=0o700)
        _hand_over(self.data)
        command = [f"{prefix}/bin/pg_basebackup", "-D", HERE, "-d", self.link.url]
        command += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        copy = self._spawn(command, self.data)
        if await copy.wait():
            raise copy.failure("could not copy its primary")
        self.children.remove(copy)


class Replicated:
    """`mode` is "sync" or "async". `primary` and `replica` are servers, with URLs of their own."""

    def __init__(self, folder, *, mode, config=None):
        assert mode in ("sync", "async")
        self.folder, self.mode = folder, mode
        self.primary, self.replica = Postgres(folder / "0", config=config), None
        self.members = [self.primary]
        self._address = Proxy(self.primary.url)
        self.url = self._address.url

    def url_of(self, database):
        return str(URL(self.url).with_path(database))

    async def start(self):
        """Start the primary if it is down, and give it a replica if it has none."""
        await self.primary.start()
        if not self.replica:
            self.replica = Replica(self.folder / str(len(self.members)), self.primary)
            self.members.append(self.replica)
        await self.replica.start()
        await _wait_for_standbys(self.primary, "*" if self.mode == "sync" else "")
        streams = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = $1"
        await eventually(lambda: query(self.primary.url, streams, self.mode))

    async def kill(self):
        await asyncio.gather(*(member.kill() for member in self.members))

    async def hold(self):
        """Let the replica catch up, then send it nothing more until `release` or `fail_over`.

        With a synchronous replica, commits wait meanwhile. A delay in applying would not do,
        since a promotion applies all that has arrived.
        """
        ((position,),) = await query(self.primary.url, "SELECT pg_current_wal_flush_lsn()")
        arrived = "SELECT 1 WHERE pg_last_wal_receive_lsn() >= $1"
        await eventually(lambda: query(self.replica.url, arrived, position))
        self.replica.link.silence()

    def release(self):
        self.replica.link.heal()

    async def fail_over(self, behind=0):
        """Kill the primary, and promote the replica, which lacks the last `behind` seconds.

        The new primary is alone until `start` gives it a replica.
        """
        if behind:
            await self.hold()
            await asyncio.sleep(behind)
        await self.primary.kill()
        self.replica.link.cut()
        self.primary, self.replica = self.replica, None
        await _wait_for_standbys(self.primary, "")
        ((promoted,),) = await query(self.primary.url, "SELECT pg_promote()")
        assert promoted
        self._address.point_at(self.primary.url)


async def _wait_for_standbys(server, names):
    await query(server.url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
    await query(server.url, "SELECT pg_reload_conf()")
