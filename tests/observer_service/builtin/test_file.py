import os
import shutil

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everwatch import EverwatchError, Fatal
from everwatch.observer_service.builtin.lines import split
from everwatch.testing import Trial
from tests.harness import eventually


def follow(path, params=None, **options):
    return Trial("file", {"path": str(path), "every": 0.005} | (params or {}), **options)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def lines(trial):
    return [data["line"] for data in trial.data("file.#")]


async def reads(trial, *expected):
    await trial.until(lambda: len(lines(trial)) >= len(expected))
    assert lines(trial) == list(expected)


async def test_whole_lines_as_people_save_them(log):
    log.write_bytes(b"\xef\xbb\xbfone\r\n\n\xff\x00\ncaf\xc3")
    async with follow(log) as trial:
        await reads(trial, "one", "", "\ufffd\0")
        append(log, b"\xa9\n")
        await reads(trial, "one", "", "\ufffd\0", "café")
    await eventually(lambda: str(log) not in [f.path for f in psutil.Process().open_files()])


@pytest.mark.parametrize("trap", [Trial.crash_before_commit, Trial.crash_after_commit])
async def test_each_line_once_through_a_crash(log, trap):
    numbers = [str(number) for number in range(15000)]
    log.write_text("\n".join(numbers) + "\n")
    async with follow(log) as trial:
        trap(trial, skip=2)
        await reads(trial, *numbers)
    assert trial.epoch == 2


async def test_start_at_the_end(log):
    log.write_text("old\nhalf")
    async with follow(log, {"start": "end"}) as trial:
        await trial.until(lambda: trial.state)
        append(log, b" a line\nnew\n")
        await reads(trial, "new")


async def test_a_file_that_appears_later_is_read_whole(log):
    async with follow(log, {"start": "end"}) as trial:
        await trial.until(lambda: trial.logs)
        log.write_text("first\n")
        await reads(trial, "first")
    assert "does not exist" in trial.logs[0]


async def test_rotation_finishes_the_old_file_first(log):
    log.write_text("same\n")
    async with follow(log) as trial:
        await reads(trial, "same")
        old = log.rename(log.with_name("elsewhere"))
        log.touch()
        append(old, b"late\nunfinished")
        await reads(trial, "same", "late")
        append(log, b"same\n")
        await reads(trial, "same", "late", "unfinished", "same")


@pytest.mark.parametrize("new", ["x", "longer than before"])
async def test_truncation(log, new):
    log.write_text("one\n")
    async with follow(log) as trial:
        await reads(trial, "one")
        log.write_text(f"{new}\n")
        await reads(trial, "one", new)


@pytest.mark.parametrize("rotate", [os.rename, shutil.copy])
async def test_rotations_while_it_was_away(log, rotate):
    log.with_name("app.log.3").write_text("ancient\n")
    log.write_text("one\n")
    async with follow(log) as first:
        await reads(first, "one")
    append(log, b"two\n")
    for number, text in ((2, "three\n"), (1, "four\n")):
        rotate(log, f"{log}.{number}")
        log.write_text(text)
    for number in (1, 2, 3):
        os.utime(f"{log}.{number}", (0, 1000 - number))
    async with follow(log, state=first.state) as second:
        await reads(second, "two", "three", "four")


async def test_a_line_is_bounded(log):
    log.write_bytes(b"x" * 2**20 + b"\nnext\n")
    async with follow(log, {"max_line": 5}) as trial:
        await reads(trial, "xxxxx", "next")
    assert trial.data() == [{"line": "xxxxx", "truncated": True}, {"line": "next"}]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("ab\r\n", max_size=8)), st.integers(1, 6))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks, limit):
    got, rest, skipping = [], b"", False
    for chunk in [*chunks, "\n"]:
        rest += chunk.encode()
        found, used, skipping = split(rest, limit, skipping=skipping, last=False)
        got, rest = got + [(t, n in found.cut) for n, t in enumerate(found.texts)], rest[used:]
        assert len(rest) <= limit + 1
    whole = [line.removesuffix("\r") for line in "".join(chunks).split("\n")]
    assert got == [(w[:limit], len(w) > limit) for w in whole]


@pytest.mark.parametrize(
    "path", ["../private", "link", "folder/private", "../logs-2/x", "pipe", "."]
)
async def test_nothing_outside_the_folders_and_only_files(log, tmp_path, path):
    (tmp_path / "private").write_text("private\n")
    log.with_name("link").symlink_to(tmp_path / "private")
    log.with_name("folder").symlink_to(tmp_path)
    os.mkfifo(log.with_name("pipe"))
    async with follow(f"{log.parent}/{path}", expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert trial.events == []
    assert ("regular file" if path in ("pipe", ".") else "allow_folders") in trial.reason


async def test_a_file_that_becomes_a_link_to_outside(log, tmp_path):
    (tmp_path / "private").write_text("private\n")
    log.write_text("one\n")
    async with follow(log, expect=Fatal) as trial:
        await reads(trial, "one")
        log.unlink()
        log.symlink_to(tmp_path / "private")
        assert await trial.finished() == "failed"
    assert lines(trial) == ["one"]


@pytest.mark.parametrize("kind", ["file", "command"])
def test_it_is_not_offered_unless_allowed(allow, kind):
    allow()
    with pytest.raises(EverwatchError, match="unknown kind"):
        Trial(kind)
