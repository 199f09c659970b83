"""Reads requests' bodies and queries: bounded, strict JSON, and with errors that name the field."""

from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request

from everwatch.common.model.spec import MAX_DEPTH
from everwatch.manager.problems import Refusal, field_errors, invalid

M = TypeVar("M", bound=BaseModel)

SMALL, LARGE = 2**20, 128 * 2**20


async def read(request: Request, limit: int) -> bytes:
    parts, size = [], int(request.headers.get("content-length", 0))
    if size <= limit:
        size = 0
        try:
            async for part in request.stream():
                parts.append(part)
                if (size := size + len(part)) > limit:
                    break
        except ClientDisconnect:
            raise Refusal(400, "the body ended early") from None
    if size > limit:
        raise Refusal(413, f"the body of this call may take {limit // 2**20} MiB at most")
    return b"".join(parts).removeprefix(BOM_UTF8) or b"{}"


def decode(data: bytes | msgspec.Raw, shape: Any = Any, what: str = "the body") -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise Refusal(422, f"values may be nested {MAX_DEPTH} deep at most") from None
    except msgspec.ValidationError as error:
        raise Refusal(422, f"{what}: {error}") from None
    except UnicodeDecodeError:
        raise Refusal(400, f"{what} is not UTF-8") from None
    except msgspec.DecodeError as error:
        odd = b"NaN" in bytes(data) or b"Infinity" in bytes(data)
        hint = "; NaN and infinity are not JSON" if odd else ""
        raise Refusal(400, f"{what} is not valid JSON ({error}){hint}") from None


def validate(model: type[M], value: Any, *, strict: bool = True) -> M:
    try:
        return model.model_validate(value, strict=strict)
    except ValidationError as error:
        raise invalid(field_errors(error, model)) from None


def query(request: Request, model: type[M]) -> M:
    """An empty value counts as absent. A repeated one is refused, since one would be ignored."""
    given = request.query_params
    if len(given.multi_items()) > len(given):
        raise Refusal(422, "give each query parameter once")
    return validate(model, {key: value for key, value in given.items() if value}, strict=False)
