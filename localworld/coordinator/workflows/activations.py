"""Workflow deliveries: events go down to the workflow worker, and its commands are recorded."""

import itertools
from collections.abc import Container
from typing import Any

from localworld.backends.interface import Commit
from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.coordinator.queue.deliveries import (
    CLOSING,
    WORKFLOWS,
    DeliveryQueue,
    backoff,
    gathering_lane,
    inheriting_lane,
)
from localworld.coordinator.queue.limits import Limits
from localworld.coordinator.queue.retries import DeliveryRetries, stall
from localworld.coordinator.run_retry.reuse import Reuse, append_copies, start_time
from localworld.coordinator.tasks import Promise, Task, Tasks
from localworld.coordinator.workflows import quarantine
from localworld.coordinator.workflows.commands import CommandRecorder, note_consumed
from localworld.coordinator.workflows.deadlocks import Deadlocks
from localworld.coordinator.workflows.live_runs import LiveRun
from localworld.coordinator.workflows.worker_link import WorkerLost
from localworld.coordinator.workflows.workers import WorkflowWorkers, WorkflowWorkerState
from localworld.errors import LocalWorldError
from localworld.ipc.frames import Message
from localworld.model.events import Event
from localworld.model.records import Delivery, Run, RunStatus
from localworld.workers.protocol import Exit

AT_ONCE = 32
_MAX_ATTEMPTS = 3
_LOOK_SECONDS = 0.01
_GATHER_SECONDS = 0.1


class Activations:
    def __init__(
        self,
        ledger: Ledger,
        queue: DeliveryQueue,
        tasks: Tasks,
        workers: WorkflowWorkers,
        failures: DeliveryRetries,
        recorder: CommandRecorder,
        limits: Limits,
    ) -> None:
        self._ledger = ledger
        self._queue = queue
        self._tasks = tasks
        self._workers = workers
        self._link = workers.usual.link
        self._failures = failures
        self._recorder = recorder
        self._limits = limits
        self._deadlocks = Deadlocks(ledger, limits)
        self._arrivals = itertools.count(0, -1)
        self._gathering: dict[str, Promise[None]] = {}  # by run, the end of its wait
        self._cancelling: set[str] = set()  # their steps go on starting until the workflow hears
        self._in_quarantine: dict[WorkflowWorkerState, str] = {}  # the run that each was given last
        self.active: dict[str, Task] = {}
        ledger.on_staged.append(self._on_staged)

    def pump(self, busy: Container[str], *, only_live: bool = False) -> None:
        """Start what is due. `only_live` replays nothing: it lets runs see their last results.

        A `busy` run has steps in line for the workers, so its results can be gathered into one
        activation, and no worker is the idler for it.
        """
        if self._cancelling:
            self._cancelling = {run_id for run_id in self._cancelling if run_id in busy}
        gathered = self._end_gathering(busy) if self._gathering else ()
        queue = self._queue
        while WORKFLOWS in queue.filled and self._link.member and len(self.active) < AT_ONCE:
            delivery = queue.take(WORKFLOWS)
            assert delivery
            run_id = delivery.run_id
            worker = self._workers.of_run(run_id, delivery.name)
            if only_live and not worker.live.get(run_id):
                queue.set_aside(delivery.id, CLOSING)
            elif worker is not self._workers.usual:
                # Newest first: a healthy run must not wait for all those that spin before it.
                queue.set_aside(delivery.id, worker.role, next(self._arrivals))
            elif run_id in busy and run_id not in gathered and run_id not in self._cancelling:
                queue.set_aside(delivery.id, gathering_lane(run_id))
                self._gathering[run_id] = self._tasks.sleep(_GATHER_SECONDS)
            else:
                self._begin(delivery, worker)
        if self._workers.extra and not only_live:
            self._pump_quarantine()

    def _pump_quarantine(self) -> None:
        """One run at a time in each worker, so that stopping it costs no other run anything."""
        for worker in self._workers.extra:
            if not self._workers.quarantine.in_force:
                while delivery := self._queue.take(worker.role):
                    self._queue.put_back(delivery.id)
            free = worker.ready and self._in_quarantine.get(worker) not in self.active
            if free and (delivery := self._queue.take(worker.role)):
                self._in_quarantine[worker] = delivery.run_id
                self._begin(delivery, worker)
        self._workers.retire_unneeded()

    def _begin(self, delivery: Delivery, worker: WorkflowWorkerState) -> None:
        if delivery.run_id in self.active:  # a crash can leave two, one of them finished
            self._queue.put_back(delivery.id, backoff(1))
        else:
            self.active[delivery.run_id] = self._tasks.spawn(self._deliver(delivery, worker))

    def _end_gathering(self, busy: Container[str]) -> Container[str]:
        ended = {run for run, wait in self._gathering.items() if wait.done or run not in busy}
        ended.update(self._cancelling.intersection(self._gathering))
        for run_id in ended:
            del self._gathering[run_id]
            self._queue.bring_back(gathering_lane(run_id))
        return ended

    def _on_staged(self, commit: Commit) -> None:
        if commit.run and commit.run.cancel_requested:
            self._cancelling.add(commit.run_id)

    def reset(self) -> None:
        """The worker has seen events that may never have been stored."""
        for task in list(self.active.values()):
            task.cancel()
        self.active.clear()
        self._workers.evict_all()

    async def _deliver(self, delivery: Delivery, worker: WorkflowWorkerState) -> None:
        try:
            try:
                await self._activate(delivery, worker)
            except WorkerLost as lost:
                worker.live.evict(delivery.run_id)
                if lost.exit:
                    self._charge(delivery, lost.exit, lost.patience)
            self._queue.put_back(delivery.id)
        except LocalWorldError as error:
            worker.live.evict(delivery.run_id)
            self._failures.retry(delivery, error)
        finally:
            del self.active[delivery.run_id]

    async def _activate(self, delivery: Delivery, worker: WorkflowWorkerState) -> None:
        """One exchange with the worker. The delivery stays if there is more to say."""
        run_id = delivery.run_id
        if delivery.slot == 1:
            self._limits.lock(delivery)
        with self._ledger.change(run_id) as draft:
            if not draft.live:
                return draft.finish(delivery)
            self._workers.quarantine.recall(draft.run)
            if self._workers.of_run(run_id, draft.run.workflow) is not worker:
                return None
            if draft.run.workflow not in self._link.workflows:
                reason = f"the app has no workflow {draft.run.workflow!r} in its Runners"
                return stall(draft, self._queue, delivery, reason)
            if draft.run.started_at is None:
                if self._limits.holds_back(delivery):
                    return None
                self._start(draft)
        question = worker.live.next_activation(draft.run)
        answer = await worker.activate(question)
        live = worker.live.get(run_id)
        if answer is None or live is None:
            return None
        if "stall" in answer:
            worker.live.evict(run_id)
            with self._ledger.change(run_id) as draft:
                return stall(draft, self._queue, delivery, answer["stall"])
        if question["partial"]:
            return None
        if draft.run.retry_of and live.inheritance is None:
            live.inheritance = await Reuse.read(self._ledger, draft.run, self._pause)
        if await self._record(run_id, worker, live, answer):
            for child_id in answer.get("awaited", ()):
                await self._deadlocks.fail_if_stuck(run_id, child_id)
            if not answer["more"]:
                await self._conclude(delivery, live)
        return None

    async def load(self, run: Run, slot: int) -> WorkflowWorkerState | None:
        """The worker that has replayed the run up to this slot, or None if it stalls sooner."""
        while True:
            await self._link.attached()
            worker = self._workers.of_run(run.id, run.workflow)
            if worker.ready and worker.live.has_sent(run.id, slot):
                return worker
            if run.id in self.active or not worker.ready:
                await self._tasks.sleep(_LOOK_SECONDS)
                continue
            stalled: Promise[bool] = Promise()
            self.active[run.id] = self._tasks.spawn(self._replay(run.id, slot, worker, stalled))
            if await stalled:
                return None

    async def _replay(
        self, run_id: str, slot: int, worker: WorkflowWorkerState, stalled: Promise[bool]
    ) -> None:
        """A task of its own, so that it ends in good order even if its caller has gone."""
        try:
            run = self._ledger.run(run_id)
            answer = run and await worker.activate(worker.live.next_activation(run, slot))
            if run is None or (answer and "stall" in answer):
                worker.live.evict(run_id)
                stalled.resolve(True)
        except WorkerLost as lost:
            worker.live.evict(run_id)
            stalled.resolve(lost.exit is not None)
        except LocalWorldError as error:
            worker.live.evict(run_id)
            stalled.reject(error)
        finally:
            stalled.resolve(False)
            del self.active[run_id]

    def _start(self, draft: RunTransaction) -> None:
        app = self._link.app
        data: dict[str, Any] = {"python": app["python"], "rules": app["rules"]}
        if (timeout := self._link.workflows[draft.run.workflow]["timeout"]) is not None:
            data |= {"deadline": draft.now + timeout, "timeout": timeout}
        if (time := start_time(self._ledger, draft.run)) is not None:
            data["time"] = time
        draft.add("run_started", **data)

    async def _pause(self) -> None:
        await self._tasks.sleep(0)

    async def _record(
        self, run_id: str, worker: WorkflowWorkerState, live: LiveRun, answer: Message
    ) -> bool:
        """Whether the commands were recorded and the run is still live."""
        commands = [Event(**command | {"command": True}) for command in answer["commands"]]
        if live.inheritance:
            live.inheritance.catch_up(self._ledger.draft(run_id).run.event_count)
            commands = live.inheritance.with_last_payloads(live.inheritance.adopt(commands))
        commands = await self._recorder.prepare(run_id, commands)
        with self._ledger.change(run_id) as draft:
            if worker.live.get(run_id) is not live or answer["first"] != draft.run.commands:
                return False
            if draft.run.status is RunStatus.STALLED and draft.run.stalled_step is None:
                draft.add("run_resumed")
            for hook_id, count in answer.get("consumed", {}).items():
                note_consumed(draft, hook_id, count)
        if live.inheritance:
            self._record_inheriting(run_id, commands, live.inheritance)
        else:
            self._recorder.record(run_id, commands)
        return worker.live.get(run_id) is live  # a run's end evicts it

    def _record_inheriting(self, run_id: str, commands: list[Event], heir: Reuse) -> None:
        """New work is held back until the copies are made, or it could win a race that it lost."""
        commits: list[Commit] = []
        self._ledger.on_staged.append(commits.append)
        try:
            self._recorder.record(run_id, commands)
        finally:
            self._ledger.on_staged.remove(commits.append)
        heir.catch_up(self._ledger.draft(run_id).run.event_count)
        for commit in commits:
            for record in commit.records.values():
                if isinstance(record, Delivery) and heir.must_wait(record):
                    self._queue.set_aside(record.id, inheriting_lane(run_id))

    async def _conclude(self, delivery: Delivery, live: LiveRun) -> None:
        """If the workflow has seen every event, give it inherited ones or finish the delivery."""
        run_id = delivery.run_id
        with self._ledger.change(run_id) as draft:
            if live.has_news(draft.run):
                return
            if not (live.inheritance and live.inheritance.owes):
                while held := self._queue.take(inheriting_lane(run_id)):
                    self._queue.put_back(held.id)
                return draft.finish(delivery)
        copies = await live.inheritance.next_copies()
        with self._ledger.change(run_id) as draft:
            if draft.live:
                append_copies(draft, copies)

    async def inherited(self, run_id: str) -> None:
        """Wait while a retry has outcomes to copy, so that a new payload follows the old ones."""
        while (run := self._ledger.run(run_id)) and run.retry_of and self._link.member:
            live = self._workers.of_run(run_id, run.workflow).live.get(run_id)
            if run.status is not RunStatus.RUNNING or not self._queue.workflow_delivery(run_id):
                return
            if live and live.inheritance and not live.inheritance.owes_payloads:
                return
            await self._tasks.sleep(_LOOK_SECONDS)

    def _charge(self, delivery: Delivery, exit: Exit, patience: float | None) -> None:
        """The worker died in this run, or was stopped after `patience` seconds of it."""
        attempts = delivery.attempts + 1
        with self._ledger.change(delivery.run_id) as draft:
            if draft.live and (patience or attempts > 1):  # one death may have come from outside
                self._workers.quarantine.catch(draft.run_id, draft.run.workflow)
            if patience:
                if patience >= quarantine.PATIENCE_SECONDS:
                    reason = quarantine.spin_reason()
                    stall(draft, self._queue, delivery, f"{reason}\n{exit.stack}".rstrip())
            elif attempts < _MAX_ATTEMPTS:
                due = draft.now + backoff(attempts)
                draft.reschedule(delivery.id, attempts=attempts, not_before=due)
            else:
                reason = quarantine.crash_reason(attempts, exit.cause)
                stall(draft, self._queue, delivery, f"{reason}\n{exit.stack}".rstrip())
