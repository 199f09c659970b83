"""Shows that the suite can fail: takes each safeguard out of a copy, and expects a red test.

python -m tests.faults.mutations [WORD ...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, NamedTuple
from xml.etree import ElementTree

import typer

from tests.harness.nodes import ROOT

ONE_LINK = "faults/test_links.py::test_one_bad_link_restarts_nothing_and_a_stop_still_arrives"
MODEL = "rules/test_terms.py::test_the_buried_do_not_run"
CUT_ZONE = "faults/test_cluster.py::test_a_cut_off_zone_loses_its_observers[mnesia-ignore-True]"
LAGGING = "faults/test_replica.py::test_rows_and_copies_agree_after_a_lagging_replica_takes_over"

FENCE = " AND o.owner IS NOT DISTINCT FROM $1\nRETURNING o.id,"


class Mutation(NamedTuple):
    title: str
    file: str
    old: str
    new: str
    test: str


MUTATIONS = (
    Mutation(
        "proofs of life, in the owner's term",
        "common/model/terms.py",
        "self._time = max(self._time, sent + self._term)",
        "pass",
        ONE_LINK,
    ),
    Mutation(
        "the canary, in an early burial",
        "common/fleet/watcher.py",
        "seen.queue is None or await self._canary_returned(seen.queue)",
        "True",
        ONE_LINK,
    ),
    Mutation(
        "the proofs ahead of a challenge",
        "common/fleet/proofs.py",
        "proved.add(service)",
        "pass",
        ONE_LINK,
    ),
    Mutation(
        "the canary's count",
        "common/model/terms.py",
        "(ready, consumers) == (1, 0)",
        "consumers == 0",
        MODEL,
    ),
    Mutation(
        "the row's naming of the witness queue",
        "common/model/terms.py",
        " if self.queue == self._named else 0.0",
        "",
        MODEL,
    ),
    Mutation(
        "the lock having been seen",
        "common/model/terms.py",
        "seen.locked_lately or",
        "True or",
        MODEL,
    ),
    Mutation(
        "the age of a challenger's connection",
        "common/model/terms.py",
        " and connected_for >= term",
        "",
        "rules/test_terms.py",
    ),
    Mutation(
        "the age of a challenge",
        "common/model/terms.py",
        " and now < challenged_at + 2 * term",
        "",
        "rules/test_terms.py",
    ),
    Mutation(
        "the majority behind a proof",
        "common/rabbitmq/topology.py",
        '_QUORUM | _IN_ORDER | _EXPIRING | {"x-message-ttl"',
        '_CLASSIC | _IN_ORDER | _EXPIRING | {"x-message-ttl"',
        CUT_ZONE,
    ),
    Mutation(
        "new start queues for those of a lost node",
        "common/fleet/start_queues.py",
        "await self._installation.raise_generation(generation)",
        "False",
        CUT_ZONE,
    ),
    Mutation(
        "epochs that follow the clock on a promoted replica",
        "common/postgres/observers.sql",
        "greatest(o.epoch + 1, me.least_epoch)",
        "o.epoch + 1",
        LAGGING,
    ),
    Mutation(
        "the comparison of rows and copies",
        "observer_service/supervisor/ownership/repairs.py",
        "AUDITS = (1, 3, 15, 60)",
        "AUDITS = (0,)",
        LAGGING,
    ),
    Mutation(
        "the refusal to migrate beside 0.1.0",
        "common/fleet/upgrade.py",
        '== "0001"',
        '== ""',
        "faults/test_upgrade_queues.py::test_the_migration_refuses_while_any_released_process_lives",
    ),
    Mutation(
        "the epoch check on commits",
        "common/postgres/observers.sql",
        # The caller also compares the returned epoch with the copy's own.
        f" AND o.epoch = u.epoch{FENCE} o.epoch",
        f"{FENCE} u.epoch",
        "observer_service/supervisor/test_state.py::test_a_stale_copy_is_fenced",
    ),
    Mutation(
        "the epoch check on orders",
        "observer_service/supervisor/ownership/slots.py",
        " and slot.epoch <= epoch",
        "",
        "faults/test_orders.py::test_old_messages_in_any_order_change_nothing",
    ),
    Mutation(
        "the ticket check",
        "common/postgres/observers.sql",
        "f.owner IS NULL AND f.ticket = u.ticket",
        "f.owner IS NULL",
        "faults/test_orders.py::test_a_stale_start_message_takes_no_slot",
    ),
)


def _failure(copy, test):
    """The test's failed assertion, or None if it passes. Any other ending proves nothing."""
    results = copy / "results.xml"
    run = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", f"tests/{test}", f"--junitxml={results}"],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    if run.returncode == 0:
        return None
    failure = ElementTree.parse(results).find(".//failure") if run.returncode == 1 else None
    message = "" if failure is None else failure.get("message")
    if not message.startswith(("AssertionError", "assert")):
        sys.exit(f"{test} reached no verdict:\n{run.stdout}{run.stderr}")
    return message.splitlines()[0]


def _without(copy, mutation):
    path = copy / "everwatch" / mutation.file
    whole = path.read_text()
    if whole.count(mutation.old) != 1:
        sys.exit(f"{mutation.file} no longer has {mutation.old!r} exactly once")
    path.write_text(whole.replace(mutation.old, mutation.new))
    try:
        return _failure(copy, mutation.test)
    finally:
        path.write_text(whole)


def main(words: Annotated[list[str] | None, typer.Argument(help="Such as `ticket`.")] = None):
    """Exits with 1 unless each test passes with its safeguard and fails without it."""
    chosen = [m for m in MUTATIONS if not words or any(word in m.title for word in words)]
    if not chosen:
        sys.exit(f"no such safeguard; there are: {'; '.join(m.title for m in MUTATIONS)}")
    with tempfile.TemporaryDirectory(prefix="everwatch-mutations-") as folder:
        copy, missed = Path(folder), False
        for part in ("everwatch", "tests"):
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "pyproject.toml", copy)
        # The upgrade's test takes the release from git.
        (copy / ".git").symlink_to(ROOT / ".git")
        for test in dict.fromkeys(mutation.test for mutation in chosen):
            if failure := _failure(copy, test):
                sys.exit(f"{test} fails with nothing taken out: {failure}")
            typer.echo(f"green  {test}")
        for mutation in chosen:
            failure = _without(copy, mutation)
            missed |= failure is None
            typer.echo(f"{'red   ' if failure else 'MISSED'} without {mutation.title}")
            typer.echo(f"       {failure or mutation.test}"[:100])
    sys.exit(int(missed))


if __name__ == "__main__":
    typer.run(main)
