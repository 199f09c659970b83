"""What the private Postgres and RabbitMQ have in common."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from everwatch.cli.local.files import kept_secret
from everwatch.cli.local.install import install
from everwatch.cli.local.ports import Port
from everwatch.cli.local.process import Child

USER = "everwatch"


class Server(ABC):
    """A server on loopback. Its port lasts as long as this object, its data as its folder."""

    # Its package, and its settings by their names in its own configuration file.
    spec: str
    config: Mapping[str, object] = {}
    stop_signal = signal.SIGTERM

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder.resolve()
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self.port = Port()
        self.password = kept_secret(self.folder / "password")
        self.children: list[Child] = []

    @property
    @abstractmethod
    def url(self) -> str:
        """The URL to connect with. It holds the password."""

    @abstractmethod
    async def _launch(self, prefix: Path) -> None:
        """Add the server's processes to `children`, and return once it takes connections."""

    @property
    def running(self) -> bool:
        return bool(self.children) and all(child.returncode is None for child in self.children)

    async def start(self) -> None:
        if self.running:
            return
        await self.kill()
        try:
            await self._launch(await install(self.spec))
        except BaseException:
            await self.kill()
            raise

    async def stop(self) -> None:
        """Shut down in good order."""
        while self.children:
            await self.children[-1].terminate(by=self.stop_signal)
            self.children.pop()

    async def kill(self) -> None:
        """`kill -9` every process of the server."""
        while self.children:
            await self.children[-1].kill()
            self.children.pop()
