"""A private RabbitMQ."""

import os
from pathlib import Path

from everwatch.cli.local.files import kept_secret, write_private
from everwatch.cli.local.ports import LOOPBACK, Port
from everwatch.cli.local.process import Child
from everwatch.cli.local.server import USER, Server

# For the broker and its tools alike: no stray epmd, loopback only, and no spinning while idle.
ERLANG_FLAGS = (
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
    "+sbwt none +sbwtdcpu none +sbwtdio none"
)


class RabbitMQ(Server):
    spec = "rabbitmq-server 4.2.*"
    node = "everwatch@localhost"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._epmd = Port()
        self._distribution = Port()

    @property
    def url(self) -> str:
        return f"amqp://{USER}:{self.password}@{LOOPBACK}:{self.port}/"

    async def _launch(self, prefix: Path) -> None:
        self._configure()
        await self._start_epmd(prefix)
        await self._spawn("RabbitMQ", prefix, "lib/rabbitmq/sbin/rabbitmq-server", self.port)

    async def _start_epmd(self, prefix: Path) -> None:
        await self._spawn("epmd", prefix, "bin/epmd", self._epmd)

    async def _spawn(self, name: str, prefix: Path, program: str, port: Port) -> None:
        environment = self._environment(prefix)
        child = Child(name, [prefix / program], self.log, cwd=self.folder, env=environment)
        self.children.append(child)
        await child.until(port.is_open)

    def _configure(self) -> None:
        config = {
            "listeners.tcp.1": f"{LOOPBACK}:{self.port}",
            "default_user": USER,
            "default_pass": self.password,
            **self.config,
        }
        lines = "".join(f"{name} = {value}\n" for name, value in config.items())
        write_private(self.folder / "rabbitmq.conf", lines)
        kept_secret(self.folder / ".erlang.cookie")

    def _environment(self, prefix: Path) -> dict[str, str]:
        """Nothing is inherited: the user's own RABBITMQ_* variables are for another broker."""
        return {
            "PATH": f"{prefix}/bin:{os.environ.get('PATH', os.defpath)}",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": ERLANG_FLAGS,
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self._epmd),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._distribution),
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{self.folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": str(self.data),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
        }
