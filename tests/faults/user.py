"""The user of the random mix, who gives orders and remembers the last one for each observer."""

import asyncio
import time
from collections import Counter

from everwatch import Refused
from everwatch.cli.client.errors import Unreachable

# Each has a runner of its own.
LONE = ("o1", "o2", "o3", "o4")


def entry(number):
    """Most are quiet. A few tick fast, to date their process's death, commit and emit, or do
    their work in a thread, a daemon or a plain function."""
    if kind := {5: "threader", 30: "threader", 6: "spawner", 7: "blocker"}.get(number % 50):
        return {"name": f"o{number}", "kind": kind, "params": {"every": 0.1, "cleanup": 0.3}}
    kind = "sender" if number % 25 == 0 else "ticker"
    every = 1 if kind == "sender" else 0.1 if number % 25 == 1 else 10
    alone = {"isolation": "process"} if f"o{number}" in LONE else {}
    return {"name": f"o{number}", "kind": kind, "params": {"every": every}, **alone}


async def accepted(managers, turn, call):
    """Repeat a call until a manager accepts it, as a careful script would."""
    patience = time.monotonic() + 120
    while True:
        try:
            return await call(managers[(turn := turn + 1) % 2].client)
        except (Refused, Unreachable) as error:
            if getattr(error, "status", 503) != 503 or time.monotonic() > patience:
                raise
            await asyncio.sleep(0.2)


class User:
    def __init__(self, managers, rng, count):
        self._managers, self._rng, self._count = managers, rng, count
        self._batch = max(1, count // 50)
        # Spare names, so that a stopped one can come back as a new observer.
        self._entries = {e["name"]: e for e in map(entry, range(count + 10 * self._batch))}
        self.wanted = dict.fromkeys(self._entries, "stop")
        # A restart is obeyed only by a run that began after this time.
        self.restarted = {}
        # Since the last `rest`: the calls that named each observer.
        self.calls = Counter()
        self.accepted = 0

    def names(self, *wanted):
        return [name for name, want in self.wanted.items() if want in wanted]

    def rest(self):
        self.calls.clear()
        self.restarted.clear()

    async def begin(self):
        await self._give("create", list(self._entries)[: self._count])

    async def act(self):
        """One order. Half of them go to observers that are still busy with an earlier one."""
        rng = self._rng
        verb = rng.choice(["pause", "resume", "resume", "restart", "stop", "create", "create"])
        fit = {"resume": ["pause"], "create": ["stop"], "stop": ["run", "pause"]}.get(verb, ["run"])
        names, most = self.names(*fit), rng.randint(1, self._batch)
        if verb == "create":
            most = self._count - len(self.names("run", "pause"))
        if rng.random() < 0.5:
            names = [name for name in names if name in self.calls] or names
        if names := rng.sample(names, min(most, len(names))):
            await self._give(verb, names)

    async def _give(self, verb, names):
        def call(client):
            self.calls.update(names)
            if verb == "create":
                return client.apply([self._entries[name] for name in names], allow_pending=True)
            return client.order(verb, *names)

        sent = time.monotonic()
        await accepted(self._managers, self._rng.randrange(2), call)
        self.accepted += 1
        self.wanted |= dict.fromkeys(names, verb if verb in ("stop", "pause") else "run")
        if verb == "restart":
            self.restarted |= dict.fromkeys(names, sent)
