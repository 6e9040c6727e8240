"""Limits that hold across runs: the concurrency of steps and workflows, and the rate of steps."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from localworld.backends.interface import Backend, Commit, RunFilter
from localworld.coordinator import log
from localworld.coordinator.commit import RecordCache, RunLocks, RunTransaction
from localworld.coordinator.queue.deliveries import DeliveryQueue
from localworld.errors import LocalWorldError
from localworld.model.records import Delivery, DeliveryKind, Note, RunStatus, Step, evolve
from localworld.system.clock import Clock

_RATE_BUCKETS = 64  # starts within this fraction of the window are stored as one, at the latest
_RUNS_PER_PAGE = 1000


@dataclass(eq=False)
class Limits:
    """A delivery that must wait is set aside in a lane for its name, and let out in turn."""

    _records: RecordCache
    _locks: RunLocks
    _backend: Backend
    _queue: DeliveryQueue
    of_workflow: Callable[[str], int | None]  # its concurrency
    _clock: Clock

    def __post_init__(self) -> None:
        self._steps: dict[str | None, set[str]] = {}  # by name, the deliveries that are running
        self.reset()
        self._let_out: dict[Hashable, str] = {}  # by lane, the delivery that is on its way

    def reset(self) -> None:
        """Count again from storage."""
        self._runs: dict[str | None, set[str]] = {}  # by workflow, those started and live

    def full(self, workflow: str) -> set[str]:
        """The runs that fill the workflow's concurrency; none if another could start."""
        limit = self.of_workflow(workflow)
        return holders if limit and len(holders := self._holders(workflow)) >= limit else set()

    def lock(self, delivery: Delivery) -> bool:
        """Whether a limit applies. If so, no other host counts against it until the commit."""
        options: Mapping[str, object] = delivery.options or {}
        if delivery.kind is DeliveryKind.WORKFLOW:
            options = {"concurrency": self.of_workflow(str(delivery.name))}
        if limited := bool(options.get("concurrency") or options.get("rate")):
            self._locks.lock(delivery.run_id, f"\n{delivery.kind}:{delivery.name}")
        return limited

    def holds_back(self, delivery: Delivery) -> bool:
        """Whether the step or run may not start yet. If so, its delivery is set aside."""
        lane = ("limit", delivery.kind, delivery.name)
        if self._let_out.get(lane) == delivery.id:
            self._let_out[lane] = ""
        if not self._seconds_to_wait(delivery) or self._is_cancelled(delivery):
            return False
        self._queue.set_aside(delivery.id, lane)
        self._let_out.setdefault(lane, "")
        if delivery.kind is DeliveryKind.WORKFLOW:
            self._warn_of_dormant_holders(delivery)
        return True

    def _warn_of_dormant_holders(self, delivery: Delivery) -> None:
        """`call` advances only its own runs, so it would wait for the others for ever."""
        holders, wanted = self._runs[delivery.name], self._queue.wanted
        if wanted and not any(wanted(evolve(delivery, run_id=holder)) for holder in holders):
            log.warn(
                log.Source(delivery.run_id),
                f"it waits for unfinished runs of {delivery.name}, such as {min(holders)}, which "
                "fill its concurrency and do not advance here. Resume one by its ID, or cancel it "
                "with force",
            )

    def reopen(self) -> None:
        if not self._let_out:
            return
        queue = self._queue
        for lane, on_its_way in list(self._let_out.items()):
            if (first := queue.first(lane)) is None:
                del self._let_out[lane]
            elif not queue.is_on_its_way(on_its_way):
                try:
                    wait = self._seconds_to_wait(first)
                except LocalWorldError:
                    wait = 0.0  # its delivery meets the same error, and reports it
                if wait < math.inf:
                    self._let_out[lane] = first.id
                    queue.take(lane)
                    queue.put_back(first.id, wait)

    def step_starts(self, txn: RunTransaction, delivery: Delivery) -> None:
        if rate := (delivery.options or {}).get("rate"):
            starts = self._recent_starts(delivery, rate[1])
            bucket = rate[1] / _RATE_BUCKETS
            count = 1
            if starts and starts[-1][0] // bucket == txn.now // bucket:
                count += int(starts.pop()[1])
            txn.put(Note(f"rate:{delivery.name}", {"starts": [*starts, [txn.now, count]]}))

    def step_runs(self, delivery: Delivery, running: bool) -> None:
        if "concurrency" in (delivery.options or {}):
            holders = self._steps.setdefault(delivery.name, set())
            holders.add(delivery.id) if running else holders.discard(delivery.id)

    def _is_cancelled(self, delivery: Delivery) -> bool:
        """Whether a crash left the step cancelled but not ended. Ending it needs no place."""
        step = delivery.subject and self._records.get(Step, delivery.run_id, delivery.subject)
        return bool(step and step.cancel_requested)

    def _seconds_to_wait(self, delivery: Delivery) -> float:
        """Infinite if the delivery must wait for another step or run to end."""
        if delivery.kind is DeliveryKind.WORKFLOW:
            return math.inf if self.full(str(delivery.name)) else 0.0
        options = delivery.options or {}
        if "concurrency" in options and self._running_steps(delivery) >= options["concurrency"]:
            return math.inf
        if "rate" in options:
            allowed, window = options["rate"]
            for at, count in reversed(self._recent_starts(delivery, window)):
                allowed -= count
                if allowed <= 0:
                    return at + window - self._clock.now()
        return 0.0

    def _recent_starts(self, delivery: Delivery, window: float) -> list[list[float]]:
        note, now = self._records.get(Note, f"rate:{delivery.name}"), self._clock.now()
        # A start far in the future means that the clock was set back, and must not bar the way.
        return [one for one in (note.value["starts"] if note else ()) if abs(now - one[0]) < window]

    def _running_steps(self, delivery: Delivery) -> int:
        return len(self._steps.get(delivery.name, ()))

    def _holders(self, workflow: str) -> set[str]:
        if workflow not in self._runs:
            self._runs[workflow] = self._started_runs(workflow)
        return self._runs[workflow]

    def _started_runs(self, workflow: str) -> set[str]:
        where = RunFilter(workflow, (RunStatus.RUNNING, RunStatus.STALLED))
        names: set[str] = set()
        after = None
        while True:
            runs, after = self._backend.runs(where, after, _RUNS_PER_PAGE, descending=False)
            names.update(run.id for run in runs if run.started_at is not None)
            if after is None:
                break
        for run in self._records.staged_runs():
            if run.workflow == workflow:
                names.add(run.id) if run.live and run.started_at else names.discard(run.id)
        return names

    def on_staged(self, commit: Commit) -> None:
        if (run := commit.run) and (names := self._runs.get(run.workflow)) is not None:
            names.add(run.id) if run.live and run.started_at else names.discard(run.id)
