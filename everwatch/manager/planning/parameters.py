"""What is asked of parameters beyond their kind's model, and how their places are named."""

from collections.abc import Iterator
from typing import Any

from everwatch.common.model import numbers
from everwatch.common.model.offers import Offer
from everwatch.common.util.nested import Path, leaves, mapped
from everwatch.manager.util.problems import shown


def shortened(offer: Offer, params: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """Numbers that have lost digits: as spreadsheets write them, or in a whole-number field."""
    # Pydantic counts 1.2e+17 as whole, so ask where a fraction would be refused.
    faults = offer.faults(numbers.encode(mapped(params, lambda v: 0.5 if _suspect(v) else v)))
    whole = {fault.path for fault in faults if fault.type.startswith("int_")}
    for path, value in leaves(params):
        if _suspect(value) and (path in whole or numbers.shortened(repr(value))):
            yield path, numbers.SHORTENED


def _suspect(value: Any) -> bool:
    return isinstance(value, float) and numbers.shortened(repr(value), by_anyone=True)


def dotted(path: Path) -> str:
    return ".".join(map(shown, ("params", *path)))
