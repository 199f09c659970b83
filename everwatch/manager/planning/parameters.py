"""What is asked of parameters beyond their kind's model, and how their places are named."""

from collections.abc import Iterator
from typing import Any

from everwatch.common.model import numbers
from everwatch.common.model.offers import Offer
from everwatch.common.model.references import Path
from everwatch.manager.util.problems import shown


def shortened(offer: Offer, params: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """Numbers that have lost digits: as spreadsheets write them, or in a whole-number field."""
    found: dict[Path, str] = {}
    # Pydantic counts 1.2e+17 as whole, so ask where a fraction would be refused.
    faults = offer.faults(numbers.encode(_with_fractions(params, (), found)))
    whole = {fault.path for fault in faults if fault.type.startswith("int_")}
    for path, digits in found.items():
        if path in whole or numbers.shortened(digits):
            yield path, numbers.SHORTENED


def _with_fractions(value: Any, path: Path, found: dict[Path, str]) -> Any:
    """The value with a fraction in place of each number that may be shortened, and those noted."""
    if isinstance(value, dict):
        return {key: _with_fractions(item, (*path, key), found) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_fractions(item, (*path, at), found) for at, item in enumerate(value)]
    if isinstance(value, float) and numbers.shortened(digits := repr(value), by_anyone=True):
        found[path] = digits
        return 0.5
    return value


def dotted(path: Path) -> str:
    return ".".join(map(shown, ("params", *path)))
