"""Why a call is refused. No message quotes a value that was sent."""

from collections.abc import Sequence
from functools import cache
from typing import Any, get_args

import msgspec

from everwatch.common.api import FieldError
from everwatch.common.model import numbers
from everwatch.common.model.spec import MAX_DEPTH
from everwatch.common.util.errors import EverwatchError, nearest
from everwatch.common.util.masking import storable

MAX_ERRORS = 1000


class Rejection(EverwatchError):
    """A call that was understood or not, but changed nothing."""

    def __init__(self, status: int, detail: str, errors: Sequence[FieldError] = ()) -> None:
        super().__init__(detail)
        self.status, self.errors = status, errors


def shown(name: object) -> str:
    """A name or key that a caller sent, fit to repeat."""
    return storable(str(name), 220)


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(repr(shown(name)) for name in names[:3]) + more


def invalid(errors: Sequence[FieldError], status: int = 422) -> Rejection:
    """All the errors, with the first few as the one line."""
    lines = [": ".join(filter(None, (e.name, e.field, e.message))) for e in errors[:3]]
    if len(errors) > 3:
        lines.append(f"and {'at least ' * (len(errors) >= MAX_ERRORS)}{len(errors) - 3:,} more")
    return Rejection(status, "; ".join(lines), errors[:MAX_ERRORS])


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape, float_hook=numbers.number)


def decode(data: bytes | msgspec.Raw, shape: Any = Any, what: str = "the body") -> Any:
    try:
        return _decoder(shape).decode(data)
    except RecursionError:
        raise Rejection(422, f"values may be nested {MAX_DEPTH} deep at most") from None
    except msgspec.ValidationError as error:
        raise Rejection(422, f"{what}: {error}") from None
    except UnicodeDecodeError:
        raise Rejection(400, f"{what} is not UTF-8") from None
    except msgspec.DecodeError as error:
        odd = b"NaN" in bytes(data) or b"Infinity" in bytes(data)
        hint = "; NaN and infinity are not JSON" if odd else ""
        raise Rejection(400, f"{what} is not valid JSON ({error}){hint}") from None


def field_errors(errors: Sequence[Any], model: Any) -> list[FieldError]:
    found = []
    for each in errors[:MAX_ERRORS]:
        path = [part for part in each["loc"] if part != "[key]"]
        message = each["msg"].removeprefix("Value error, ")
        if each["type"] == "extra_forbidden":
            message = f"unknown field{nearest(shown(path[-1]), _fields_at(model, path[:-1]))}"
        elif each["type"] == "model_type":
            message = "expected an object"
        found.append(FieldError(field=".".join(map(shown, path)), message=message))
    return found


def _fields_at(annotation: Any, path: Sequence[int | str]) -> list[str]:
    for part in path:
        fields = getattr(annotation, "model_fields", {})
        annotation = fields[part].annotation if part in fields else annotation
        nested = (arg for arg in get_args(annotation) if hasattr(arg, "model_fields"))
        annotation = next(nested, annotation)
    return list(getattr(annotation, "model_fields", ()))
