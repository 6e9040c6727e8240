"""What this coordinator has done since it started, and how it stands now."""

from bisect import bisect_left
from itertools import accumulate

from localworld.backends.interface import Backend, Commit
from localworld.config import Config
from localworld.coordinator.commit import RecordCache
from localworld.coordinator.metrics.host import DiskUsage, WorkerLoad
from localworld.coordinator.metrics.queue_depth import DepthHistory, lag_seconds
from localworld.coordinator.queue.deliveries import DeliveryQueue
from localworld.coordinator.steps.pool import Pool
from localworld.ipc.frames import Message
from localworld.model.records import Step
from localworld.queries.router import operation
from localworld.system.clock import Clock
from localworld.text import printable

MOST_NAMES = 200  # each becomes a label, and a monitoring system pays for every value
OTHER = "(other)"
_LONGEST_NAME = 200
_COMMIT_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

RUN_EVENTS = ("created", "started", "completed", "failed", "cancelled", "stalled", "continued")
STEP_EVENTS = ("started", "completed", "failed", "cancelled", "interrupted")
KILLS = {"WorkerCrashed": "died", "StepTimedOut": "timeout", "StepOutOfMemory": "memory"}
_OF_RUNS = {f"run_{what}": what for what in RUN_EVENTS}
_OF_STEPS = {f"step_{what}": what for what in STEP_EVENTS} | {"step_retrying": "retried"}


class _Counts:
    """Counts by name. A name has all its counts from the start, so that a first failure shows."""

    def __init__(self, *columns: str) -> None:
        self._columns = columns
        self._rows: dict[str, dict[str, int]] = {}

    def of(self, name: str) -> dict[str, int]:
        if name not in self._rows:
            name = printable(name[:_LONGEST_NAME])
            if name not in self._rows and len(self._rows) >= MOST_NAMES:
                name = OTHER
            self._rows.setdefault(name, dict.fromkeys(self._columns, 0))
        return self._rows[name]

    def read(self) -> Message:
        return {name: dict(row) for name, row in self._rows.items()}


class MetricCounters:
    """A commit costs a few additions. All else is measured when it is asked for."""

    def __init__(
        self,
        config: Config,
        clock: Clock,
        records: RecordCache,
        backend: Backend,
        queue: DeliveryQueue,
        pool: Pool,
    ) -> None:
        self._clock = clock
        self._records, self._backend, self._queue = records, backend, queue
        self._started_at = clock.now()
        self._runs = _Counts(*RUN_EVENTS)
        self._steps = _Counts(*_OF_STEPS.values(), *KILLS.values())
        self._commits = [0] * (len(_COMMIT_BOUNDS_SECONDS) + 1)
        self._commit_seconds = 0.0
        self._commit_failures = 0
        self._workers = WorkerLoad(pool)
        self._disk = DiskUsage(config)
        self.depth = DepthHistory(queue, clock)

    def on_durable(self, commit: Commit) -> None:
        for event in commit.events:
            if what := _OF_STEPS.get(event.type):
                step = commit.records.get((Step, (commit.run_id, str(event.subject))))
                # A result that a retry copies has execution 0, and is no work done.
                if isinstance(step, Step) and (what != "completed" or event.data["execution"]):
                    row = self._steps.of(step.name)
                    row[what] += 1
                    if "error" in event.data and event.data["error"]["type_name"] in KILLS:
                        row[KILLS[event.data["error"]["type_name"]]] += 1
            elif commit.run and (what := _OF_RUNS.get(event.type)):
                self._runs.of(commit.run.workflow)[what] += 1

    def on_sync(self, seconds: float, *, failed: bool) -> None:
        self._commits[bisect_left(_COMMIT_BOUNDS_SECONDS, seconds)] += 1
        self._commit_seconds += seconds
        self._commit_failures += failed

    @operation("world.metrics")
    def metrics(self) -> Message:
        depth = self._queue.counts()
        self.depth.add(depth)
        at_most = zip(_COMMIT_BOUNDS_SECONDS, accumulate(self._commits), strict=False)
        return {
            "started_at": self._started_at,
            "runs": self._runs.read(),
            "steps": self._steps.read(),
            "commits": {
                "count": sum(self._commits),
                "failed": self._commit_failures,
                "seconds": self._commit_seconds,
                "buckets": [list(bucket) for bucket in at_most],
            },
            "checkpoint_backlog_bytes": self._disk.journal_bytes(),
            "queue": depth,
            "queue_lag_seconds": lag_seconds(
                self._records, self._backend, self._queue, self._clock.now()
            ),
            "workers": self._workers.read(),
            "history": self.depth.read(),
            "disk": self._disk.space(),
        }
