"""Every line once, however the log is written and rotated, or else a word about the gap."""

import asyncio
import gzip
import hashlib
import logging.handlers
import os
import random
import resource
import subprocess
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from everwatch import Fatal
from tests.observer_service.builtin import rotation
from tests.observer_service.builtin.test_file import append, follow, lines, reads


def gaps(trial):
    return trial.data("gap.file.trial")


async def state_after(log, *expected, params=None):
    async with follow(log, params) as trial:
        await reads(trial, *expected)
    return trial.state


class Shipper:
    """One observer through its stops and starts."""

    def __init__(self, path):
        self.path, self.trials, self.stack = path, [], AsyncExitStack()

    async def start(self):
        await self.stack.aclose()
        state = self.trials[-1].state if self.trials else None
        trial = follow(self.path, {"every": 0.001}, state=state)
        self.trials.append(await self.stack.enter_async_context(trial))

    def lines(self):
        return [line for trial in self.trials for line in lines(trial)]

    async def has_read(self, written):
        await self.trials[-1].until(lambda: set(written) <= set(self.lines()))

    async def finish(self, written):
        await self.start()
        await self.has_read(written)
        await self.stack.aclose()
        assert not Counter(self.lines()) - Counter(written)
        assert [gap for trial in self.trials for gap in gaps(trial)] == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_SEEDS", 4))))
@pytest.mark.parametrize("way", rotation.WAYS)
async def test_every_line_once(log, way, seed):
    rng, written, rotations = random.Random(f"{way.__name__}{seed}"), ["first"], 0
    # `prog > app.log` keeps its place when the file is truncated, and `>>` does not.
    flags = os.O_WRONLY | (0 if way is rotation.copytruncate and seed % 2 else os.O_APPEND)
    log.with_name("app.log-20200101.gz").write_bytes(gzip.compress(b"history\n"))
    log.touch()
    writer = os.open(log, flags)
    os.write(writer, b"first\n")
    shipper = Shipper(log.with_name("app*.log") if seed % 4 > 1 else log)
    await shipper.start()
    await shipper.has_read(written)

    async def write(count):
        new = [f"{len(written) + n} {'é' * rng.choice([0, 9, 700])}" for n in range(count)]
        written.extend(new)
        data = "".join(f"{line}\n" for line in new).encode()
        cut = rng.randrange(len(data))
        os.write(writer, data[:cut])
        await asyncio.sleep(rng.choice([0, 0.003]))
        os.write(writer, data[cut:])

    async with shipper.stack:
        for step in rng.choices(["write", "rotate", "stop", "start"], [5, 4, 1, 2], k=25):
            if step == "write":
                await write(rng.choice([1, 3, 40]))
            elif step == "rotate":
                for _ in way(log, rotations):
                    await asyncio.sleep(rng.choice([0, 0, 0.003]))
                rotations += 1
                if way in (rotation.numbered, rotation.dated) and rng.random() < 0.5:
                    await write(1)
                if "copytruncate" not in way.__name__:
                    os.close(writer)
                    writer = os.open(log, flags)
            else:
                await (shipper.start() if step == "start" else shipper.stack.aclose())
        await write(1)
        os.close(writer)
        await shipper.finish(written)


@pytest.mark.parametrize(
    "options",
    [
        "create",
        "create\ncompress",
        "create\ncompress\ndelaycompress",
        "copytruncate\ncompress",
        "create\nextension .log",
        "create\ncompress\nolddir old",
        "nocreate\ncompress\ncompresscmd /usr/bin/xz\ncompressext .xz",
    ],
)
async def test_logrotate(log, tmp_path, options):
    (log.parent / "old").mkdir()
    (config := tmp_path / "config").write_text(f"{log} {{\nrotate 9\n{options}\n}}\n")
    config.chmod(0o644)
    written, shipper = [], Shipper(log)

    async def write_and_rotate():
        written.extend(new := [f"line {len(written) + n}" for n in range(300)])
        append(log, "".join(f"{line}\n" for line in new).encode())
        command = ["logrotate", "--force", "--state", tmp_path / "status", config]
        await asyncio.to_thread(subprocess.run, command, check=True)

    await write_and_rotate()
    written[:] = ["first"]
    append(log, b"first\n")
    async with shipper.stack:
        await shipper.start()
        await shipper.has_read(written)
        await shipper.stack.aclose()
        for _ in range(3):
            await write_and_rotate()
        await shipper.start()
        for _ in range(3):
            await shipper.has_read(written)
            await write_and_rotate()
        await shipper.finish(written)
    assert shipper.lines() == written


async def test_a_busy_rotating_handler(log):
    numbers = [f"{number:0100}" for number in range(6000)]
    handler = logging.handlers.RotatingFileHandler(log, maxBytes=10_000, backupCount=70)

    def write():
        for number in numbers:
            handler.emit(logging.makeLogRecord({"msg": number}))
        handler.close()

    async with follow(log) as trial:
        await trial.until(lambda: trial.state)
        await asyncio.to_thread(write)
        await reads(trial, *numbers)


@pytest.mark.parametrize("way", [rotation.numbered, rotation.compressed])
async def test_a_late_writer(log, way):
    log.write_text("one\n")
    with log.open("ab", buffering=0) as slow:
        async with follow(log) as trial:
            await reads(trial, "one")
            list(way(log, 0))
            append(log, b"two\n")
            await reads(trial, "one", "two")
            slow.write(b"late\n")
            await reads(trial, "one", "two", "late")
    append(log, b"three\n")
    async with follow(log, state=trial.state) as trial:
        await reads(trial, "three")
    assert gaps(trial) == []


@pytest.mark.parametrize("way", [rotation.numbered, rotation.compressed])
async def test_files_that_begin_alike(log, way):
    log.write_text("id,name\n")
    state = await state_after(log, "id,name")
    append(log, b"1,a\n")
    for count in range(3):
        list(way(log, count))
        append(log, f"id,name\n{count + 2},a\n".encode())
    async with follow(log, state=state) as trial:
        await reads(trial, "1,a", "id,name", "2,a", "id,name", "3,a", "id,name", "4,a")


@pytest.mark.parametrize("way", [rotation.numbered, rotation.compressed])
async def test_files_that_are_all_the_same(log, way):
    log.write_text("tick\n")
    state = await state_after(log, "tick")
    # Open, so that no later file can be given its inode.
    with log.open():
        for count in range(3):
            list(way(log, count))
            append(log, b"tick\n")
    append(log, b"end\n")
    async with follow(log, state=state) as trial:
        await reads(trial, "tick", "tick", "tick", "end")


async def test_a_copy_over_the_last_one_while_the_log_seems_empty(log):
    log.touch()
    log.with_name("app.log.1").write_text("history\n")
    async with follow(log, {"every": 0.2}) as trial:
        await trial.until(lambda: trial.state)
        await asyncio.sleep(0.05)
        log.with_name("app.log.1").write_text("one\n")
        await reads(trial, "one")


async def test_written_compressed_and_deleted_between_two_looks(log):
    log.touch()
    async with follow(log, {"every": 0.2}) as trial:
        await trial.until(lambda: trial.state)
        await asyncio.sleep(0.05)
        append(log, b"one\n")
        list(rotation.compressed(log, 0))
        append(log, b"two\n")
        await reads(trial, "one", "two")


async def test_a_copy_in_the_making_that_begins_like_an_older_file(log):
    log.write_text("2027 one\n")
    async with follow(log) as trial:
        await reads(trial, "2027 one")
        list(rotation.copytruncate(log, 0))
        append(log, b"2027 two\n")
        await reads(trial, "2027 one", "2027 two")
        log.with_name("app.log.1").rename(log.with_name("app.log.2"))
        for part in (b"20", b"27"):
            append(log.with_name("app.log.1"), part)
            await asyncio.sleep(0.05)
    append(log, b"2027 three\n")
    append(log.with_name("app.log.1"), log.read_bytes()[4:])
    log.write_text("2027 four\n")
    async with follow(log, state=trial.state) as trial:
        await reads(trial, "2027 three", "2027 four")


async def test_a_link_that_leads_to_one_dated_file_after_another(log):
    def begin(day):
        log.with_name(f"shop-2027-01-0{day}.log").write_text(f"{day}\n")
        log.unlink(missing_ok=True)
        log.symlink_to(f"shop-2027-01-0{day}.log")

    begin(1)
    begin(2)
    state = await state_after(log, "2")
    append(log, b"more\n")
    begin(3)
    begin(4)
    async with follow(log, state=state) as trial:
        await reads(trial, "more", "3", "4")
        begin(5)
        await reads(trial, "more", "3", "4", "5")


@pytest.mark.parametrize("way", [rotation.numbered, rotation.compressed, rotation.copytruncate])
async def test_files_that_go_unseen_while_it_runs_are_reported(log, way):
    log.write_text("0\n")
    async with follow(log, {"every": 0.3}) as trial:
        await reads(trial, "0")
        await asyncio.sleep(0.05)
        for count in range(4):
            list(way(log, count))
            append(log, f"{count + 1}\n".encode())
            for old in log.parent.glob("app.log.2*"):
                old.unlink()
        await trial.until(lambda: "4" in lines(trial))
    assert lines(trial) == ["0", "1", "2", "3", "4"] or gaps(trial)


@pytest.mark.parametrize(
    ("running", "away", "lost"),
    [
        ("", "x", False),
        ("", "xxxx", True),
        ("-", "xx", False),
        ("-", "xxxx", True),
        ("x--", "x", False),
        ("x", "x---", True),
    ],
)
async def test_an_empty_log_that_is_copied_and_truncated_unseen(log, running, away, lost):
    """Three files are kept. At each x a line is written before the rotation, and at each - none."""
    written = []

    async def rotate(steps, trial=None):
        for step in steps:
            if step == "x":
                written.append(str(len(written)))
                append(log, f"{written[-1]}\n".encode())
            if trial:
                await reads(trial, *written)
            # Files get their times from a coarse clock.
            await asyncio.sleep(0.02)
            list(rotation.copytruncate(log, 3))
            log.with_name("app.log.4").unlink(missing_ok=True)

    log.touch()
    log.with_name("app.log-20200101").write_text("from another scheme\n")
    os.utime(log.with_name("app.log-20200101"), (1, 1))
    async with follow(log) as first:
        await first.until(lambda: first.state)
        await rotate(running, first)
        newest = max(old.stat().st_mtime_ns for old in log.parent.glob("app.log?*"))
        await first.until(lambda: str(newest) in str(first.state))
    await rotate(away)
    append(log, b"end\n")
    async with follow(log, state=first.state) as second:
        await second.until(lambda: "end" in lines(second))
    assert (lines(first) + lines(second) != [*written, "end"]) == lost
    assert (len(gaps(first)), len(gaps(second))) == (0, lost)


async def test_another_workers_log_is_left_alone(log):
    log.write_text("one\n")
    async with follow(log) as trial:
        await reads(trial, "one")
        log.with_name("app-2.log").write_text("other\n")
        list(rotation.numbered(log, 0))
        append(log, b"two\n")
        await reads(trial, "one", "two")


@pytest.mark.parametrize("loss", ["truncated", "deleted", "not kept", "damaged"])
async def test_a_gap_is_reported(log, loss):
    log.write_text("one\n")
    state = await state_after(log, "one")
    append(log, b"lost\n")
    packed = gzip.compress(log.read_bytes() + random.Random(0).randbytes(999).hex().encode())
    if loss != "truncated":
        log.unlink()
    if loss == "not kept":
        log.with_name("app.log.1").write_text("kept\n")
    if loss == "damaged":
        log.with_name("app.log.1.gz").write_bytes(packed[:-500])
        os.utime(log.with_name("app.log.1.gz"), (0, 0))
    log.write_text("two\n")
    async with follow(log, state=state) as trial:
        await trial.until(lambda: "two" in lines(trial))
    assert [(gap["event"], gap["path"]) for gap in gaps(trial)] == [("gap", str(log))]
    assert f"lines of {log} may be lost" in trial.logs[0]
    assert ("kept" in lines(trial), "one" in lines(trial)) == (loss == "not kept", False)


@pytest.mark.parametrize("way", [None, *rotation.WAYS])
async def test_state_from_the_first_release(log, way):
    log.with_name("app.log.5").write_text("history\n")
    os.utime(log.with_name("app.log.5"), (0, 0))
    log.write_text("one\ntwo\n")
    mark = hashlib.sha256(b"one\n" * 2).hexdigest()[:32]
    position = {"inode": log.stat().st_ino, "offset": 4, "mark": mark, "skipping": False}
    for count, line in enumerate([b"three\n", b"four\n"]):
        list(way(log, count) if way else ())
        append(log, line)
    async with follow(log, state={"path": str(log), "position": position}) as trial:
        await reads(trial, "two", "three", "four")
    append(log, b"five\n")
    async with follow(log, state=trial.state) as trial:
        await reads(trial, "five")


async def test_container_logs(log, tmp_path):
    links = log.parent / "containers"
    links.mkdir()

    def container(name):
        (log.parent / name).mkdir()
        (log.parent / name / "0.log").write_text("started\n")
        (links / f"{name}.log").symlink_to(log.parent / name / "0.log")
        return log.parent / name / "0.log"

    def seen(count):
        return trial.until(lambda: len(trial.events) >= count)

    (tmp_path / "private").write_text("private\n")
    (links / "outside.log").symlink_to(tmp_path / "private")
    (links / "folder.log").mkdir()
    web = container("web")
    async with follow(links / "*.log") as trial:
        await seen(1)
        job = container("job")
        await seen(2)
        append(job, b"last words\n")
        job.unlink()
        (links / "job.log").unlink()
        await seen(3)
        await asyncio.sleep(0.05)
    append(web, b"before\n")
    web.rename(web.with_name("0.log.20270101-120000"))
    web.write_text("after\n")
    async with follow(links / "*.log", state=trial.state) as second:
        await reads(second, "before", "after")
    assert trial.data() == [
        {"line": line, "path": str(links / name)}
        for name, line in (
            ("web.log", "started"),
            ("job.log", "started"),
            ("job.log", "last words"),
        )
    ]
    assert ["outside.log is not followed" in line for line in trial.logs] == [True]


@pytest.mark.parametrize("way", rotation.WAYS)
async def test_a_glob_that_matches_the_rotated_files_too(log, way):
    written, shipper = ["0"], Shipper(log.with_name("app*"))
    log.write_text("0\n")
    async with shipper.stack:
        await shipper.start()
        for count in range(3):
            await shipper.has_read(written)
            for _ in way(log, count):
                await asyncio.sleep(0.005)
            written.append(str(count + 1))
            append(log, f"{count + 1}\n".encode())
        await shipper.finish(written)


async def test_workers_whose_logs_look_rotated(log):
    workers = [log, log.with_name("app-1.log"), log.with_name("app-1-2.log")]
    for worker in workers:
        worker.write_text("started\n")
    state = await state_after(log.with_name("*.log"), *["started"] * 3)
    for count in range(2):
        for worker in workers:
            list(rotation.compressed(worker, count))
            append(worker, f"{worker.name}\n".encode())
    async with follow(log.with_name("*.log"), state=state) as trial:
        await trial.until(lambda: len(trial.events) >= 6)
    expected = [{"line": worker.name, "path": str(worker)} for worker in workers] * 2
    assert sorted(trial.data(), key=str) == sorted(expected, key=str)


async def test_more_files_than_descriptors(log):
    for number in range(1000):
        log.with_name(f"{number}.log").write_text("same\n")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        async with follow(log.with_name("*.log")) as trial:
            await trial.until(lambda: len(trial.events) >= 1000, 60)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len({data["path"] for data in trial.data()}) == len(trial.events) == 1000


async def test_a_name_that_only_looks_like_a_glob(log):
    log.with_name("app1.log").write_text("other\n")
    log.with_name("app[1].log").write_text("one\n")
    await state_after(log.with_name("app[1].log"), "one")


@pytest.mark.parametrize(
    ("written", "given", "text"),
    [
        ("cp1252", "cp1252", "café €"),
        ("shift_jis", "shift_jis", "表ソ"),
        ("utf-16-le", "utf-16", "\u4e00\u0a41\u4e00\u010a"),
        ("utf-16-be", "utf-16", "\u4e00\u0a41"),
        ("utf-32-be", "utf-32", "😀"),
    ],
)
async def test_encodings(log, written, given, text):
    data = ("\ufeff" * given.startswith("utf") + f"{text}\r\n{text}\n").encode(written)
    log.write_bytes(data[:-1])
    state = await state_after(log, text, params={"encoding": given})
    append(log, data[-1:])
    async with follow(log, {"encoding": given}, state=state) as trial:
        await reads(trial, text)


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
async def test_an_unknown_encoding_is_refused(log, encoding):
    async with follow(log, {"encoding": encoding}, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert "not a text encoding" in trial.reason
