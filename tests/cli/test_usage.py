"""What the program does before, or without, a manager."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer.main
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from everwatch import Client, EverwatchError, Refused, Unreachable
from everwatch.cli.client.discovery import announce
from everwatch.cli.client.transport import locate
from everwatch.cli.local.ports import LOOPBACK, Port
from everwatch.cli.main import app
from tests.harness.nodes import EVERWATCH, ROOT, environment

TOKEN = "a-token-that-must-not-show"
# Reserved, so that nothing listens there.
SILENT = Port()
NOWHERE = f"http://{LOOPBACK}:{SILENT}"


@pytest.fixture(autouse=True)
def no_other_manager(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for variable in ("EVERWATCH_URL", "EVERWATCH_TOKEN"):
        monkeypatch.delenv(variable, raising=False)


def cli(*arguments, program=EVERWATCH, **settings):
    return subprocess.run(
        [*program, *arguments], env=environment(**settings), capture_output=True, text=True
    )


def refusal(result, code):
    assert (result.returncode, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert TOKEN not in line
    assert "hunter2" not in line
    return line


def test_version():
    assert cli("--version").stdout == f"everwatch {version('everwatch')}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lst"], "Did you mean 'list'"),
        (["list", "-o", "yaml"], "'-o': 'yaml' is not one of"),
        (["stop"], "either names or -l"),
        (["stop", "a", "-l", "b"], "either names or -l"),
        (["stop", "-l", ""], "selector is empty"),
        (["stop", "a", "--timeout", "soon"], "such as 250ms"),
        (["create", "a"], "--kind"),
        (["create", "a", "-k", "b", "-p", "wss://me:hunter2@feed"], "expected key=value"),
        (["create", "a", "-k", "b", "-p", "x=1", "-p", "x=2"], "x is given twice"),
        (["create", "a", "-k", "b", "--params", "[1]"], "a JSON object"),
        (["apply", "-f", "a", "--prune"], "--prune needs -l"),
        (["apply", "-f", "a", "-l", "a=b"], "go with --prune"),
        (["apply", "-f", "a", "-f", "b"], "one file"),
        (["apply", "-f", "a", "--batch", "2"], "go with --rollback"),
        (["publish", "a", "{oops"], "not valid JSON"),
    ],
)
def test_bad_usage_exits_2(arguments, message):
    assert message in refusal(cli(*arguments, url=NOWHERE, token=TOKEN), 2)


def test_no_manager_exits_3(tmp_path):
    assert "everwatch dev" in refusal(cli("list"), 3)
    (tmp_path / "e.toml").write_text(f'token = "{TOKEN}"\nport = {SILENT}\n')
    for result in (
        cli("list", url=NOWHERE, token=TOKEN),
        cli("--url", NOWHERE, "tail", token=TOKEN),
        cli("--config", "e.toml", "services"),
    ):
        assert f"{NOWHERE}: connection refused" in refusal(result, 3)


@pytest.mark.parametrize("url", ["http://me:hunter2@", "http://me:hunter2/x@", "me:hunter2@", ""])
def test_a_bad_url_is_not_repeated(url):
    result = cli("list", url=f"{url}{LOOPBACK}:{SILENT}", token=TOKEN)
    assert "the manager's URL" in refusal(result, 1)


def test_a_server_names_what_it_lacks():
    assert "EVERWATCH_DATABASE_URL is not set" in refusal(cli("service"), 1)


def test_a_devs_token_goes_to_that_dev_alone():
    with announce("http://dev.invalid", TOKEN, Path("data")):
        url, token = locate(None, None)
        assert (url.host, token) == ("dev.invalid", TOKEN)
        with pytest.raises(EverwatchError, match="EVERWATCH_TOKEN is not set"):
            locate("http://other.invalid", None)


@pytest.mark.parametrize("status", [200, 302, 404, 502])
async def test_another_server_is_no_manager(status):
    async def answer(_):
        return web.Response(status=status, text="<html>", headers={"Location": "/login"})

    async with RawTestServer(answer) as server, Client(str(server.make_url("")), TOKEN) as client:
        with pytest.raises(Unreachable, match=f"HTTP {status}, but not as a manager"):
            await client.list()


@pytest.mark.parametrize("value", [float("nan"), object(), "\ud800"])
async def test_what_is_not_json_is_not_sent(value):
    async with Client(NOWHERE, TOKEN) as client:
        with pytest.raises(Refused, match="cannot send this as JSON"):
            await client.create("a", "kind", {"value": value})


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"aiohttp", "asyncio", "pydantic", "rich", "yaml"}),
        ("list", {"everwatch.common.api", "rich", "yaml"}),
        ("service", {"aiohttp", "fastapi", "rich", "yaml"}),
    ],
)
def test_a_command_loads_only_what_it_needs(command, unwanted):
    program = [sys.executable, "-X", "importtime", "-m", "everwatch"]
    result = cli(command, program=program, url=NOWHERE, token=TOKEN)
    loaded = set(re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE))
    assert "typer" in loaded
    assert not loaded & unwanted


def test_run_types_its_parameters_and_needs_no_server(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pydantic import BaseModel\n"
        "from everwatch import observer\n"
        "class Params(BaseModel):\n"
        "    code: str\n"
        "    size: int\n"
        "@observer(finite=True)\n"
        "async def greet(ctx, params: Params):\n"
        "    print(repr((ctx.name, params.code, params.size)))\n"
    )
    result = cli("run", "greet", "--import", "mine.py", "-p", "code=007", "-p", "size=007")
    assert result.returncode == 0, result.stderr
    assert "('greet', '007', 7)" in result.stdout
    assert "did you mean 'greet'" in refusal(cli("run", "gret", "--import", "mine.py"), 1)


def test_the_page_lists_every_command_and_the_help_explains_every_flag():
    commands = typer.main.get_command(app).commands
    cells = re.findall(r"(?m)^\| (`.*?`) \|", (ROOT / "docs/cli.md").read_text())
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(commands)
    for name, command in commands.items():
        assert [one.name for one in command.params if not one.help] == [], name
