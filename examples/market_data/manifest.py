"""The manifest, for one run of the stand-in exchange."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from everwatch.cli.local.exchange import stream


def entry(url: str, symbols: Iterable[str]) -> dict[str, Any]:
    [trades] = yaml.safe_load(Path(__file__).with_name("trades.yaml").read_bytes())["observers"]
    trades["params"]["url"] = url
    trades["items"] = [stream(symbol) for symbol in symbols]
    return trades
