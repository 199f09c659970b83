import json
import shutil
import subprocess
import sys

import psutil
import pytest

from everwatch import Fatal
from everwatch.observer_service.builtin.command import Exited
from everwatch.testing import Trial
from tests.harness import eventually

FAMILY = "sleep 600 & echo $$ $!; "


@pytest.fixture(autouse=True)
def any_program(allow):
    allow(programs=["*"])


def shell(script, params=None, **options):
    return Trial("command", {"command": ["sh", "-c", script]} | (params or {}), **options)


def lines(trial):
    return [data["line"] for data in trial.data()]


def gone(pids):
    def dead(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return lambda: all(map(dead, pids.split()))


async def test_output_is_emitted_and_an_exit_is_retried():
    script = "seq 20000; printf last; echo broken >&2; exit 3"
    async with shell(script, expect=Exited, retry={"attempts": 2}) as trial:
        assert await trial.finished() == "failed"
    assert lines(trial) == [*map(str, range(1, 20001)), "last"] * 2
    assert trial.reason.startswith("the program exited with 3: broken")
    assert trial.logs[0] == "broken"


async def test_there_is_no_shell():
    async with Trial("command", {"command": ["echo", "$HOME; `id` *"]}) as trial:
        await trial.until(lambda: len(trial.events) >= 2)
    assert lines(trial)[0] == "$HOME; `id` *"


async def test_a_line_is_bounded():
    script = "head -c 3000000 /dev/zero | tr '\\0' x; echo; echo next; sleep 600"
    async with shell(script, {"max_line": 4}) as trial:
        await trial.until(lambda: len(trial.events) == 2)
    assert trial.data() == [{"line": "xxxx", "truncated": True}, {"line": "next"}]


async def test_a_stop_asks_first(tmp_path):
    script = "trap 'touch asked; exit' TERM; echo ready; sleep 600 & wait"
    async with shell(script, {"cwd": str(tmp_path)}) as trial:
        await trial.until(lambda: trial.events)
    assert (tmp_path / "asked").exists()


async def test_a_stop_ends_the_whole_group_though_it_will_not_listen():
    files = psutil.Process().num_fds()
    async with shell(f"trap '' TERM; {FAMILY} wait", {"grace": 0.1}) as trial:
        await trial.until(lambda: trial.events)
    await eventually(gone(lines(trial)[0]))
    assert psutil.Process().num_fds() <= files


async def test_an_exit_ends_what_the_program_left_behind():
    async with shell(FAMILY, retry={"attempts": 1}) as trial:
        await trial.finished()
        await eventually(gone(lines(trial)[0]))


async def test_the_group_dies_with_a_killed_runner():
    code = (
        "from everwatch.observer_service.runner import loading;"
        "from everwatch.observer_service.runtime import foreground;"
        "loading.load_kinds([], [], ['sh']);"
        f"params = dict(command=['sh', '-c', '{FAMILY} wait']);"
        "foreground.run_foreground('command', params, name='c', secrets_dir=None)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as runner:
        try:
            pids = json.loads(runner.stdout.readline())["data"]["line"]
            assert not gone(pids)()
        finally:
            runner.kill()
    await eventually(gone(pids))


async def test_the_environment_has_no_settings_and_its_secrets_are_masked(allow, monkeypatch):
    allow(programs=["env"])
    monkeypatch.setenv("EVERWATCH_TOKEN", "t")
    monkeypatch.setenv("everwatch_database_url", "d")
    params = {"command": ["env"], "env": {"API_KEY": "${secret:k}", "APP_MODE": "x"}}
    async with Trial("command", params, secrets={"k": "command-key"}) as trial:
        await trial.until(lambda: trial.errors)
    assert {"API_KEY=***", "APP_MODE=x"} <= set(lines(trial))
    assert not [line for line in lines(trial) if line.upper().startswith("EVERWATCH_")]


@pytest.mark.parametrize("name", ["LD_PRELOAD", "PATH", "BASH_ENV", "PYTHONPATH", "NODE_OPTIONS"])
async def test_variables_cannot_get_around_the_list(allow, name):
    allow(programs=["echo"])
    async with Trial("command", {"command": ["echo"], "env": {name: "x"}}, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert (trial.events, f"may not set {name}" in trial.reason) == ([], True)


async def test_only_listed_programs_run(allow, tmp_path):
    allow(programs=["echo"])
    namesake = shutil.copy(shutil.which("echo"), tmp_path)
    refused = [{"command": [program]} for program in ("true", namesake, "./echo", "*", "nowhere")]
    for params in (*refused, {"command": ["echo"], "cwd": str(tmp_path)}):
        async with Trial("command", params, expect=Fatal) as trial:
            assert await trial.finished() == "failed"
        assert "this service's allow_" in trial.reason
    async with Trial("command", {"command": [shutil.which("echo"), "hi"]}) as trial:
        await trial.until(lambda: trial.events)


async def test_a_missing_program_is_named():
    async with Trial("command", {"command": ["nowhere"]}, expect=FileNotFoundError) as trial:
        await trial.until(lambda: trial.errors)
    assert "no program 'nowhere'" in trial.logs[0]


async def test_a_secret_that_the_line_limit_cuts_is_masked_too():
    params = {"max_line": 12}
    async with shell("echo key=${secret:k}", params, secrets={"k": "command-key"}) as trial:
        await trial.until(lambda: trial.errors)
    assert lines(trial)[0] == "key=***"


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-I", "-c", "import time; print('now'); time.sleep(600)"],
        ["sh", "-c", "(echo now; sleep 600) | sed s/x/y/"],
        ["sh", "-c", f"{sys.executable} -c \"import time; print('now'); time.sleep(600)\" | cat"],
    ],
)
async def test_output_arrives_as_it_is_printed(command):
    async with Trial("command", {"command": command}) as trial:
        await trial.until(lambda: trial.events)
    assert lines(trial) == ["now"]


async def test_a_pipe_on_request():
    async with shell("test -t 1 || echo pipe; sleep 600", {"terminal": False}) as trial:
        await trial.until(lambda: trial.events)


async def test_every_way_of_ending_a_line():
    script = r"printf '\ra\rb\r\n\r\nc\r'; sleep 0.1; printf '\nd\r\r\n\ne\r'; sleep 600"
    async with shell(script) as trial:
        await trial.until(lambda: "e" in lines(trial))
    assert lines(trial) == ["a", "b", "", "c", "d", "", "e"]


@pytest.mark.parametrize("end", ["exit", "sleep 600"])
async def test_what_it_prints_while_it_is_stopped(end):
    script = f"trap 'seq 20000; printf bye; {end}' TERM; echo ready; sleep 600 & wait"
    async with shell(script, {"grace": 30 if end == "exit" else 2}) as trial:
        await trial.until(lambda: trial.events)
    assert lines(trial) == ["ready", *map(str, range(1, 20001)), "bye"]
