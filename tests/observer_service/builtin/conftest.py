import pytest

from everwatch.observer_service import builtin
from everwatch.observer_service.api.kinds import registry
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
def allow():
    """Registers the built-in kinds as a service with these settings would."""

    def allow(folders=(), programs=()):
        for name in ("file", "command"):
            registry.pop(name, None)
        builtin.register(folders, programs)

    yield allow
    allow()
