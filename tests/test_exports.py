"""The names that users import stay where the manual shows them."""

from importlib import import_module

import pytest

from everwatch import Context

EXPORTS = {
    "everwatch": "Client Context Event EverwatchError Fatal Fenced PlainContext Refused "
    "Busy CallError CallTimeout HandlerError Interrupted Moving NotRunning Paused UnknownMethod "
    "UnknownObserver RetryAfter Unfinished Unreachable exact literal observer retry",
    "everwatch.flows": "BACK TIMEOUT Change Entry Flow Flows Machine On Position Refusal Step saga",
    "everwatch.testing": "Trial connect",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_module_exports_exactly_these(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(EXPORTS[name].split())
    assert all(getattr(module, each) for each in module.__all__)


def test_a_context_offers_exactly_these():
    offered = "acquire attempt beat budget commit connecting emit emit_many epoch hide inbox "
    offered += "item_changes items log mask name report serve shared state state_version warming_up"
    assert [name for name in dir(Context) if not name.startswith("_")] == offered.split()
