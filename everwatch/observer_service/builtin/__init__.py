"""The kinds that every service can offer. Each imports its library only once it runs."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from everwatch.observer_service.api.kinds import observer, registry
from everwatch.observer_service.builtin import http, web, webhook, websocket
from everwatch.observer_service.builtin.access import Folders, Programs


def register(allow_folders: Sequence[Path], allow_programs: Sequence[str]) -> None:
    """Register the built-in kinds that these settings allow. `file` and `command` need Linux."""
    observer()(websocket.websocket)
    observer()(http.http)
    observer(subscribes=["everwatch.observer.failed"])(webhook.webhook)
    for name, prepare in (("websocket", websocket.load), ("http", web.load), ("webhook", web.load)):
        registry[name] = replace(registry[name], prepare=prepare)
    if sys.platform != "linux":
        return
    folders = Folders(allow_folders)
    if allow_folders:
        from everwatch.observer_service.builtin import file

        observer()(file.within(folders))
    if allow_programs:
        from everwatch.observer_service.builtin import command

        observer()(command.among(Programs(allow_programs), folders))
