"""What user code gets from its runner, and what it cannot take."""

import asyncio
import os
import signal

from tests.harness import eventually
from tests.harness.checks import reaches

KINDS = ["tests.observer_service.supervisor.guest_kinds"]


async def test_user_code_gets_neither_our_credentials_nor_the_runners_signals(fleet):
    ours = ["EVERWATCH_TOKEN", "everwatch_read_token", "Everwatch_Broker_Url"]
    env = dict.fromkeys([*ours, "EVERWATCH_SECRET_K", "THEIRS"], fleet.broker_url)
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS, env=env))
    await fleet.client.create("env", "lists_variables", {})
    await fleet.client.create("grabs", "grabs_signals", {})
    await reaches(fleet, "env", "completed")
    names = set((await fleet.client.state("env"))["names"])
    assert names & {*env, "EVERWATCH_DATABASE_URL"} == {"EVERWATCH_SECRET_K", "THEIRS"}

    os.kill((await eventually(fleet.journal.running))["grabs"].pid, signal.SIGTERM)

    await eventually(lambda: len(fleet.journal.starts("grabs")) == 2)
