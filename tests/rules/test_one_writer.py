import re

from tests.harness.nodes import ROOT

WRITE = re.compile(r"(UPDATE|INSERT INTO|DELETE FROM)\s+everwatch\.observers\b")


def test_only_one_file_writes_to_observers():
    files = [*(ROOT / "everwatch").rglob("*.sql"), *(ROOT / "everwatch").rglob("*.py")]
    writers = [f.name for f in files if "migrations" not in f.parts and WRITE.search(f.read_text())]
    assert writers == ["observers.sql"]
