"""Durations, sizes and rates as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

YEAR = 365 * 86400.0
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)"
_RATE = re.compile(r"(\d{1,9}) ?/ ?(.+)")


def parse_duration(value: object) -> object:
    """Seconds from `90`, `250ms` or `1h30m`. Anything but text is left to pydantic."""
    if isinstance(value, bool):
        raise ValueError("expected a duration such as 30s or 5m")
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART} ?)+", text):
        raise ValueError("expected a duration such as 250ms, 30s, 5m, 2h or 7d")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """A rounded duration for a message."""
    for unit in ("d", "h", "m"):
        if seconds >= 2 * _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{seconds:.2g}s"


def parse_rate(text: str) -> tuple[int, float]:
    """The count and the period in seconds of `100/s` or `300/5m`."""
    match = _RATE.fullmatch(text.strip().lower())
    if not match or int(match[1]) == 0:
        raise ValueError("expected a rate such as 100/s or 300/5m")
    period = _SECONDS.get(match[2]) or parse_duration(match[2])
    if not isinstance(period, float) or not 0.1 <= period <= YEAR:
        raise ValueError("the period of a rate must be between 100ms and 365d")
    return int(match[1]), period


Duration = Annotated[
    float,
    Field(ge=0, le=YEAR, allow_inf_nan=False),
    BeforeValidator(parse_duration),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "number", "minimum": 0, "maximum": YEAR},
                {"type": "string", "pattern": r"^(\d+(\.\d+)?|(\d+(\.\d+)? ?(ms|s|m|h|d) ?)+)$"},
            ],
            "description": "Seconds, or a duration such as 30s or 5m.",
        }
    ),
]
