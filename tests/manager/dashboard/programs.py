"""Programs that tests take from Debian."""

import os
import shutil

import pytest


def debian_program(name, package):
    """Its path. Without it a test is skipped, except in CI, where that would hide faults."""
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"this test needs `{name}` on PATH (apt-get install {package})")
