"""The code and the commands in the pages for authors."""

import asyncio
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from everwatch.common.api import Manifest
from everwatch.common.model.spec import Entry
from everwatch.observer_service import builtin
from everwatch.observer_service.api.kinds import registry
from examples.tutorial.exchange import serving
from tests.harness import eventually
from tests.harness.nodes import EVERWATCH, environment

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "examples" / "tutorial"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(f"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def commands(url):
    text = "".join(blocks("tutorial", "sh")).replace("ws://127.0.0.1:8765", url)
    return [shlex.split(line) for line in text.splitlines()]


def passes(test, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, test.name]
    result = subprocess.run(command, cwd=test.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.fixture
async def exchange():
    async with serving() as url:
        yield url


def test_the_tutorial_shows_its_files():
    files = "".join(path.read_text() for path in TUTORIAL.iterdir() if path.is_file())
    shown = blocks("tutorial", "(?:python|yaml)")
    assert len(shown) == 4
    assert [block for block in shown if block not in files] == []


def test_the_tutorials_tests_pass():
    passes(TUTORIAL / "test_market.py")


def test_the_references_code_runs(tmp_path):
    finite = """
async def test_finite():
    for kind in (hello, borrower):
        async with Trial(kind) as trial:
            assert await trial.finished() == "completed"
"""
    pages = ("observers", "processes", "events", "testing")
    code = [block for name in pages for block in blocks(name, "python")]
    (tmp_path / "test_page.py").write_text("\n".join([*code, finite]))
    passes(tmp_path / "test_page.py", "--asyncio-mode=auto")


def test_the_manifests_are_valid_and_every_parameter_is_described():
    builtin.register([ROOT], ["*"])
    for block in blocks("kinds", "yaml") + blocks("observers", "yaml"):
        for entry in map(Entry.model_validate, Manifest(**yaml.safe_load(block)).observers):
            [params] = registry[entry.kind].parameters.arguments(json.dumps(entry.params).encode())
            assert [name for name in dict(params) if f"`{name}`" not in page("kinds")] == []


async def test_the_tutorial_in_the_foreground(exchange):
    [arguments] = [words[1:] for words in commands(exchange) if words[1] == "run"]
    process = await asyncio.create_subprocess_exec(
        *EVERWATCH, *arguments, cwd=TUTORIAL, env=environment(), stdout=subprocess.PIPE
    )
    try:
        events = [json.loads(await process.stdout.readline()) for _ in range(22)]
    finally:
        process.send_signal(signal.SIGINT)
    assert await process.wait() == 0
    assert [event["data"]["seq"] for event in events] == list(range(1, 23))


async def test_the_tutorial_on_a_fleet(fleet, exchange):
    manifest = (TUTORIAL / "observers.yaml").read_text().replace("ws://127.0.0.1:8765", exchange)
    (fleet.folder / "observers.yaml").write_text(manifest)
    market = shutil.copy(TUTORIAL / "market.py", fleet.folder)
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=[market]))
    seen, subscribed = [], asyncio.Event()

    async def tail():
        async for event in fleet.client.tail("trade", subscribed=subscribed.set):
            seen.append(event.data["seq"])

    async def logged():
        return "new high: 112" in [
            line.message for line in (await fleet.client.logs("highs")).items
        ]

    watcher = asyncio.create_task(tail())
    await subscribed.wait()
    for program, verb, *rest in commands(exchange):
        if program == "everwatch" and verb not in ("run", "dev", "tail"):
            result = await fleet.cli(verb, *rest)
            assert result.returncode == 0, result.stderr
            if verb in ("apply", "resume"):
                enough = len(seen) + 12
                await eventually(lambda enough=enough: len(seen) > enough)
                await eventually(logged)
    watcher.cancel()
    assert seen == list(range(1, len(seen) + 1))
