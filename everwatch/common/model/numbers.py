"""JSON whose numbers keep their digits."""

import json
import math
import re
from decimal import Decimal
from typing import Any, Self

import msgspec

from everwatch.common.util.nested import mapped

# A spreadsheet shows a number of twelve digits or more like this, and saves what it shows.
_SHORTENED = re.compile(r"[-+]?[0-9](?:([.,])([0-9]+))?([eE])(\+?)([0-9]{2,3})")
_SHORTENED_FROM = 11


class Number(float):
    """A float that would not print as it was written, and so remembers its digits."""

    __slots__ = ("digits",)
    digits: str

    def __new__(cls, digits: str) -> Self:
        self = super().__new__(cls, digits)
        self.digits = str(digits)
        return self

    def __repr__(self) -> str:
        return self.digits

    def __reduce__(self) -> tuple[Any, ...]:
        return Number, (self.digits,)


def number(digits: str) -> float:
    """A JSON number that has a fraction or an exponent."""
    value = float(digits)
    return value if repr(value) == digits else Number(digits)


def exact(value: Any) -> Any:
    """A JSON value with a `Decimal` in place of each float, with the digits as they were stored."""
    return mapped(value, lambda each: Decimal(str(each)) if isinstance(each, float) else each)


def digits_of(value: Decimal) -> str:
    if not value.is_finite() or math.isinf(float(value)):
        raise ValueError("a Decimal must be finite, and no larger than a float can be")
    # `str` would turn 0.00000012 into 1.2E-7.
    return f"{value:f}" if -100 < int(value.as_tuple().exponent) <= 0 else f"{value:e}"


def shortened(text: str, *, by_anyone: bool = False) -> bool:
    """Whether this is a long number without its last digits, in a spreadsheet's spelling.

    Programs write large floats as `1.5e+20`. That counts only `by_anyone`.
    """
    if not (match := _SHORTENED.fullmatch(text)):
        return False
    mark, fraction, letter, plus, exponent = match.groups("")
    spelt = mark == "," or letter + plus == "E+" or (by_anyone and bool(fraction))
    return spelt and int(exponent) >= max(_SHORTENED_FROM, len(fraction) + 1)


SHORTENED = (
    "a long number that has lost its last digits, as a spreadsheet saves it; "
    "write it in full, and format its column as text"
)

load = msgspec.json.Decoder(float_hook=number).decode
_standard = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode
_refuse_subclasses = msgspec.json.Encoder().encode


def dump(value: Any) -> str:
    """Strict JSON, of an author's value: no NaN, and no type that would come back as text."""
    try:
        # The standard encoder would write a `Number` as a plain float. This finds one quickest.
        _refuse_subclasses(value)
        return _standard(value)
    except TypeError:
        return spell(value)


def holds_digits(value: Any) -> bool:
    """Whether there is a `Number` in what `load` gave."""
    try:
        _refuse_subclasses(value)
    except TypeError:
        return True
    return False


def spell(value: Any, comma: str = ",", colon: str = ":") -> str:
    """The same JSON, value by value."""
    if isinstance(value, dict):
        pairs = (_key(key) + colon + spell(item, comma, colon) for key, item in value.items())
        return "{" + comma.join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + comma.join([spell(item, comma, colon) for item in value]) + "]"
    if isinstance(value, Decimal):
        return digits_of(value)
    return value.digits if isinstance(value, Number) and math.isfinite(value) else _standard(value)


def _key(key: Any) -> str:
    return _standard(key) if isinstance(key, str) else _standard({key: 0})[1:-3]


def _as_written(value: Any) -> Any:
    return msgspec.Raw(value.digits) if isinstance(value, Number) else value.model_dump()


# For what is known to be JSON already, alone or in our own models and structs.
encode = msgspec.json.Encoder(enc_hook=_as_written).encode


def fields_of(model: Any, *, reveal: bool = False, **options: Any) -> Any:
    """Any pydantic model as JSON values. Its own JSON rounds a `Number`, and quotes a `Decimal`.

    With `reveal`, a `SecretStr` gives its value instead of stars, as parameters need.
    """
    return _restored(model.model_dump(mode="json", **options), model.model_dump(**options), reveal)


def _restored(dumped: Any, held: Any, reveal: bool) -> Any:
    if isinstance(dumped, dict) and isinstance(held, dict):
        return {key: _restored(item, held.get(key), reveal) for key, item in dumped.items()}
    if isinstance(dumped, list) and isinstance(held, list | tuple) and len(dumped) == len(held):
        return [_restored(item, own, reveal) for item, own in zip(dumped, held, strict=True)]
    if reveal and hasattr(held, "get_secret_value") and isinstance(dumped, str):
        value = held.get_secret_value()
        return value.decode() if isinstance(value, bytes) else value
    if isinstance(held, Decimal) and dumped == str(held):
        return load(digits_of(held))
    return held if isinstance(held, Number) and dumped == held else dumped
