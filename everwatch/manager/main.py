"""The manager's process: the HTTP server, and the work behind it."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn
import uvloop

from everwatch.common.rabbitmq.connection import Link
from everwatch.common.settings import ManagerSettings
from everwatch.common.util import logs
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.tracing import tracer
from everwatch.manager.core.manager import Manager
from everwatch.manager.http.app import build
from everwatch.manager.jobs import reports, retention, rollout_runner

GRACE = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own would raise the signal again, and so make a clean stop look like a kill."""
        yield


def run(settings: ManagerSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    logs.configure(settings.log_level, lambda: {"role": "manager"})
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    tracer()
    with _listen(settings) as listener:
        uvloop.run(_serve(settings, listener))


def _listen(settings: ManagerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise EverwatchError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; "
            "choose another --host or --port"
        ) from None


async def _serve(settings: ManagerSettings, listener: socket.socket) -> None:
    manager = Manager(settings)
    server = _Server(
        uvicorn.Config(
            build(manager),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE,
        )
    )

    def close(*_: object) -> None:
        server.should_exit = True
        manager.closing.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, close)
    logging.getLogger("everwatch").info("listening on %s:%d", *listener.getsockname()[:2])
    work = asyncio.create_task(_work(manager))
    work.add_done_callback(close)
    await server.serve([listener])
    work.cancel()
    await asyncio.wait([work])
    manager.writes.close()
    manager.reads.close()
    if not work.cancelled():
        work.result()


async def _work(manager: Manager) -> None:
    await manager.installation.join()
    # A large manifest makes a million objects and no cycles; collecting often would only stall it.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    states = Link(manager.installation.dial, "reports", partial(reports.consume, manager))
    async with asyncio.TaskGroup() as tasks:
        for part in (manager.duties, manager.statuses, manager.call_router, manager.broker, states):
            tasks.create_task(part.run())
        tasks.create_task(rollout_runner.run(manager))
        tasks.create_task(retention.run(manager))
        # Starts that are dispatched before the first connection would wait for upkeep.
        for _ in range(50):
            if manager.publisher.healthy and manager.call_router.connected:
                break
            await asyncio.sleep(0.01)
        manager.ready = True
