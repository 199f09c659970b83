"""`everwatch dev`, as a user runs it."""

import asyncio
import json
import os
import re
import shlex
import signal
import socket
import subprocess

import aiohttp
import psutil
import pytest
from yarl import URL

from everwatch.cli.local.demo import COINS
from everwatch.cli.local.process import is_alive
from everwatch.cli.local.tally import Tally
from tests.harness import eventually
from tests.harness.breakable import Child
from tests.harness.nodes import EVERWATCH, environment

# Each coin has an observer of its own, and the two copies of the group.
AUDIENCE = {coin.upper(): 3 for coin in COINS}


class Desk:
    """A user's folders, apart from those of whoever runs the tests."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "my data"
        self.variables = environment() | {"XDG_STATE_HOME": str(folder / "state")}
        self.command = ["dev", "--data-dir", str(self.data), "--port", "0"]
        self.devs = []

    def use_servers_of(self, fleet):
        self.variables |= {
            "EVERWATCH_DATABASE_URL": fleet.database_url,
            "EVERWATCH_BROKER_URL": fleet.broker_url,
            "EVERWATCH_BROKER_PREFIX": fleet.prefix,
        }

    async def dev(self, *arguments):
        log = self.folder / f"dev-{len(self.devs)}.log"
        command = [*EVERWATCH, *self.command, *arguments]
        dev = Child("dev", command, log, env=self.variables, cwd=self.folder)
        self.devs.append(dev)
        await dev.until(lambda: asyncio.to_thread(lambda: "Try these" in log.read_text()), 240)
        return dev

    def cli(self, *arguments):
        options = {"env": self.variables, "cwd": self.folder, "timeout": 120}
        return subprocess.run([*EVERWATCH, *arguments], capture_output=True, text=True, **options)

    def read(self, noun):
        result = self.cli(noun, "-o", "json")
        assert result.returncode == 0, result.stderr
        return {each["name"]: each for each in json.loads(result.stdout)}

    async def feed(self):
        port = (self.data / "feed-port").read_text()
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/") as response:
            return json.loads(await response.text())

    async def audience(self):
        return (await self.feed())["audience"]


@pytest.fixture
async def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    for dev in desk.devs:
        await dev.kill()


async def until_equal(read, expected):
    async def check():
        assert await read() == expected
        return True

    await eventually(check)


async def test_the_demo_fails_over_and_survives_a_restart(desk):
    dev = await desk.dev("--demo")
    await until_equal(desk.audience, AUDIENCE)
    before, connections = desk.read("list"), (await desk.feed())["connections"]
    del before["demo-trades"]

    pid, victim = re.search(r"kill -9 (\d+) +crash (\S+),", dev.log.read_text()).groups()
    moved = {name for name, observer in before.items() if observer["service"] == victim}
    assert moved
    os.kill(int(pid), signal.SIGKILL)

    tally = await eventually(lambda: re.search(r"(\d+) trades: (\d+) miss", dev.log.read_text()))
    assert (int(tally[1]) > len(COINS), tally[2]) == (True, "0")
    await until_equal(desk.audience, AUDIENCE)
    # The group's two observers each lost one copy.
    assert (await desk.feed())["connections"] == connections + len(moved) + 2
    assert victim not in {observer["service"] for observer in desk.read("list").values()}
    await eventually(lambda: f"{victim} is back" in dev.log.read_text(), 60)

    assert desk.cli("stop", "demo-btc", "--wait").returncode == 0
    family = dev.family()
    assert await dev.terminate(60, by=signal.SIGINT) == 0
    assert "Traceback" not in dev.log.read_text()
    assert not any(map(is_alive, family))

    await desk.dev()
    await until_equal(desk.audience, AUDIENCE | {"BTC": 2})


def test_the_demos_tally_counts_holes_and_trades_that_never_came():
    tally = Tally()
    for number in (5, 6, 9, 7, 6):
        tally.hear("A", number)
    assert (tally.heard, tally.repeats) == (4, 1)
    assert tally.missing({"A": 9}) == 1
    assert tally.missing({"A": 11, "B": 4}) == 7


async def test_dev_is_private_and_leaves_nothing_when_killed(desk):
    dev = await desk.dev()
    family = dev.family()
    pids = {process.pid for process in family}
    listeners = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    assert {listener.laddr.ip for listener in listeners} - {"::1"} == {"127.0.0.1"}

    files = [desk.data / name for name in ("token", "postgres/password", "rabbitmq/password")]
    logs = "".join(log.read_text() for log in desk.folder.rglob("*.log"))
    assert not any(file.read_text() in logs for file in files)
    files += (desk.folder / "state").rglob("*.json")
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 4

    second = desk.cli(*desk.command)
    assert second.returncode == 1
    assert "another `everwatch dev` is using" in second.stderr
    assert set(desk.read("services")) == {"dev-1", "dev-2"}

    printed = desk.cli("dev", "--print-env").stdout
    assert (desk.data / "env").stat().st_mode & 0o777 == 0o600

    await dev.kill(alone=True)
    await eventually(lambda: not any(map(is_alive, family)))
    find = "from everwatch.cli.client.discovery import find_dev; print(find_dev())"
    assert subprocess.check_output([EVERWATCH[0], "-c", find], env=desk.variables) == b"None\n"

    await desk.dev()
    assert desk.cli("dev", "--print-env").stdout == printed
    variables = desk.variables | dict(each.split("=", 1) for each in shlex.split(printed)[1::2])
    desk.devs.append(Child("mine", [*EVERWATCH, "service", "--name", "mine"], None, env=variables))
    await eventually(lambda: set(desk.read("services")) == {"dev-1", "dev-2", "mine"})


async def test_dev_uses_the_servers_and_kinds_that_it_is_given(fleet, desk):
    desk.use_servers_of(fleet)
    dev = await desk.dev("--import", "tests.harness.kinds")

    assert "ticker" in desk.read("kinds")
    assert len(await fleet.sql("SELECT id FROM services")) == 2
    assert not {"postgres", "beam.smp"} & {process.name() for process in dev.family()}
    assert URL(fleet.database_url).password not in dev.log.read_text()
    assert await dev.terminate(60) == 0


GREETER = """
import asyncio, pathlib
from everwatch import observer
import words

@observer()
async def greeter(ctx):
    pathlib.Path("said").write_text(words.WORD)
    await asyncio.Event().wait()
"""


async def greeting(desk, *options):
    (desk.folder / "greeter.py").write_text(GREETER)
    (desk.folder / "words.py").write_text("WORD = 'one'")
    (said := desk.folder / "said").touch()
    dev = await desk.dev("--import", "greeter.py", *options)
    assert desk.cli("create", "greeter", "-k", "greeter", "--wait").returncode == 0
    await eventually(lambda: said.read_text() == "one")
    return dev, desk.folder / "words.py", said


async def test_reload_takes_only_code_that_imports(fleet, desk):
    desk.use_servers_of(fleet)
    dev, words, said = await greeting(desk, "--reload")
    before = {service["pid"] for service in desk.read("services").values()}

    words.write_text("WORD = oops")
    await eventually(lambda: "keep the old code" in dev.log.read_text())
    assert "NameError" in dev.log.read_text()
    assert {service["pid"] for service in desk.read("services").values()} == before

    words.write_text("WORD = 'two'")
    await eventually(lambda: "Reloaded." in dev.log.read_text(), 90)
    await eventually(lambda: said.read_text() == "two")
    assert not {service["pid"] for service in desk.read("services").values()} & before
    assert "has ended" not in dev.log.read_text()
    assert desk.cli("restart", "greeter").stderr == ""


async def test_without_reload_a_restart_says_that_the_code_is_old(fleet, desk):
    desk.use_servers_of(fleet)
    dev, words, _ = await greeting(desk)
    words.write_text("WORD = 'two'")
    await eventually(lambda: "words.py has changed" in dev.log.read_text())
    assert "still have the old code" in desk.cli("restart", "greeter").stderr


async def test_a_broken_import_ends_dev_with_its_cause(fleet, desk):
    desk.use_servers_of(fleet)
    (desk.folder / "broken.py").write_text("import no_such_module\n")

    result = desk.cli(*desk.command, "--import", "broken.py")

    assert result.returncode == 1
    assert "no_such_module" in result.stderr


def test_a_taken_port_is_refused(desk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = desk.cli(*desk.command, "--port", str(port))

    assert result.returncode == 1
    assert f"cannot listen on port {port}" in result.stderr
