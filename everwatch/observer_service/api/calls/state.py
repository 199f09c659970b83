"""`ctx.state`."""

from collections.abc import Iterator, Mapping
from typing import Any

from everwatch.common.model.events import load_value


def apply(stored: dict[str, bytes], changes: Mapping[str, bytes | None]) -> None:
    for key, value in changes.items():
        if value is None:
            stored.pop(key, None)
        else:
            stored[key] = value


class State(Mapping[str, Any]):
    """The committed keys. Each read decodes afresh, so changing a value changes nothing here."""

    __slots__ = ("_size", "_stored", "_version")

    def __init__(self, stored: dict[str, bytes], version: int | None = None) -> None:
        self._stored = stored
        # That of the code that wrote it, until this code has.
        self._version = version
        self._size = sum(len(key) + len(value) for key, value in stored.items())

    def __getitem__(self, key: str) -> Any:
        return load_value(self._stored[key])

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _growth(self, changes: Mapping[str, bytes | None]) -> int:
        growth = 0
        for key, value in changes.items():
            if value is not None:
                growth += len(key) + len(value)
            if key in self._stored:
                growth -= len(key) + len(self._stored[key])
        return growth

    def _apply(self, changes: Mapping[str, bytes | None]) -> None:
        self._size += self._growth(changes)
        apply(self._stored, changes)
        if changes:
            self._version = None
