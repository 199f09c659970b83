"""What each part of a session needs to act as this service."""

from typing import NamedTuple

from everwatch.common.fleet.duties import Duties
from everwatch.common.settings import ServiceSettings


class ThisService(NamedTuple):
    settings: ServiceSettings
    me: int
    duties: Duties
