import ssl

import pytest

from everwatch.observer_service import builtin
from everwatch.observer_service.api.kinds import registry
from everwatch.observer_service.builtin.web import tls
from tests.harness.certificates import issue
from tests.observer_service.builtin.servers import serving


@pytest.fixture
async def site():
    async with serving() as site:
        yield site


@pytest.fixture
async def elsewhere():
    async with serving() as site:
        yield site


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """A server's TLS context, which the kinds trust."""
    issue(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls.cache_clear()
    yield context
    tls.cache_clear()


@pytest.fixture
def allow():
    """Registers the built-in kinds as a service with these settings would."""

    def allow(folders=(), programs=()):
        for name in ("file", "command"):
            registry.pop(name, None)
        builtin.register(folders, programs)

    yield allow
    allow()


@pytest.fixture
def log(tmp_path, allow):
    (tmp_path / "logs").mkdir()
    allow(folders=[tmp_path / "logs"])
    return tmp_path / "logs" / "app.log"
