"""`/metrics`: what `world.metrics` gives, in Prometheus's text format."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import Response

from localworld.client.transports.interface import PATIENCE_SECONDS
from localworld.errors import LocalWorldError
from localworld.http.exchange import HEADERS
from localworld.http.procedures import Procedures
from localworld.ipc.frames import Message

if TYPE_CHECKING:
    from prometheus_client import Metric

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_USAGE_PATIENCE_SECONDS = 2.0
_STEP_EVENTS = ("started", "completed", "failed", "cancelled", "interrupted")
_CRASHES = ("died", "timeout", "memory")
_ROLES = ("workflow", "step", "io")
_STATES = ("starting", "idle", "busy", "stopping")


class Metrics(Procedures):
    """It takes the same token as the RPC."""

    async def answer(self, request: Request) -> Response:
        self._authorize(request)
        found = await self._transport.call("world.metrics", {}, PATIENCE_SECONDS)
        with suppress(LocalWorldError):  # the other figures matter most when storage fails
            usage = await self._transport.call("blobs.usage", {}, _USAGE_PATIENCE_SECONDS)
            found = found | {"blobs": usage}
        return Response(await asyncio.to_thread(exposition, found), 200, HEADERS, _MEDIA_TYPE)


def exposition(found: Message) -> bytes:
    from prometheus_client import generate_latest

    collector: Any = SimpleNamespace(collect=lambda: (*_counters(found), *_gauges(found)))
    return generate_latest(collector)


def _family(
    kind: str, name: str, help: str, labels: str, values: Mapping[Any, float | None]
) -> "Metric":
    """A value of None does not apply to this World, and is left out."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    make = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
    family = make(f"localworld_{name}", help, labels=labels.split())
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family


def _counters(found: Message) -> Iterator["Metric"]:
    from prometheus_client.core import HistogramMetricFamily

    runs, steps, commits = found["runs"].items(), found["steps"].items(), found["commits"]
    by_run = {(name, event): count for name, row in runs for event, count in row.items()}
    yield _family("counter", "runs", "What has happened to runs.", "workflow event", by_run)
    by_step = {(name, event): row[event] for name, row in steps for event in _STEP_EVENTS}
    help = "What has happened to steps. Each attempt is a start; failed means for good."
    yield _family("counter", "steps", help, "step event", by_step)
    help = "Failed attempts that are tried again."
    yield _family("counter", "step_retries", help, "step", {(k,): v["retried"] for k, v in steps})
    crashes = {(name, cause): row[cause] for name, row in steps for cause in _CRASHES}
    help = "Attempts whose worker died, or was stopped at a limit."
    yield _family("counter", "step_crashes", help, "step cause", crashes)
    yield _family("counter", "commit_failures", "Commits that failed.", "", {(): commits["failed"]})
    buckets = [(str(bound), count) for bound, count in commits["buckets"]]
    yield HistogramMetricFamily(
        "localworld_commit_seconds",
        "Time to make a round of changes durable.",
        buckets=[*buckets, ("+Inf", commits["count"])],
        sum_value=commits["seconds"],
    )


def _gauges(found: Message) -> Iterator["Metric"]:
    depth = found["queue"].items()
    yield _family("gauge", "queue_depth", "Deliveries.", "state", {(k,): n for k, n in depth})

    # By role, since a label for each pid would grow with every worker that is replaced.
    states = [(worker["role"], worker["state"]) for worker in found["workers"]]
    counts = [((role, state), states.count((role, state))) for role in _ROLES for state in _STATES]
    yield _family("gauge", "workers", "Workers.", "role state", dict(counts))
    sizes: dict[str, list[float]] = {}
    for worker in found["workers"]:
        if worker["memory_bytes"] is not None:
            sizes.setdefault(worker["role"], []).append(worker["memory_bytes"])
    for name, which, combine in (
        ("worker_memory_bytes", "all workers", sum),
        ("worker_memory_max_bytes", "the largest worker", max),
    ):
        help = f"Resident memory of {which}, with child processes."
        yield _family("gauge", name, help, "role", {(k,): combine(v) for k, v in sizes.items()})

    disk, blobs = found["disk"] or {}, found.get("blobs", {})
    for name, help, value in (
        ("queue_lag_seconds", "How long the next in line has waited.", found["queue_lag_seconds"]),
        ("checkpoint_backlog_bytes", "The journal's size.", found["checkpoint_backlog_bytes"]),
        ("disk_free_bytes", "Free space where the World is.", disk.get("free_bytes")),
        ("disk_size_bytes", "The size of that file system.", disk.get("total_bytes")),
        ("blobs", "How many blobs are stored.", blobs.get("count")),
        ("blob_bytes", "Their total size.", blobs.get("bytes")),
        ("start_time_seconds", "When the coordinator started.", found["started_at"]),
    ):
        yield _family("gauge", name, help, "", {(): value})
