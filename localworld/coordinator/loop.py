"""The coordinator's parts, and the round in which they take turns."""

import os
import threading
from contextlib import suppress
from enum import Enum, auto

from localworld.backends.interface import Backend
from localworld.config import DEFAULT_BASE_URL, Config
from localworld.coordinator import log
from localworld.coordinator.api.changes import ChangeOperations
from localworld.coordinator.api.deliveries import DeliveryOperations
from localworld.coordinator.api.hooks import HookOperations
from localworld.coordinator.api.reload import ReloadOperations
from localworld.coordinator.api.requests import Requests
from localworld.coordinator.api.retry import RetryOperations
from localworld.coordinator.api.runs import RunOperations
from localworld.coordinator.api.sessions import SessionOperations
from localworld.coordinator.api.snapshots import SnapshotOperations
from localworld.coordinator.api.streams import StreamOperations, StreamReads
from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.waiters import Waiters
from localworld.coordinator.metrics.counters import MetricCounters
from localworld.coordinator.queue.deliveries import (
    CHORES,
    UNWANTED,
    DeliveryQueue,
    backoff,
    stalled_lane,
)
from localworld.coordinator.queue.limits import Limits
from localworld.coordinator.queue.retries import DeliveryRetries
from localworld.coordinator.retention.pruning import Retention
from localworld.coordinator.steps.attempts import StepAttempts
from localworld.coordinator.steps.dispatch import Dispatch
from localworld.coordinator.steps.file_sync import FileSync
from localworld.coordinator.steps.pool import Pool, PoolWorker
from localworld.coordinator.steps.step_requests import StepRequests
from localworld.coordinator.streams import StreamWrites
from localworld.coordinator.tasks import Tasks
from localworld.coordinator.workflows.activations import Activations
from localworld.coordinator.workflows.children import ChildDeliveries
from localworld.coordinator.workflows.commands import CommandRecorder
from localworld.coordinator.workflows.deadlocks import Deadlocks
from localworld.coordinator.workflows.hook_types import check_in_worker
from localworld.coordinator.workflows.internal_deliveries import InternalDeliveries
from localworld.coordinator.workflows.schedules import Schedules
from localworld.coordinator.workflows.worker_link import WorkflowLink
from localworld.coordinator.workflows.workers import WorkflowWorkers
from localworld.errors import LocalWorldError
from localworld.ipc.frames import Message
from localworld.ipc.reactor import Reactor
from localworld.model.names import new_id
from localworld.model.records import Delivery, Step
from localworld.queries.router import Router, operation
from localworld.queries.run_parts import RunPartQueries
from localworld.queries.runs import RunQueries
from localworld.system.machine import available_cpus
from localworld.text import printable
from localworld.workers.protocol import Launcher

_RUN_AHEAD_SECONDS = 0.002  # a commit waits this long for the workflow's next commands
_LINGER_SECONDS = 0.05  # and this long for company, if no worker or caller is waiting for it
_REST_SECONDS = 0.5
_CLOCK_JUMP_SECONDS = 5.0  # timers are looked at this often, in case the wall clock has jumped
_STORAGE_BACKOFF_SECONDS = (0.1, 2.0)


class Mode(Enum):
    STARTING = auto()
    DELIVERING = auto()
    DRAINING = auto()  # no step starts, but workflows still see their results
    STOPPED = auto()


class Coordinator:
    """Everything here runs on one thread, inside `turn`."""

    def __init__(
        self, config: Config, backend: Backend, reactor: Reactor, launcher: Launcher
    ) -> None:
        self.mode = Mode.STARTING
        self.url = config.base_url
        self.reactor = reactor
        self.start_problem: str | None = None
        self._clock = reactor.clock
        self._families: set[str] | None = None
        self._storage_problem: str | None = None
        self._storage_failures = 0
        self._spare_cpus = available_cpus() - 1  # one is for the worker that is waited for
        self._paused_until = 0.0
        self._rest_at: float | None = self._clock.monotonic() + _REST_SECONDS

        self.tasks = tasks = Tasks(reactor)
        self._assemble(backend, WorkflowLink(reactor, isolated=launcher.isolated))
        queue, ledger, link, limits = self.queue, self.ledger, self.link, self._limits
        self.pool = Pool(reactor, launcher, config, self._attach, self._on_worker_problem)
        self.workflow_workers = workers = WorkflowWorkers(ledger, reactor, self.pool, link)
        failures = DeliveryRetries(ledger, queue)
        recorder = CommandRecorder(ledger, config.base_url or DEFAULT_BASE_URL)
        self.activations = Activations(ledger, queue, tasks, workers, failures, recorder, limits)
        self._waiters = Waiters(reactor)
        streams, stream_reads = StreamWrites(ledger, self._waiters, self.host), StreamReads(backend)
        stream_operations = StreamOperations(streams, stream_reads, self._waiters)
        asks = StepRequests(tasks, streams, ledger)
        files = FileSync(reactor, [os.fspath(config.dir), os.curdir])
        self.pool.on_closed.append(files.close)
        self.steps = StepAttempts(ledger, queue, tasks, self.pool, reactor, asks, limits, files)
        self._dispatch = Dispatch(queue, self.pool, self.steps, limits, failures)
        children = ChildDeliveries(ledger, Deadlocks(ledger, limits))
        self._chores = InternalDeliveries(ledger, queue, tasks, failures, children, self._on_nudged)
        self._reloading = ReloadOperations(self.pool, queue)
        self.schedules = Schedules(ledger, link, tasks, self._clock)
        self._metrics = MetricCounters(config, self._clock, ledger, queue, self.pool)
        ledger.on_durable.append(self._metrics.on_durable)
        ledger.on_durable += [self._waiters.on_durable, log.on_durable]
        queries = RunQueries(backend, self._progress)
        runs = RunOperations(ledger, queries, self._waiters, link, self._on_requested)
        self._retention = Retention(config.retain, ledger, queue, tasks, self._clock, self.flush)
        router = Router(
            self._retention,
            queries,
            runs,
            RunPartQueries(backend, queries, self._clock),
            ChangeOperations(ledger, queries, self._check_payload),
            HookOperations(
                ledger, queries, self._waiters, self._check_payload, self.activations.inherited
            ),
            DeliveryOperations(ledger),
            SnapshotOperations(backend),
            SessionOperations(ledger, self._clock),
            self._metrics,
            self._reloading,
            self.schedules,
            RetryOperations(ledger, queries, self._on_requested),
            stream_reads,
            stream_operations,  # after the reads, since its get_chunks can wait
            self,
        )
        self.requests = Requests(router, tasks)

    def _assemble(self, backend: Backend, link: WorkflowLink) -> None:
        """The parts that differ for one host among many."""
        self.host = new_id("host")
        self.link = link
        self.queue = DeliveryQueue(self._clock)
        self.ledger = Ledger(backend, self.queue, self.reactor)
        self._limits = Limits(self.ledger, self.queue, link, self._clock)

    def _stored_deliveries(self) -> list[Delivery]:
        return self.ledger.backend.deliveries()

    def start(self, *, only_requested: bool = False) -> None:
        if threading.current_thread() is not threading.main_thread():  # which outlives a World
            self.pool.log.serve_this_thread()
        if only_requested:
            self._families = set()
            self.schedules.enabled = False
            self.queue.wanted = self._was_requested
        self.pool.replenish()
        self.queue.reload(self._stored_deliveries(), ())
        self._retention.start(sweeps=not only_requested)

    def turn(self, timeout: float | None = None) -> None:
        """Wait until there is something to do, at most `timeout` seconds, and do it."""
        for wait in self._waits():
            if wait is not None and (timeout is None or wait < timeout):
                timeout = wait
        self.reactor.eager = self._expects_news()
        self.reactor.turn(timeout and max(0.0, timeout))
        self._advance()
        if (flush_in := self._seconds_to_flush()) is not None and flush_in <= 0:
            self.flush()
            self._advance()
        if self._rest_at is not None and self._clock.monotonic() >= self._rest_at:
            self._rest()

    def _expects_news(self) -> bool:
        """Within a moment, and with a CPU to spare for the wait."""
        steps = self.steps
        return (
            (self.link.busy or steps.instant > 0)
            and steps.taken_slots - steps.instant < self._spare_cpus
            and self.pool.isolated
        )

    def _advance(self) -> None:
        self.tasks.run()
        if self._paused_until:
            if self._clock.monotonic() < self._paused_until:
                return
            self._paused_until = 0.0
            if self.ledger.refusal and not self._reload():
                return
        if self.mode is Mode.DELIVERING:
            self.queue.promote_due()
            if CHORES in self.queue.filled:
                self._chores.run()
            self.schedules.run()
        while self.mode in (Mode.DELIVERING, Mode.DRAINING):
            self.queue.promote_due()
            if self.mode is Mode.DELIVERING:
                self._dispatch.run()
            self.activations.pump(self.steps.line.runs, only_live=self.mode is Mode.DRAINING)
            if not self.tasks.ready:
                return
            self.tasks.run()

    def _waits(self) -> list[float | None]:
        now = self._clock.monotonic()
        waits = [self._seconds_to_flush(), None if self._rest_at is None else self._rest_at - now]
        if self.tasks.ready:
            waits.append(0.0)
        elif self._paused_until:
            waits.append(self._paused_until - now)
        elif self.mode is Mode.DELIVERING:
            if (tick := self.schedules.next_due()) is not None:
                waits.append(min(tick - self._clock.now(), _CLOCK_JUMP_SECONDS))
            if CHORES in self.queue.filled:
                waits.append(0.0)
            elif (due := self.queue.next_due()) is not None:
                waits.append(min(due - self._clock.now(), _CLOCK_JUMP_SECONDS))
        return waits

    def _seconds_to_flush(self) -> float | None:
        ledger = self.ledger
        if ledger.staged_at is None:
            return None
        if not ledger.awaited or (ledger.patient and not ledger.urgent and self.steps.line.stocked):
            patience = _LINGER_SECONDS
        elif self.activations.active and not ledger.urgent:
            patience = _RUN_AHEAD_SECONDS
        else:
            return 0.0
        return ledger.staged_at + patience - self._clock.monotonic()

    def flush(self) -> None:
        if self.ledger.staged_at is None:
            return
        started = self._clock.monotonic()
        self._rest_at = started + _REST_SECONDS
        error = self.ledger.flush()
        self._metrics.on_flush(self._clock.monotonic() - started, failed=error is not None)
        if not error and self._families is None:  # only one that serves has a use for it
            self._metrics.depth.sample_if_due()
        if error:
            self.activations.reset()
            self._chores.reset()
            self.tasks.run()
            self._storage_failed(error)
            self._reload()
        elif self._storage_problem:
            log.logger.warning("storage works again")
            self._storage_problem, self._storage_failures = None, 0

    def _reload(self) -> bool:
        """Learn from storage what a failed commit left."""
        try:
            deliveries = self._stored_deliveries()
        except LocalWorldError as error:
            self._storage_failed(error)
            return False
        self.queue.reload(deliveries, {one.delivery.id for one in self.steps.running.values()})
        self.ledger.refusal = None
        self._limits.reset()
        self.steps.stop_unwanted()
        self._waiters.notify_all()
        return True

    def _storage_failed(self, error: LocalWorldError) -> None:
        if self._storage_problem is None:
            log.warn(log.Source(), f"storage fails, and work waits for it: {error}")
        self._storage_problem = str(error)
        self._storage_failures += 1
        pause = backoff(self._storage_failures, _STORAGE_BACKOFF_SECONDS)
        self._paused_until = self._clock.monotonic() + pause

    def _rest(self) -> None:
        if self._families is None and not self._storage_problem:
            self._metrics.depth.sample()
        again = True
        with suppress(LocalWorldError):  # the next commit reports what lasts
            again = self.ledger.backend.rest()
        self._rest_at = self._clock.monotonic() + _REST_SECONDS if again else None

    def _on_worker_problem(self, problem: str) -> None:
        if self.mode is Mode.STARTING:
            self.start_problem = self.start_problem or problem
        elif problem not in self.pool.problems.values():
            log.warn(log.Source(), f"a worker cannot start, and is tried again: {problem}")
        self.workflow_workers.give_up(problem)

    def _attach(self, member: PoolWorker, ready: Message) -> None:
        self.workflow_workers.attach(member, ready)

    async def _check_payload(self, hook_id: str, payload: bytes) -> None:
        await check_in_worker(self.ledger, self.activations, hook_id, payload)

    def _on_requested(self, root: str) -> None:
        if self._families is not None:
            self._families.add(root)
            self.queue.bring_back(UNWANTED)

    def _was_requested(self, delivery: Delivery) -> bool:
        with suppress(LocalWorldError):
            run = self.ledger.run(delivery.run_id) if self._families else None
            return run is not None and run.root in (self._families or ())
        return False

    def _on_nudged(self, run_id: str) -> None:
        self.queue.bring_back(stalled_lane(run_id))

    def _progress(self, step: Step) -> object:
        return self.steps.progress(step)

    @operation("world.status")
    def status(self) -> Message:
        return self._own_status() | {"queue": self.queue.counts()}

    def _own_status(self) -> Message:
        problem = self._storage_problem or next(iter(self.pool.problems.values()), None)
        return {
            "pid": os.getpid(),
            "url": self.url,
            "healthy": problem is None,
            "problem": problem,
            "warning": self._retention.warning(),
            "changed_files": [printable(file) for file in self.pool.launcher.changed_files()],
            "draining": self.mode is not Mode.DELIVERING,
            "workers": self.pool.status(),
        }
