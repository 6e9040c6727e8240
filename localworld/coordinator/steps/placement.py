"""Where an execution runs: in a step worker of its own, or in the I/O worker beside others."""

from localworld.coordinator.log import Source
from localworld.coordinator.steps.execution import StepExecution, Stop
from localworld.coordinator.steps.pool import Pool, PoolWorker
from localworld.ipc.frames import Message
from localworld.ipc.reactor import Reactor
from localworld.workers.protocol import STOP_GRACE_SECONDS, Exit, Role

_MOST_IO_WORKERS = 3  # with those that wait for their last steps to end


class OwnWorker:
    shared = False

    def __init__(self, pool: Pool, member: PoolWorker) -> None:
        self.member = member
        self._pool = pool

    def enter(self, execution: StepExecution) -> None:
        self.member.tenant = execution

    def halt(self, execution: StepExecution) -> None:
        self._pool.dismiss(self.member, self.member.worker.stop)

    def leave(self, execution: StepExecution) -> None:
        self.member.tenant = None
        self.member.retiring |= execution.outcome.get("recycle", False)
        self._pool.after_step(self.member)


class SharedWorker:
    """The I/O worker's tenant."""

    shared = True

    def __init__(self, pool: Pool, member: PoolWorker, reactor: Reactor) -> None:
        self.member = member
        self._pool = pool
        self._reactor = reactor
        self._executions: dict[int, StepExecution] = {}
        self._stopping = False

    def enter(self, execution: StepExecution) -> None:
        self.member.tenant = self
        self._executions[execution.task] = execution

    def halt(self, execution: StepExecution) -> None:
        self.member.worker.send({"op": "cancel", "task": execution.task})
        self._reactor.later(STOP_GRACE_SECONDS, lambda: self._insist(execution))

    def _insist(self, culprit: StepExecution) -> None:
        if culprit.ended.done or self._stopping:
            return
        self._stopping = True
        for other in self._executions.values():
            if other is not culprit and not other.ended.done and other.stop in (None, Stop.TIMEOUT):
                other.stop = Stop.BYSTANDER
        self._pool.dismiss(self.member, self.member.worker.stop)

    def leave(self, execution: StepExecution) -> None:
        del self._executions[execution.task]
        if not self._executions:
            self.member.tenant = None
        if execution.outcome.get("recycle"):
            alike = sum(worker.role is Role.IO for worker in self._pool.members)
            self.member.retiring |= alike < _MOST_IO_WORKERS or not self._executions
        self._pool.after_step(self.member)

    def on_message(self, message: Message) -> None:
        if execution := self._executions.get(message["task"]):
            execution.on_message(message)

    def on_exit(self, exit: Exit) -> None:
        running = [one for one in self._executions.values() if not one.ended.done]
        for execution in running:
            if execution.stop is None and len(running) > 1:
                execution.stop = Stop.SUSPECT
            execution.on_exit(exit)

    def source(self, message: Message) -> Source:
        execution = self._executions.get(message.get("task", 0))
        return execution.source(message) if execution else Source()

    def activity(self) -> list[Message]:
        return [each for execution in self._executions.values() for each in execution.activity()]
