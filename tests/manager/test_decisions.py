"""The plain functions."""

import pytest

from everwatch.common.api import Service
from everwatch.manager.planning.drafts import same
from everwatch.manager.store.fleet import why_waiting


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ('{"a":1,"b":[2]}', '{"b":[2.0],"a":1}', True),
        ('{"a":1}', '{"a":true}', False),
        ("[0]", "[false]", False),
        ("[1,2]", "[2,1]", False),
        ('{"a":null}', "{}", False),
    ],
)
def test_specs_compare_by_value(one, other, expected):
    assert same(one, other) is expected


@pytest.mark.parametrize(
    ("fields", "broker", "expected"),
    [
        ({"status": "dead"}, True, "no live service"),
        ({"kinds": []}, True, "has kind k"),
        ({"running": 2}, True, "is full"),
        ({}, False, "RabbitMQ"),
        ({"reason": "memory is short"}, True, "memory is short"),
    ],
)
def test_why_an_observer_waits(fields, broker, expected):
    fit = {"name": "a", "pool": "p", "status": "alive", "reason": "", "kinds": ["k"]}
    fit |= {"capacity": 2, "running": 1}
    assert why_waiting([Service.model_construct(**fit)], "p", "k", broker=True) is None
    service = Service.model_construct(**fit | fields)
    assert expected in why_waiting([service], "p", "k", broker=broker)
