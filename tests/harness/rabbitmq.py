"""The product's private RabbitMQ, with the broker's own tools."""

import asyncio
import os
import subprocess

from everwatch.cli.local import rabbitmq
from everwatch.cli.local.files import write_private
from everwatch.cli.local.install import install
from everwatch.cli.local.ports import LOOPBACK
from everwatch.common.util.errors import EverwatchError
from tests.harness.breakable import Breakable


class RabbitMQ(Breakable, rabbitmq.RabbitMQ):
    """`advanced` holds Erlang settings of the `rabbit` application that `config` cannot."""

    def __init__(self, folder, *, advanced=None, **options):
        super().__init__(folder, **options)
        self.advanced = dict(advanced or {})

    def _configure(self):
        super()._configure()
        terms = ", ".join(f"{{{name}, {value}}}" for name, value in self.advanced.items())
        write_private(self.folder / "advanced.config", f"[{{rabbit, [{terms}]}}].\n")

    async def ctl(self, *arguments):
        """Run `rabbitmqctl`, and return what it printed."""
        return await self._tool("lib/rabbitmq/sbin/rabbitmqctl", "--quiet", *arguments)

    async def evaluate(self, erlang):
        """Like `ctl("eval", ...)`, but in milliseconds, since it boots no second Erlang."""
        address = f"{LOOPBACK}:{self._distribution}"
        flags = ["-address", address, "-r", "-h", f"call{os.urandom(6).hex()}", "-e"]
        return await self._tool("lib/erlang/bin/erl_call", *flags, stdin=f"{erlang}\n")

    async def _tool(self, program, *arguments, stdin=""):
        prefix = await install(self.spec)
        result = await asyncio.to_thread(
            subprocess.run,
            [str(prefix / program), *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self._environment(prefix),
            timeout=60,
        )
        if result.returncode:
            raise EverwatchError(f"{program} failed: {result.stderr or result.stdout}")
        return result.stdout
