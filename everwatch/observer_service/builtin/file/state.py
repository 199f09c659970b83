"""A follower's tracks as an observer's state: a key for each, so that a commit stays small."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from time import time_ns
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from msgspec import convert, to_builtins

from everwatch.observer_service.builtin.file.follower import Follower
from everwatch.observer_service.builtin.file.log import Log
from everwatch.observer_service.builtin.file.track import Position, Track


class Store:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._saved: dict[str, dict[str, Any]] = {}

    def load(self, follower: Follower, state: Mapping[str, Any], path: str) -> dict[str, Any]:
        """Give the follower its tracks. Returns the changes to commit with its first batch."""
        same = state.get("path") == self._mask(path)
        # Stored names are masked, so those that are there now come first.
        current = {_prefix(name): name for name in follower.matches()}
        changes: dict[str, Any] = {}
        for key, value in state.items():
            prefix, _, number = key.rpartition(":")
            if prefix in current or (prefix and same):
                name = current.get(prefix) or _unpack(value["name"])
                if name not in follower.logs:
                    follower.logs[name] = Log(follower.scene, name, _unpack(value["real"]))
                follower.logs[name].newest = value.get("newest", 0)
                track = Track(int(number), convert(value, Position), _unpack(value["path"]))
                follower.logs[name].tracks.append(track)
                if _prefix(name) == prefix:
                    self._saved.setdefault(prefix, {})[key] = value
                    continue
            if key not in ("path", "since", "literal"):
                changes[key] = None
        for log in follower.logs.values():
            log.tracks.sort(key=lambda track: (not track.at.rotated, track.number))
        if same and "position" in state and not follower.is_glob:
            _resume(follower, convert(state["position"], Position))
        if not (same and "since" in state):
            # File times come from a clock that lags a little.
            changes |= {"path": self._mask(path), "since": time_ns() - 10**7}
        return changes

    def changes(self, logs: Iterable[Log]) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        for log in logs:
            prefix = _prefix(log.name)
            place = {
                "name": self._pack(log.name),
                "real": self._pack(log.real),
                "newest": log.newest,
            }
            before = self._saved.pop(prefix, {})
            now = {
                f"{prefix}:{t.number}": {"path": self._pack(t.path), **place, **to_builtins(t.at)}
                for t in log.tracks
            }
            changes |= {k: now.get(k) for k in before | now if before.get(k) != now.get(k)}
            if now:
                self._saved[prefix] = now
        return changes

    def _pack(self, path: str) -> str:
        """A file's name need not be text."""
        return quote(os.fsencode(self._mask(path)))


def _unpack(path: str) -> str:
    return os.fsdecode(unquote_to_bytes(path))


def _prefix(name: str) -> str:
    return f"file:{hashlib.sha256(os.fsencode(name)).hexdigest()[:20]}"


def _resume(follower: Follower, position: Position) -> None:
    """Version 0.1 stored one position, and nothing about the files beside it."""
    (name,) = follower.matches()
    follower.logs[name] = log = Log(follower.scene, name)
    log.since = float("inf")
    if position.inode:
        log.tracks.append(Track(1, position, name))
        log.by_order = True
