"""Prometheus metrics. They come from the tables, so every manager reports the same values."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from asyncpg import Record
from fastapi import Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from everwatch.common.api import Overview, Service
from everwatch.common.model.lifecycle import ACTIVE, Status
from everwatch.common.rabbitmq.refusals import Reason
from everwatch.manager.core.manager import Manager
from everwatch.manager.store import measures
from everwatch.manager.store.fleet import LIVE

STATUSES = [status for status in get_args(Status) if status != "deleted"]
# One that is outside its hours is neither stalled nor failing, whatever it was before.
TRYING = set(ACTIVE) - {"inactive"}
# Counted from zero, since `increase` misses the first step of a series that appears with it.
EVENTS = (
    "created", "started", "moved", "running", "throttled", "unthrottled", "error", "stalled",
    "crashed", "released", "lost", "stop", "pause", "resume", "restart", "update", "paused",
    "deleted", "failed", "completed", "waiting", "inactive", "failing", "recovered", "connecting",
    "connected",
)  # fmt: skip


def gauge(name: str, about: str, labels: str, samples: Iterable[Sequence[Any]]) -> Metric:
    """Each sample is its label values and then its number."""
    family = GaugeMetricFamily(f"everwatch_{name}", about, labels=labels.split())
    for *values, number in samples:
        family.add_metric(values, number)
    return family


def counter(
    name: str, about: str, label: str, known: Iterable[str], rows: Iterable[Record]
) -> Metric:
    """Each row is a label value and its count. The known values are there from the start."""
    family = CounterMetricFamily(f"everwatch_{name}", about, labels=[label])
    for value, count in (dict.fromkeys(known, 0) | dict(map(tuple, rows))).items():
        family.add_metric([value], count)
    return family


@dataclass
class Scrape:
    """The fleet at one moment. The last five are the results of `measures.QUERIES`."""

    overview: Overview
    services: Sequence[Service]
    observers: Sequence[Record]
    totals: Sequence[Record]
    queues: Sequence[Record]
    rollouts: Sequence[Record]
    refusals: Sequence[Record]

    def collect(self) -> Iterator[Metric]:
        for part in (self._observers, self._pools, self._services, self._events, self._rollouts):
            yield from part()

    def _observers(self) -> Iterator[Metric]:
        pools = sorted(
            {*(p.name for p in self.overview.pools), *(r["pool"] for r in self.observers)}
        )
        counts = Counter({(row["pool"], row["status"]): row["count"] for row in self.observers})
        samples = [(pool, status, counts[pool, status]) for pool in pools for status in STATUSES]
        yield gauge("observers", "Observers, except deleted ones.", "pool status", samples)
        active = [row for row in self.observers if row["status"] in TRYING]
        for name, column, about in (
            ("longest_wait_seconds", "waited", "The longest present wait for a service."),
            ("observers_stalled", "stalled", "Observers with no healthy run since a stall."),
            ("observers_crash_looping", "looping", "Observers that fail again and again."),
        ):
            sums = dict.fromkeys(pools, 0.0)
            for row in active:
                sums[row["pool"]] += row[column] or 0
            yield gauge(name, about, "pool", sums.items())
        for field, about in (
            ("failing", "Observers that have not worked since a failure, or their own report."),
            ("in_doubt", "Observers whose service may be dead."),
        ):
            values = [(pool.name, getattr(pool, field)) for pool in self.overview.pools]
            yield gauge(f"observers_{field}", about, "pool", values)

    def _pools(self) -> Iterator[Metric]:
        for field, about in (
            ("services", "Live services."),
            ("capacity", "Slots for observers."),
            ("running", "Slots in use."),
            ("waiting", "Observers that wait for a slot."),
            ("survives_loss", "1 if it could lose any one service now."),
        ):
            samples = [(pool.name, getattr(pool, field)) for pool in self.overview.pools]
            yield gauge(f"pool_{field}", about, "pool", samples)

    def _services(self) -> Iterator[Metric]:
        statuses = Counter((service.pool, service.status) for service in self.services)
        samples = [(*labels, count) for labels, count in statuses.items()]
        yield gauge("services", "Services, with those that ended lately.", "pool status", samples)
        live = [service for service in self.services if service.status in LIVE]
        for name, field, factor, about in (
            ("capacity", "capacity", 1, "Slots for observers."),
            ("running", "running", 1, "Slots in use."),
            ("cpu_cores", "cpu", 0.01, "Cores in use, runners included."),
            ("memory_bytes", "memory", 1, "Resident memory, runners included."),
        ):
            values = [(each.pool, each.name, getattr(each, field) * factor) for each in live]
            yield gauge(f"service_{name}", about, "pool name", values)
        witnesses = [
            (service.pool, service.name, witness, witness in service.witnesses)
            for service in live
            for witness in ("postgres", "broker")
        ]
        yield gauge("service_witness", "1 if the witness holds.", "pool name witness", witnesses)
        now = {trouble.state for trouble in self.overview.troubles}
        states = [(state, state in now) for state in ("away", "alarm")]
        yield gauge("broker_trouble", "1 while this manager finds RabbitMQ so.", "state", states)

    def _events(self) -> Iterator[Metric]:
        yield counter("history_events", "Transitions.", "event", EVENTS, self.totals)
        about = "What a queue, the broker or an inbox would not take."
        yield counter("refusals", about, "reason", get_args(Reason), self.refusals)
        queues = self.queues[0]
        yield gauge("outbox_events", "Committed events not yet sent.", "", [[self.overview.outbox]])
        age = [[queues["unsent_for"]]]
        yield gauge("outbox_age_seconds", "The age of the oldest unsent event.", "", age)
        inboxes = [(state, queues[state]) for state in ("pending", "parked")]
        yield gauge("inbox_events", "Events in all inboxes.", "state", inboxes)
        about = "The fullest inbox, as a share of the limit."
        yield gauge("inbox_fill_ratio", about, "", [[queues["fill"]]])
        about = "Committed events that were too large for the broker, and are kept."
        yield gauge("oversized_events", about, "", [[queues["oversized"]]])

    def _rollouts(self) -> Iterator[Metric]:
        counts = self.rollouts[0]
        samples = [(status, counts[status]) for status in ("running", "compensating")]
        yield gauge("rollouts", "Rollouts in progress.", "status", samples)
        failing = [[counts["failing"]]]
        yield gauge("compensations_failing", "Rollouts that cannot undo a step.", "", failing)


async def serve(request: Request) -> Response:
    manager: Manager = request.app.state.manager
    async with manager.reads.connection() as connection:
        found = {name: await query.fetch(connection) for name, query in measures.QUERIES.items()}
    overview, services = await manager.overview()
    scrape = Scrape(overview, services, **found)
    return Response(generate_latest(scrape), media_type="text/plain; version=0.0.4")
