"""The product's processes and servers, with ways to break them."""

import shutil
from signal import SIGCONT, SIGSTOP

from everwatch.cli.local import postgres, process
from everwatch.cli.local.process import send


def freeze(child, *, alone=False):
    """SIGSTOP, to the whole family unless `alone`. The head first, so that it starts no more."""
    send(child.family()[:1], SIGSTOP)
    if not alone:
        send(child.family(), SIGSTOP)


def thaw(child):
    send(child.family(), SIGCONT)


class Child(process.Child):
    freeze, thaw = freeze, thaw

    async def kill(self, *, alone=False):
        """With `alone`, its descendants are left to themselves."""
        await (self._finish([self._process]) if alone else super().kill())


class Breakable:
    """Mixed into a `Server`. `config` holds further settings, and applies at the next start."""

    def __init__(self, folder, *, spec=None, config=None):
        super().__init__(folder)
        self.spec, self.config = spec or self.spec, {**self.config, **(config or {})}

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def restart(self):
        await self.stop()
        await self.start()

    async def wipe(self):
        """Kill the server and start it with no data, at the same URL."""
        await self.kill()
        shutil.rmtree(self.data)
        await self.start()

    def freeze(self):
        for child in self.children:
            freeze(child)

    def thaw(self):
        for child in self.children:
            thaw(child)


class Postgres(Breakable, postgres.Postgres):
    def url_of(self, database):
        return f"{self.url.rpartition('/')[0]}/{database}"
