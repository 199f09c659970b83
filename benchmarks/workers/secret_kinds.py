"""An observer that reports only once it has the new value of its secret."""

import asyncio

from pydantic import BaseModel, SecretStr

import benchmarks.workers.everwatch_kinds  # noqa: F401
from benchmarks.workers.body import START, report
from everwatch import observer


class Params(BaseModel):
    number: int
    token: SecretStr


@observer()
async def tenant(ctx, params: Params):
    if params.token.get_secret_value() == "the second value":
        report(params.number, START)
    await asyncio.Future()
