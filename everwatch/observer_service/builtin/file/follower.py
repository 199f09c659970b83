"""Follows every log that a path or a glob names. It blocks, so it runs in a thread."""

import glob
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.builtin.file import names
from everwatch.observer_service.builtin.file.log import Gap, Log, Scene, inodes
from everwatch.observer_service.builtin.file.source import Moved
from everwatch.observer_service.builtin.file.track import CHUNK, SETTLE, Track
from everwatch.observer_service.builtin.lines import MOST_AT_ONCE, Lines

# Seconds of quiet for which a rotated or deleted file stays open, for writers that are late.
LINGER = 30.0
# Seconds for which a glob's file that vanished is remembered, as its disk may come back.
REMEMBER = 3600.0


@dataclass(slots=True)
class Batch:
    lines: list[tuple[str, Lines]] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The logs whose tracks may have changed.
    touched: set[Log] = field(default_factory=set)
    #: Whether there may be more at once.
    busy: bool = False
    count: int = 0
    size: int = 0

    @property
    def full(self) -> bool:
        return self.count >= MOST_AT_ONCE or self.size >= 2 * CHUNK


class Follower:
    def __init__(self, scene: Scene, path: str, *, is_glob: bool) -> None:
        self.scene, self._path, self.is_glob = scene, path, is_glob
        self.logs: dict[str, Log] = {}
        #: Given to each log that is new. See `Log`.
        self.since, self.from_end = float("inf"), False
        self._round: list[Log] = []
        self._warned: dict[str, str] = {}
        self._batch = Batch()
        # A cancelled observer closes while its last read may still be running.
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for log in self.logs.values():
                log.close()

    def matches(self) -> set[str]:
        return set(glob.iglob(self._path, recursive=True)) if self.is_glob else {self._path}

    def begin(self) -> Batch:
        """Take stock for the very first time."""
        with self._lock:
            while not self._closed and not self._survey():
                pass
            return self._finish()

    def read(self) -> Batch:
        """The next lines. The logs take turns, and are surveyed before each round."""
        with self._lock:
            if self._closed:
                return Batch()
            # What is left of a round says nothing about the logs that have had their turn.
            self._batch.busy = bool(self._round)
            if not self._round:
                self._survey()
                self._round = [*reversed(self.logs.values())]
            while self._round and not self._batch.full:
                with self._guard(log := self._round.pop()):
                    self._read(log)
            return self._finish()

    def _finish(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        batch.gaps, self.scene.gaps = self.scene.gaps, []
        return batch

    def _survey(self) -> bool:
        """Match tracks and files where they have changed. False if they keep changing."""
        scene = self.scene
        scene.wanted = wanted = self.matches()
        scene.listings.expire()
        self._add(wanted)
        steady = self._match([x for x in self.logs.values() if x.view(x.look()) != x.surveyed])
        # Only now is it known which names are another log's peers.
        steady &= self._match(self._add(wanted))
        for log in [log for log in self.logs.values() if not log.tracks]:
            if log.name not in wanted:
                self.logs.pop(log.name).close()
                self._warned.pop(log.name, None)
        if not wanted or (not self.is_glob and self.logs[self._path].missing and steady):
            self._warn(self._path, f"{self._path} does not exist; waiting for it")
        else:
            self._warned.pop(self._path, None)
        return steady

    def _add(self, wanted: set[str]) -> list[Log]:
        added = []
        for name in sorted(wanted - self.logs.keys(), key=lambda name: (len(name), name)):
            if not self.is_glob or self._stands_alone(name):
                self.logs[name] = log = Log(self.scene, name)
                log.since, log.from_end = self.since, self.from_end
                added.append(log)
        return added

    def _stands_alone(self, path: str) -> bool:
        """Whether a glob's match is a log, and not a rotated file of another one."""
        folder, name = os.path.split(path)
        others = (self.logs.get(os.path.join(folder, origin)) for origin in names.origins(name))
        return all(path in other.peers for other in others if other) and os.path.isfile(path)

    def _match(self, logs: list[Log]) -> bool:
        """Names shift between listing and opening, so a listing counts only if it is repeated."""
        if not logs:
            return True
        scene, views = self.scene, {}
        self._batch.touched.update(logs)
        steady = self._each(logs, Log.resolve)
        scene.listings.expire()

        def open_files(log: Log) -> None:
            log.surveyed, views[log] = None, log.look()
            log.open(views[log])

        opened = self._each(steady, open_files)
        scene.listings.expire()
        steady = [log for log in opened if inodes(log.look()) == inodes(views[log])]
        scene.taken = {t.claim for log in self.logs.values() for t in log.tracks if t.claim}
        for log in set(self.logs.values()).difference(steady):
            scene.taken |= log.undecided
        steady.sort(key=lambda log: len(log.name))
        for log in self._each(self._each(steady, Log.search), Log.adopt):
            log.surveyed = log.view(views[log])
            self._warned.pop(log.name, None)
        unsettled = any(log.surveyed is None and log.name not in self._warned for log in logs)
        self._batch.busy |= unsettled
        return not unsettled

    def _each(self, logs: list[Log], step: Callable[[Log], None]) -> list[Log]:
        """The logs for which the step went through."""
        passed = []
        for log in logs:
            with self._guard(log):
                step(log)
                passed.append(log)
        return passed

    @contextmanager
    def _guard(self, log: Log) -> Iterator[None]:
        try:
            yield
        except Moved:
            log.surveyed, self._batch.busy = None, True
        except (Fatal, PermissionError) as error:
            if not self.is_glob:
                raise
            # One bad match must not stop the others.
            log.surveyed = None
            self._warn(log.name, f"{log.name} is not followed: {error}")

    def _warn(self, name: str, warning: str) -> None:
        if self._warned.get(name) != warning:
            self._warned[name] = warning
            self._batch.warnings.append(warning)

    def _read(self, log: Log) -> None:
        """Oldest file first, and a newer one only once that is at its end."""
        if log.surveyed is None:
            return
        tracks = [track for track in log.tracks if not track.at.ignored]
        for index, track in enumerate(tracks):
            succeeded = track.at.rotated and any(later.has_data() for later in tracks[index + 1 :])
            if not self._drain(log, track, closing=succeeded or track.claim is None):
                return
            self._tidy(log, track)
            if track.unfinished and track.at.rotated and (not succeeded or track.holds_up()):
                return

    def _drain(self, log: Log, track: Track, *, closing: bool) -> bool:
        """Whether it reached the end of the file before the batch was full."""
        batch, at = self._batch, track.at
        while not batch.full:
            before = (at.offset, at.head, at.done, at.sealed)
            lines = track.read(self.scene.format, closing=closing)
            if before != (at.offset, at.head, at.done, at.sealed):
                batch.touched.add(log)
            if lines is None:
                if at.sealed != before[3] and track.source and track.source.damaged:
                    log.report(f"{track.path} is damaged after byte {at.offset} of its content")
                return True
            batch.lines.append((track.path if track.path in self.scene.wanted else log.name, lines))
            batch.count += len(lines.texts)
            batch.size += at.offset - before[0]
            batch.busy = True
        batch.busy = True
        return False

    def _tidy(self, log: Log, track: Track) -> None:
        source, at = track.source, track.at
        if source is None:
            if not at.done and track.quiet >= SETTLE:
                log.report(f"it was removed, and no copy has what followed byte {at.offset}")
                at.done = True
            elif self.is_glob and track.quiet >= REMEMBER:
                log.drop(track)
            else:
                return
            self._batch.touched.add(log)
        elif source.identity != track.claim and at.done and track.quiet >= LINGER:
            log.let_go(track)
            self._batch.touched.add(log)
        elif source.identity == track.claim and (at.sealed or (at.done and track.quiet >= LINGER)):
            source.close()
