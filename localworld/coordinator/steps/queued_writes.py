"""Stream writes that a checkpoint stored because they were waiting for another writer's session."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

from localworld.backends.interface import Backend
from localworld.coordinator.commit import GroupCommit, RunTransaction
from localworld.coordinator.steps.execution import StepExecution
from localworld.coordinator.streams import StreamAuthor, StreamWrites
from localworld.coordinator.tasks import Tasks
from localworld.errors import LocalWorldError, Unavailable
from localworld.model.records import Checkpoint, QueuedWrite, Step, evolve
from localworld.model.step_requests import StepRequest

_AGAIN_SECONDS = 0.5


def queued_write(step: Step, number: int, body: StepRequest) -> QueuedWrite:
    """From a step's request to write or close a stream."""
    assert body["method"] == "streams.write" or body["method"] == "streams.close"
    id = f"{step.id}:{step.execution:09d}:{number:012d}"
    closes = body["method"] == "streams.close"
    payload = body["value"] if body["method"] == "streams.write" else b"null"
    return QueuedWrite(step.run_id, id, step.id, step.attempt, body["name"], closes, payload)


@dataclass(eq=False)
class QueuedWrites:
    _commits: GroupCommit
    _backend: Backend
    _streams: StreamWrites
    _tasks: Tasks

    async def write(self, execution: StepExecution) -> bool:
        """False if a stream refuses them. The checkpoint is ahead of them, so it is dropped."""
        step = execution.step
        while execution.stop is None:
            queued: list[QueuedWrite] = []
            try:
                try:
                    stored = self._backend.scan(QueuedWrite, step.run_id)[0]
                    queued = [each for each in stored if each.step_id == step.id]
                    await self._write(execution, sorted(queued, key=lambda each: each.id))
                    return True
                except Unavailable:
                    raise
                except LocalWorldError:
                    if execution.stop is None:
                        with self._commits.transaction(step.run_id) as txn:
                            _delete(queued, txn)
                            txn.delete(Checkpoint, *step.key)
                        await self._commits.durable()
                    return False
            except LocalWorldError:
                await self._tasks.sleep(_AGAIN_SECONDS)
        return True

    async def _write(self, execution: StepExecution, queued: list[QueuedWrite]) -> None:
        for (name, attempt, closes), group in groupby(
            queued, lambda q: (q.stream, q.attempt, q.closes)
        ):
            writes = list(group)
            writer = StreamAuthor(
                execution.step.run_id,
                evolve(execution.step, attempt=attempt),
                gone=lambda: execution.stop is not None,
                on_change=partial(_delete, writes),
            )
            if closes:
                await self._streams.close(writer, name)
            else:
                await self._streams.write(writer, name, [each.payload for each in writes])


def _delete(writes: list[QueuedWrite], txn: RunTransaction) -> None:
    for each in writes:
        txn.delete(QueuedWrite, *each.key)
