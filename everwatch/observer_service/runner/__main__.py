"""A runner: the process in which user code runs, one asyncio task a copy.

The supervisor starts it with three sockets: the pipe, a side channel for the watchdog, and the
far end of a lifeline. With a control socket instead, it is a fork server, whose forks get theirs.
"""

import asyncio
import contextvars
import gc
import json
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from pydantic import ValidationError

from everwatch.common.model.calls import Reply
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.masking import storable
from everwatch.observer_service.api.calls.items import Items
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.kinds import Kind
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.ipc.kernel import ENDS, disown
from everwatch.observer_service.ipc.pipe import Pipe
from everwatch.observer_service.runner import forking, judging, log_capture, watchdog
from everwatch.observer_service.runner.loading import load_kinds
from everwatch.observer_service.runtime import adoption, answering, overdue, signals
from everwatch.observer_service.runtime.copy import Copy
from everwatch.observer_service.runtime.spawning import family


class Runner:
    def __init__(
        self, config: dict[str, Any], recent: log_capture.Recent, kinds: dict[str, Kind]
    ) -> None:
        self._recent, self._kinds = recent, kinds
        self.closed = asyncio.Event()
        self.pipe = Pipe(wire.Down, self._received, self.closed.set)
        folder = config["secrets_dir"]
        self.supervisor = SupervisorClient(
            self._send, Path(folder) if folder else None, config["stop_grace"]
        )
        self._copies: dict[int, Copy] = {}

    def _send(self, message: wire.Up) -> None:
        if type(message) is wire.Ended:
            del self._copies[message.id]
            self.supervisor.items.pop(message.id, None)
        self.pipe.send(message)

    def _received(self, message: wire.Down) -> None:
        match message:
            case wire.Begin():
                self._begin(message)
            case wire.Check():
                kind = self._kinds[message.kind]
                faults = [judging.faults(kind, params) for params in message.params]
                folder = self.supervisor.secrets_dir
                faults += [judging.at_start(kind, begin, folder) for begin in message.begins]
                self.pipe.send(wire.Checked(message.question, msgspec.json.encode(faults)))
            case wire.Noted():
                if (noted := self._copies.get(message.id)) and noted.pair:
                    noted.pair.hear(message.lines)
            case wire.Answer():
                self.supervisor.answered(message)
            case wire.Invoke(sender, request):
                reply = partial(self._reply, sender)
                answering.answer(self._copies.get(request.id), request, reply)
            case wire.Deal():
                if items := self.supervisor.items.get(message.id):
                    items.replace(message.items or ())
                if dealt := self._copies.get(message.id):
                    dealt.pair_with(message.partner)
            case wire.Cancel():
                for id in message.ids:
                    if id in self._copies:
                        self._copies[id].cancel()
            case wire.Ping():
                self.pipe.send(wire.Pulse(self.supervisor.take_beats(), self._recent.take()))
                self._find_stuck(message.outage)

    def _begin(self, begin: wire.Begin) -> None:
        try:
            copy = Copy(self.supervisor, self._kinds[begin.kind], begin)
        except ValidationError as error:
            option = ".".join(map(str, error.errors()[0]["loc"]))
            reason = storable(f"its release of Everwatch does not take the option {option}", 300)
            self.pipe.send(wire.Ended(begin.id, begin.epoch, "failed", reason, "spec"))
            return
        self._copies[begin.id] = copy
        if begin.items is not None:
            self.supervisor.items[begin.id] = Items(begin.items)
        contextvars.Context().run(copy.begin, begin)

    def _reply(self, sender: str, reply: Reply) -> None:
        self.pipe.send(wire.Replied(sender, reply))

    def _find_stuck(self, outage: bool) -> None:
        now, ending = self.supervisor.loop.time(), self.supervisor.ending
        for id, since in ending.items():
            copy = self._copies[id]
            if outage and copy.waiting:
                ending[id] = now
            elif now - since > self.supervisor.grace:
                self.pipe.send(overdue.describe(copy))


async def _serve(
    config: dict[str, Any], recent: log_capture.Recent, kinds: dict[str, Kind], error: str | None
) -> None:
    loop, runner = asyncio.get_running_loop(), Runner(config, recent, kinds)
    runner.pipe.send(wire.Hello([kind.info.model_dump_json() for kind in kinds.values()], error))
    await loop.connect_accepted_socket(lambda: runner.pipe, socket.socket(fileno=config["pipe"]))
    adoption.equip(loop)
    await runner.closed.wait()
    await runner.supervisor.close()


def _import(config: dict[str, Any]) -> tuple[log_capture.Recent, dict[str, Kind], str | None]:
    signals.reserve()
    family.found(config["family"])
    adoption.install()
    recent = log_capture.install(config["log_level"], config["name"])
    try:
        folders = [Path(folder) for folder in config["allow_folders"]]
        return recent, load_kinds(config["imports"], folders, config["allow_programs"]), None
    except EverwatchError as failure:
        return recent, {}, storable(str(failure), 1000)


def _attach(config: dict[str, Any], descriptors: list[int]) -> None:
    descriptors[:] = [config[end] for end in ENDS]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    side = socket.socket(fileno=config["side"])
    watchdog.obey_deadlines(side)
    watchdog.answer_samples(side)


def main() -> None:
    config = json.loads(sys.argv.pop())
    descriptors = [config["lifeline"]]
    # A forked child must not keep our ends open, or our death would go unnoticed.
    os.register_at_fork(after_in_child=lambda: disown(*descriptors))
    if "control" in config:
        for end in ("control", "lifeline"):
            os.set_inheritable(config[end], False)
        before = forking.open_files()
        recent, kinds, error = _import(config)
        if error:
            # The runner that is started in place of a fork will report it.
            os._exit(1)
        problem = forking.obstacle(before)
        config |= forking.serve(socket.socket(fileno=config["control"]), problem)
        # Neither a timer nor a thread comes through a fork.
        _attach(config, descriptors)
        signals.reserve()
    else:
        _attach(config, descriptors)
        recent, kinds, error = _import(config)
    # Starting thousands of tasks at once would set off hundreds of collections.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    loop = signals.Loop()
    asyncio.set_event_loop(loop)
    serving = loop.create_task(_serve(config, recent, kinds, error))
    serving.add_done_callback(lambda _: loop.stop())
    while not serving.done():
        # These two leave the loop, but they have already ended the task that raised them.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    serving.result()


if __name__ == "__main__":
    main()
