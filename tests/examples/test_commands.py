"""Each example's one command, with the output that its page shows."""

import re
import subprocess
import sys

import pytest

from tests.harness.nodes import ROOT, environment


def lines(text):
    # Orders end in no fixed order.
    return sorted(line.strip() for line in text.splitlines() if line.strip())


@pytest.mark.parametrize("name", ["order_saga", "telegram_form"])
def test_the_command_prints_what_the_page_says(name, tmp_path):
    prints_what_the_page_says(name, tmp_path)


def prints_what_the_page_says(name, tmp_path):
    page = (ROOT / "examples" / name / "README.md").read_text()
    assert f"\npython -m examples.{name}\n" in page
    variables = environment() | {"XDG_STATE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", f"examples.{name}"]

    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
    shown = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    assert lines(result.stdout.partition("\n")[2]) == lines(shown)
