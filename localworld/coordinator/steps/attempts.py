"""Step deliveries: start them, stop them, and record how they ended."""

import itertools
from collections import Counter
from contextlib import suppress

from localworld.backends.interface import Commit
from localworld.coordinator import log
from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.coordinator.queue.deliveries import DeliveryQueue, backoff, cleanup_lane
from localworld.coordinator.queue.limits import Limits
from localworld.coordinator.queue.retries import stall
from localworld.coordinator.run_retry.reuse import start_time
from localworld.coordinator.steps.execution import Placement, Resources, StepExecution, Stop
from localworld.coordinator.steps.file_sync import FileSync
from localworld.coordinator.steps.placement import OwnWorker, SharedWorker
from localworld.coordinator.steps.pool import Pool
from localworld.coordinator.steps.prefetch import Prefetch
from localworld.coordinator.steps.step_requests import StepRequests
from localworld.coordinator.tasks import Tasks
from localworld.errors import LocalWorldError, Refused, Unavailable, describe
from localworld.ipc.frames import Message
from localworld.ipc.reactor import Reactor
from localworld.model.events import Event, FailureKind
from localworld.model.records import Checkpoint, Delivery, Key, Run, Step, StepStatus
from localworld.units import show_size

MAX_LOST = 25
_MOST_SUSPICIONS = 2
_MOST_KEPT_INPUTS = 8192
_KEPT_INPUT_BYTES = 1024
_RECORD_BACKOFF_SECONDS = (0.1, 2.0)


class StepAttempts:
    def __init__(
        self,
        ledger: Ledger,
        queue: DeliveryQueue,
        tasks: Tasks,
        pool: Pool,
        reactor: Reactor,
        asks: StepRequests,
        limits: Limits,
        files: FileSync,
    ) -> None:
        self._ledger = ledger
        self._queue = queue
        self._tasks = tasks
        self._pool = pool
        self._reactor = reactor
        self._limits = limits
        self._asks = asks
        self._files = files
        self._numbers = itertools.count(1)
        self.running: dict[int, StepExecution] = {}  # until the end of each is durable
        self.line = Prefetch(reactor, pool.size)
        self.taken_slots = self.taken_bytes = self.io_steps = self.instant = 0
        self._latest: dict[Key, StepExecution] = {}
        self._inputs: dict[str | None, bytes] = {}  # some, by delivery, so as not to read them back
        self._suspicions: Counter[str] = Counter()
        self._changers: set[str] = set()  # the names of I/O steps that change their process
        ledger.on_staged.append(self._on_staged)
        ledger.on_durable.append(self._on_durable)

    def must_run_alone(self, delivery: Delivery) -> bool:
        """Whether this I/O step may be what keeps killing the shared worker, or cannot share it."""
        return self._suspicions[delivery.id] >= _MOST_SUSPICIONS or delivery.name in self._changers

    def _set_apart(self, execution: StepExecution) -> None:
        self._suspicions[execution.delivery.id] = _MOST_SUSPICIONS
        name, call = execution.step.name, execution.outcome.get("changes")
        if call and name not in self._changers:
            self._changers.add(name)
            text = f"{call} would affect other cpus=0 steps, so this step now takes a slot"
            log.warn(execution.source({}), text)

    def start(self, delivery: Delivery, share: Resources, *, in_line: bool = False) -> None:
        """The caller has seen to it that there is room: in the line, or else in a worker."""
        with self._ledger.change(delivery.run_id) as draft:
            draft.patient = in_line
            step = self._start(draft, delivery, share)
            if step is None:
                return
            message = self._message(draft.run, step) | {"cpus": share.slots}
        execution = StepExecution(
            message["task"], delivery, step, share, self._reactor, self._on_ask
        )
        execution.checkpointed = message["checkpoint"] is not None
        self.running[execution.task] = self._latest[step.key] = execution
        self.line.join(execution) if in_line else self.place(execution)
        self._tasks.spawn(self._execute(execution, message))

    def place(self, execution: StepExecution) -> None:
        self.line.leave(execution)
        execution.place(self._seat(execution.share))
        execution.instant = not execution.seat.shared and self.line.is_instant(execution.delivery)
        self._count(execution, 1)
        self._ledger.urgent |= not execution.recorded

    def runs_short_steps(self) -> bool:
        """Whether some worker is likely to be free soon."""
        tenants = (member.tenant for member in self._pool.members.values())
        return any(isinstance(t, StepExecution) and self.line.is_short(t.delivery) for t in tenants)

    def progress(self, step: Step) -> object:
        execution = self._latest.get(step.key) if step.open else None
        return execution.progress if execution else None

    def _seat(self, share: Resources) -> Placement:
        if share.slots:
            return OwnWorker(self._pool, self._pool.idle.pop())
        member = self._pool.io_worker()
        assert member
        if isinstance(member.tenant, SharedWorker):
            return member.tenant
        return SharedWorker(self._pool, member, self._reactor)

    def _count(self, execution: StepExecution, sign: int) -> None:
        self.taken_slots += sign * execution.share.slots
        self.taken_bytes += sign * execution.share.memory_bytes
        self.io_steps += sign * execution.seat.shared
        self.instant += sign * execution.instant
        self._limits.step_runs(execution.delivery, sign > 0)

    def _start(self, draft: RunTransaction, delivery: Delivery, share: Resources) -> Step | None:
        key = (draft.run_id, str(delivery.subject))
        step = draft.get(Step, *key) if draft.live else None
        if step is None or not step.open:
            draft.finish(delivery)
        elif step.cancel_requested:
            draft.add("step_cancelled", step.id)
        elif draft.run.steps_stopping:
            # Cleanup must not overlap the step that it cleans up after.
            self._queue.set_aside(delivery.id, cleanup_lane(draft.run_id))
        elif step.lost + (step.status is StepStatus.RUNNING) >= MAX_LOST:
            message = f"{MAX_LOST} executions in a row were cut off by a crash or a shutdown"
            _fail_unstarted(draft, step, "crash", "WorkerCrashed", message)
        elif share.memory_bytes > self._pool.memory_bytes:
            wanted, pool = show_size(share.memory_bytes), show_size(self._pool.memory_bytes)
            message = f"it asks for {wanted} of memory, and the pool has only {pool}"
            _fail_unstarted(draft, step, "memory", "StepOutOfMemory", message)
        else:
            if draft.run.stalled_step == step.id:
                draft.add("run_resumed")
            draft.add("step_started", step.id, execution=step.execution + 1)
            self._limits.step_starts(draft, delivery)
            return draft.get(Step, *key)
        return None

    def _message(self, run: Run, step: Step) -> Message:
        resumes = step.execution > 1 or run.retry_of
        saved = self._ledger.get(Checkpoint, *step.key) if resumes else None
        return {
            "op": "execute",
            "task": next(self._numbers),
            "run_id": run.id,
            "origin": run.origin or run.id,
            "workflow": run.workflow,
            "run_started_at": start_time(self._ledger, run) or run.started_at,
            "step_id": step.id,
            "name": step.name,
            "module": step.module,
            "attempt": step.attempt,
            "input": self._input(step),
            "checkpoint": saved.payload if saved else None,
            "sync_files": step.options.get("sync_files", True),
            "resumes": bool(resumes),
        }

    def _input(self, step: Step) -> bytes | None:
        known = self._inputs.pop(step.delivery_id, None)
        return known or self._ledger.event(step.run_id, step.slot).payload

    async def _execute(self, execution: StepExecution, message: Message) -> None:
        try:
            await self._ledger.durable(patient=True)
        except Unavailable:
            pass  # the queue is about to be reloaded, with this delivery in it
        else:
            execution.recorded = True
            await execution.called
            resumes = execution.checkpointed and execution.step.options.get("cpus") == 0
            if resumes and not await self._asks.resume(execution):
                message["checkpoint"] = None
            if execution.stop is None and execution.exit is None:
                execution.failed_syncs = self._files.failures
                execution.send(message)
                message.clear()
                await execution.ended
                self.line.learn(execution)
                if "alone" in execution.outcome:
                    self._set_apart(execution)
                await self._asks.finish(execution)
                if "wrote" in execution.outcome and execution.stop is None:
                    if "concurrency" not in execution.step.options:  # which counts it until its end
                        self._free_worker(execution)
                    paths = execution.outcome["wrote"]
                    await self._sync_files(
                        execution, paths, execution.step.run_id in self.line.runs
                    )
            await self._record(execution)
        self._release(execution)
        del self.running[execution.task]
        if self._latest.get(execution.step.key) is execution:
            del self._latest[execution.step.key]

    def _on_ask(self, execution: StepExecution, ask: Message) -> None:
        async def sync_files() -> None:
            await self._sync_files(execution, ask["input"]["paths"], deferrable=False)
            answer = {"op": "answer", "id": ask["id"]}
            if execution.sync_problem:
                answer["error"] = describe(Unavailable(execution.sync_problem))
            execution.member.worker.send(answer)

        if ask["method"] == "sync_files":
            self._tasks.spawn(sync_files())
        elif ask["method"] == "checkpoint" and execution.sync_problem:
            error = describe(Unavailable(execution.sync_problem))
            execution.member.worker.send({"op": "answer", "id": ask["id"], "error": error})
        else:
            self._asks.on_ask(execution, ask)

    async def _sync_files(
        self, execution: StepExecution, paths: list[str], deferrable: bool
    ) -> None:
        await self._files.sync(paths, deferrable=deferrable)
        if self._files.failures > execution.failed_syncs:
            execution.sync_problem = self._files.problem

    def _release(self, execution: StepExecution) -> None:
        execution.seated = False
        self._free_worker(execution) if execution.placed else self.line.leave(execution)

    def _free_worker(self, execution: StepExecution) -> None:
        if execution.has_worker:
            execution.has_worker = False
            self._count(execution, -1)
            execution.seat.leave(execution)
            if execution.stop is Stop.SUSPECT:
                self._suspicions[execution.delivery.id] += 1

    async def _record(self, execution: StepExecution) -> None:
        """A result may have taken hours, so it is kept for as long as storage fails."""
        event, run_id = execution.ending(), execution.step.run_id
        for failures in itertools.count(1):
            try:
                event = await self._ledger.spill(run_id, event)
                self._stage_ending(execution, event)
                self._release(execution)  # now, so that its next step's start shares the sync
                return await self._ledger.durable(patient=True)
            except Refused:
                return self._queue.put_back(execution.delivery.id)
            except LocalWorldError as error:
                if failures == 1:
                    log.warn(execution.source({}), f"its outcome waits to be stored: {error}")
                if not isinstance(error, Unavailable):
                    self._release(execution)  # one run's damaged file must not hold a worker
            await self._tasks.sleep(backoff(failures, _RECORD_BACKOFF_SECONDS))
        return None

    def _stage_ending(self, execution: StepExecution, event: Event) -> None:
        with self._ledger.change(execution.step.run_id) as draft:
            if not draft.live:
                if stack := execution.stack:  # an ended run takes no more events
                    log.warn(execution.source({}), f"stopped, since its run has ended:\n{stack}")
                return draft.finish(execution.delivery)
            draft.patient = draft.run_id in self.line.runs
            draft.append(event)
            if event.type == "step_completed" and execution.checkpointed:
                draft.delete(Checkpoint, *execution.step.key)
            step = draft.get(Step, *execution.step.key)
            if step and not step.open:
                self._suspicions.pop(execution.delivery.id, None)
            if step and step.open and step.cancel_requested:
                draft.add("step_cancelled", step.id)
        if event.data.get("stalled") and step and not step.cancel_requested:
            with self._ledger.change(draft.run_id) as draft:
                stall(draft, self._queue, execution.delivery, execution.outcome["stall"])
        return None

    def stop_unwanted(self, run_id: str | None = None) -> None:
        for execution in list(self.running.values()):
            if run_id in (None, execution.step.run_id) and not execution.ended.done:
                with suppress(LocalWorldError):
                    run = self._ledger.run(execution.step.run_id)
                    step = self._ledger.get(Step, *execution.step.key)
                    if not (run and run.live and step and step.open) or step.cancel_requested:
                        execution.halt(Stop.UNWANTED)

    def _on_staged(self, commit: Commit) -> None:
        for event in commit.events:
            if event.type == "step_created" and len(event.payload or b"") <= _KEPT_INPUT_BYTES:
                if len(self._inputs) >= _MOST_KEPT_INPUTS:  # of cancelled steps, or other hosts'
                    self._inputs.clear()
                self._inputs[event.data.get("delivery_id")] = event.payload or b""
        if commit.run and not commit.run.steps_stopping:
            self._queue.bring_back(cleanup_lane(commit.run_id))

    def _on_durable(self, commit: Commit) -> None:
        if commit.run and (commit.run.steps_stopping or not commit.run.live):
            self.stop_unwanted(commit.run_id)


def _fail_unstarted(
    draft: RunTransaction, step: Step, kind: FailureKind, type_name: str, message: str
) -> None:
    execution = step.execution if step.status is StepStatus.RUNNING else 0
    error = {"type_name": type_name, "message": message}
    draft.add(
        "step_failed", step.id, execution=execution, error=error, kind=kind, attempts=step.attempt
    )
