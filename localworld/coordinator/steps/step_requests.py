"""What running steps ask for over their pipes.

An urgent ask holds up every step of the I/O worker, perhaps the very one whose session it waits
for. So once it has to wait for another writer it is answered early, and carried out in its turn.
A checkpoint cannot be answered early, and stores such writes with itself instead.
"""

import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from localworld.coordinator.commit.group_commit import Ledger
from localworld.coordinator.commit.run_transaction import RunTransaction
from localworld.coordinator.queue.deliveries import backoff
from localworld.coordinator.steps.execution import StepExecution
from localworld.coordinator.steps.queued_writes import queued_write, write_queued
from localworld.coordinator.streams import StreamAuthor, StreamWrites
from localworld.coordinator.tasks import Promise, Tasks
from localworld.errors import LocalWorldError, Refused, Unavailable, describe
from localworld.ipc.frames import Message
from localworld.model.records import Checkpoint, QueuedWrite, Step, StepStatus, Stream

MAX_EARLY_BYTES = 64 << 20  # of one step's asks that are answered but not carried out
_ASK_BYTES = 1024  # about what one costs to keep, apart from its value
_STORAGE_BACKOFF_SECONDS = (0.1, 1.0)


@dataclass
class _Batch:
    """Writes to one stream that came while the ones before them were being stored."""

    session: str | None
    asks: list["_Request"]
    full: bool = False
    stored: Promise[None] = field(default_factory=Promise)


@dataclass(eq=False)
class _Request:
    id: int
    method: str
    input: Message
    urgent: bool
    answered: bool = False
    staged: bool = False  # its change to the stream is on its way to storage
    queued: QueuedWrite | None = None  # as a checkpoint has stored it
    done: Promise[None] = field(default_factory=Promise)

    @property
    def stream(self) -> str | None:
        return self.input.get("name")

    @property
    def size_bytes(self) -> int:
        return _ASK_BYTES + len(self.input.get("value", b""))


@dataclass
class _Caller:
    execution: StepExecution
    last_batch: dict[str, _Batch] = field(default_factory=dict)
    undone: dict[int, _Request] = field(default_factory=dict)  # oldest first
    behind: dict[str | None, _Request] = field(default_factory=dict)  # each stream's last early one
    waited_for: set[str] = field(default_factory=set)  # streams with a wait under way
    early_bytes: int = 0
    unsaved: dict[int, _Request] = field(
        default_factory=dict
    )  # early writes that no checkpoint has
    failure: LocalWorldError | None = None  # the first that came too late for its answer
    sessions: dict[str, str] = field(default_factory=dict)  # by the stand-in that was answered


class StepRequests:
    def __init__(self, tasks: Tasks, streams: StreamWrites, ledger: Ledger) -> None:
        self._tasks = tasks
        self._streams = streams
        self._ledger = ledger
        self._callers: dict[StepExecution, _Caller] = {}
        # Each takes the caller, the ask, and its input as keywords.
        self._methods: dict[str, Callable[..., Awaitable[Any]]] = {
            "checkpoint": self._checkpoint,
            "settle": self._settle,
            "streams.check": self._check,
            "streams.write": self._write,
            "streams.close": self._close,
            "streams.open_session": self._open_session,
            "streams.release_session": self._release_session,
        }

    def on_ask(self, execution: StepExecution, message: Message) -> None:
        if (caller := self._callers.get(execution)) is None:
            caller = self._callers[execution] = _Caller(execution)
        ask = _Request(message["id"], message["method"], message["input"], "urgent" in message)
        after = []
        if ask.method == "settle":
            after = list(caller.undone.values())
        elif ask.method == "checkpoint":  # it must never be ahead of the chunks before it
            after = [] if ask.urgent else list(caller.behind.values())
        elif ask.stream in caller.behind:
            after = [caller.behind[ask.stream]]
        if after and ask.urgent:
            if "value" in ask.input and caller.early_bytes >= MAX_EARLY_BYTES:
                problem = (
                    f"this cpus=0 step has {MAX_EARLY_BYTES >> 20} MiB waiting for another writer "
                    "to end its session on a stream. With cpus=1 it would wait for its turn"
                )
                return self._answer(caller, ask, error=describe(Refused(problem)))
            self._answer_early(caller, ask)
        caller.undone[ask.id] = ask
        if ask.urgent and ask.stream is not None and ask.stream in caller.waited_for:
            self._before_waiting(caller, ask.stream)  # it may queue behind a thread's write
        self._tasks.spawn(self._serve(caller, ask, [before.done for before in after]))
        return None

    async def resume(self, execution: StepExecution) -> bool:
        """Before it is sent: make the writes that its checkpoint stands for. False if refused."""
        return await write_queued(self._ledger, self._streams, self._tasks, execution)

    async def finish(self, execution: StepExecution) -> None:
        """Once the execution has ended: do what it asked for, short of waiting for anyone."""
        caller = self._callers.pop(execution, None)
        if caller and caller.undone:
            self._streams.wake_writers(execution.step.run_id)
            for ask in list(caller.undone.values()):
                await ask.done

    async def _serve(self, caller: _Caller, ask: _Request, after: list[Promise[None]]) -> None:
        for done in after:
            await done
        if session := caller.sessions.get(ask.input.get("session", "")):
            ask.input["session"] = session
        output = error = None
        try:
            output = await self._methods[ask.method](caller, ask, **ask.input)
        except LocalWorldError as caught:
            error = caught
        if not ask.answered:
            self._answer(caller, ask, **{"error": describe(error)} if error else {"output": output})
        else:
            caller.early_bytes -= ask.size_bytes
            caller.failure = caller.failure or error
            if output:
                caller.sessions[f"early-{ask.id}"] = output["session"]
            if caller.behind.get(ask.stream) is ask:
                del caller.behind[ask.stream]
        del caller.undone[ask.id]
        caller.unsaved.pop(ask.id, None)
        if not caller.undone:
            caller.waited_for.clear()
        ask.done.resolve(None)

    def _answer(self, caller: _Caller, ask: _Request, **answer: object) -> None:
        ask.answered = True
        if caller.execution.exit is None:
            caller.execution.member.worker.send({"op": "answer", "id": ask.id, **answer})

    def _answer_early(self, caller: _Caller, ask: _Request) -> None:
        caller.behind[ask.stream] = ask
        caller.early_bytes += ask.size_bytes
        if ask.method in ("streams.write", "streams.close"):
            caller.unsaved[ask.id] = ask
        # Only the opening of a session has an output that is used.
        self._answer(caller, ask, output={"session": f"early-{ask.id}", "sequence": 0})

    def _writer(self, caller: _Caller, name: str, *asks: _Request) -> StreamAuthor:
        def on_change(draft: RunTransaction) -> None:
            for ask in asks:
                ask.staged = True
                if ask.queued:
                    draft.delete(QueuedWrite, *ask.queued.key)

        step, gone = caller.execution.step, partial(self._before_waiting, caller, name)
        return StreamAuthor(step.run_id, step, gone=gone, on_change=on_change)

    def _before_waiting(self, caller: _Caller, name: str) -> bool:
        """Whether to give up. Asked before each wait, be it for another writer or for storage."""
        caller.waited_for.add(name)
        waiting = [ask for ask in caller.undone.values() if ask.stream == name]
        for ask in waiting:
            ask.staged = False
        if urgent := [ask for ask in waiting if ask.urgent and not ask.answered]:
            with suppress(LocalWorldError):
                stream = self._ledger.get(Stream, caller.execution.step.run_id, name)
                if stream and stream.session:
                    own = stream.session.step_id == caller.execution.step.id
                    for ask in urgent:
                        if not own or ask.method == "streams.open_session":
                            self._answer_early(caller, ask)
        return caller.execution.ended.done

    async def _settle(self, caller: _Caller, _: _Request) -> None:
        if caller.failure:
            raise caller.failure

    async def _checkpoint(self, caller: _Caller, ask: _Request, value: bytes) -> None:
        await self._settle(caller, ask)
        execution, step = caller.execution, caller.execution.step
        for failures in itertools.count(1):
            try:
                with self._ledger.change(step.run_id) as draft:
                    now = draft.get(Step, *step.key) if draft.live else None
                    if not now or (now.status, now.execution) != (
                        StepStatus.RUNNING,
                        step.execution,
                    ):
                        raise Refused(f"execution {step.execution} of step {step.id} is over")
                    draft.put(Checkpoint(step.run_id, step.id, value))
                    writes = list(caller.unsaved.values())
                    for write in writes:
                        if not write.staged:
                            write.queued = queued_write(step, write.id, write.input)
                            draft.put(write.queued)
                execution.checkpointed = True
                await self._ledger.durable()
                for write in writes:
                    caller.unsaved.pop(write.id, None)
                return
            except Unavailable:
                if execution.ended.done:
                    raise
            await self._tasks.sleep(backoff(failures, _STORAGE_BACKOFF_SECONDS))

    async def _check(self, caller: _Caller, _: _Request, name: str) -> None:
        self._streams.require_open(self._writer(caller, name), name)

    async def _write(
        self,
        caller: _Caller,
        ask: _Request,
        name: str,
        value: bytes,
        session: str | None = None,
        sequence: int = 0,
    ) -> None:
        before = caller.last_batch.get(name)
        if before and not before.full and before.session == session:
            before.asks.append(ask)
            return await before.stored
        batch = caller.last_batch[name] = _Batch(session, [ask])
        try:
            if before:
                await before.stored  # its failure is this one's too, so the stream has no gap
            batch.full = True
            values = [each.input["value"] for each in batch.asks]
            sequences = range(sequence, sequence + len(values) if session else sequence)
            writer = self._writer(caller, name, *batch.asks)
            await self._streams.write(writer, name, values, session=session, sequences=sequences)
        except LocalWorldError as error:
            batch.stored.reject(error)
            raise
        finally:
            batch.full, batch.asks = True, []
        return batch.stored.resolve(None)

    async def _close(self, caller: _Caller, ask: _Request, name: str, session: str) -> None:
        await self._settle(caller, ask)  # a stream that lacks chunks must not look complete
        await self._streams.close(self._writer(caller, name, ask), name, session)

    async def _open_session(self, caller: _Caller, _: _Request, name: str) -> Message:
        session = await self._streams.open_session(self._writer(caller, name), name)
        return {"session": session.id, "sequence": 0}

    async def _release_session(self, caller: _Caller, _: _Request, name: str, session: str) -> None:
        await self._streams.release_session(self._writer(caller, name), name, session)
