"""The manual's links lead somewhere, and its lists leave nothing out."""

import re
from pathlib import Path

from benchmarks.__main__ import NAMES

ROOT = Path(__file__).parents[1]
MANUAL = [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
PAGES = [*MANUAL, *ROOT.glob("*.md"), ROOT / "benchmarks/README.md"]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_no_link_is_dead():
    dead = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert dead == []


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in MANUAL} - linked == set()


def test_every_benchmark_is_described():
    rows = re.findall(r"(?m)^\| `(\w+)` \|", prose(ROOT / "benchmarks/README.md"))
    assert sorted(rows) == sorted(NAMES)
