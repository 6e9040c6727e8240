"""Writing streams: who may, in what order, and what a failure of storage does to a write."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from localworld.backends.interface import Commit
from localworld.coordinator.commit import GroupCommit, RecordCache, RunTransaction
from localworld.coordinator.commit.waiters import Topic, Waiters
from localworld.coordinator.queue.retries import backoff
from localworld.errors import Refused, Unavailable
from localworld.model.names import new_id
from localworld.model.records import (
    Chunk,
    Step,
    StepStatus,
    Stream,
    StreamSession,
    WriteKey,
    evolve,
)

T = TypeVar("T")

CLIENT_LEASE_SECONDS = 30.0  # a client this long silent loses its session to the next writer
_STORAGE_BACKOFF_SECONDS = (0.1, 1.0)
_LONGEST_WAIT_SECONDS = 3600.0


def news_of(run_id: str, name: str) -> Topic:
    """The topic of a stream's readers."""
    return ("stream", run_id, name)


def _turn_in(run_id: str) -> Topic:
    return ("writers", run_id)


@dataclass(frozen=True)
class StreamAuthor:
    """A client, or one execution of a step."""

    run_id: str
    step: Step | None = None  # as it was when the execution started
    deadline: float = float("inf")  # of waiting for another's session
    gone: Callable[[], bool] = lambda: False
    on_change: Callable[[RunTransaction], None] = lambda _: (
        None
    )  # adds to the commit of each change


class _Held(Exception):
    def __init__(self, until: float) -> None:
        self.until = until


@dataclass(eq=False)
class StreamWrites:
    """Each change returns once it is durable. A step's is tried for as long as storage fails."""

    _records: RecordCache
    _commits: GroupCommit
    _waiters: Waiters
    _host: str

    def require_open(self, writer: StreamAuthor, name: str) -> None:
        stream = self._records.get(Stream, writer.run_id, name)
        if stream and stream.closed:
            raise _closed(stream)

    async def write(
        self,
        writer: StreamAuthor,
        name: str,
        payloads: Sequence[bytes],
        *,
        session: str | None = None,
        sequences: range = range(0),
        key: str | None = None,
    ) -> Stream:
        """Append all the chunks or none. In a session, they are the writes numbered `sequences`."""
        step, tried = writer.step, None
        author = (step.id, step.attempt) if step else (None, None)
        receipt = None if key is None else f"{name}\n{key}"

        def append(txn: RunTransaction, stream: Stream) -> Stream:
            nonlocal tried
            if tried and txn.get(Chunk, *tried.key) == tried:
                return stream  # the commit that failed got this far
            if receipt and txn.get(WriteKey, txn.run_id, receipt):
                return stream
            again = session and _has(stream, session) and sequences.stop == stream.sequence
            if again and _ends_with(txn, stream, payloads):
                return stream  # sent again, because its answer was lost
            self._admit(txn, stream, writer, session)
            if session and sequences.start != stream.sequence:
                raise Refused(
                    f"the session's next write is number {stream.sequence}, not {sequences.start}"
                )
            for index, payload in enumerate(payloads, stream.count):
                txn.put(Chunk(txn.run_id, name, index, payload, *author))
            if payloads:
                tried = Chunk(txn.run_id, name, stream.count, payloads[0], *author)
            if receipt:
                txn.put(WriteKey(txn.run_id, receipt))
            count, sequence = stream.count + len(payloads), stream.sequence + len(sequences)
            if session and stream.session:
                stream = evolve(stream, session=_renewed(txn, stream.session))
            return _put(txn, evolve(stream, count=count, sequence=sequence))

        return await self._change(writer, name, append)

    async def close(self, writer: StreamAuthor, name: str, session: str | None = None) -> Stream:
        def close(txn: RunTransaction, stream: Stream) -> Stream:
            if stream.closed:
                return stream
            self._admit(txn, stream, writer, session)
            return _put(txn, evolve(stream, closed=True, session=None))

        return await self._change(writer, name, close)

    async def open_session(self, writer: StreamAuthor, name: str) -> StreamSession:
        """Its writes are numbered from 0."""
        owner = (writer.step.id, writer.step.execution) if writer.step else (None, 0)
        session = StreamSession(new_id("sess"), self._host, *owner)

        def claim(txn: RunTransaction, stream: Stream) -> None:
            if not _has(stream, session.id):
                self._require_writable(txn, stream, writer)
                self._require_free(txn, stream)
                _put(txn, evolve(stream, session=_renewed(txn, session), sequence=0))

        await self._change(writer, name, claim)
        return session

    async def release_session(self, writer: StreamAuthor, name: str, session: str) -> None:
        """Releasing a session that has ended does nothing."""

        def release(txn: RunTransaction, stream: Stream) -> None:
            if _has(stream, session):
                _put(txn, evolve(stream, session=None))

        await self._change(writer, name, release)

    def wake_writers(self, run_id: str) -> None:
        self._waiters.notify(_turn_in(run_id))

    async def _change(
        self, writer: StreamAuthor, name: str, act: Callable[[RunTransaction, Stream], T]
    ) -> T:
        waiters, failures = self._waiters, itertools.count(1)
        while True:
            try:
                with self._commits.transaction(writer.run_id) as txn:
                    key = (txn.run.id, name)
                    result = act(txn, txn.get(Stream, *key) or Stream(*key))
                    writer.on_change(txn)
                await self._commits.durable()
                return result
            except _Held as held:
                if writer.gone() or waiters.deadline(0) >= writer.deadline:
                    raise Refused(f"another writer has a session on the stream {name!r}") from None
                await waiters.wait(min(held.until, writer.deadline), _turn_in(writer.run_id))
            except Unavailable:
                if writer.step is None or writer.gone():
                    raise
                pause = backoff(next(failures), _STORAGE_BACKOFF_SECONDS)
                await waiters.wait(waiters.deadline(pause))

    def _admit(
        self, txn: RunTransaction, stream: Stream, writer: StreamAuthor, session: str | None
    ) -> None:
        self._require_writable(txn, stream, writer)
        holder, step = stream.session, writer.step
        if session is not None:
            if not (holder and holder.id == session and holder.host == self._host):
                raise Refused(
                    f"that session on the stream {stream.name!r} has ended; open another one"
                )
        elif not (holder and step and (holder.step_id, holder.execution) == _execution(step)):
            self._require_free(txn, stream)  # but a step never waits for itself

    def _require_writable(self, txn: RunTransaction, stream: Stream, writer: StreamAuthor) -> None:
        if stream.closed:
            raise _closed(stream)
        if not txn.live:
            raise Refused(f"run {txn.run_id} has ended, and so have its streams")
        if writer.step and not _is_running(txn, *_execution(writer.step)):
            raise Refused(f"execution {writer.step.execution} of step {writer.step.id} is over")

    def _require_free(self, txn: RunTransaction, stream: Stream) -> None:
        """A session lapses by itself, so no crash can come between its holder's end and its own."""
        holder = stream.session
        if holder is None or holder.host != self._host:
            return
        if holder.step_id is None:
            if 0 < (left := holder.expires_at - txn.now) <= 2 * CLIENT_LEASE_SECONDS:
                raise _Held(self._waiters.deadline(left))
        elif _is_running(txn, holder.step_id, holder.execution):
            raise _Held(self._waiters.deadline(_LONGEST_WAIT_SECONDS))

    def on_durable(self, commit: Commit) -> None:
        self.wake_writers(commit.run_id)
        for kind, key in commit.records:
            if kind is Stream:
                self._waiters.notify(news_of(*key))


def _renewed(txn: RunTransaction, session: StreamSession) -> StreamSession:
    return evolve(session, expires_at=txn.now + CLIENT_LEASE_SECONDS)


def _put(txn: RunTransaction, stream: Stream) -> Stream:
    txn.put(stream)
    return stream


def _has(stream: Stream, session: str) -> bool:
    return stream.session is not None and stream.session.id == session


def _ends_with(txn: RunTransaction, stream: Stream, payloads: Sequence[bytes]) -> bool:
    first = stream.count - len(payloads)
    chunks = (
        Chunk(stream.run_id, stream.name, index, payload)
        for index, payload in enumerate(payloads, first)
    )
    return first >= 0 and all(txn.get(Chunk, *chunk.key) == chunk for chunk in chunks)


def _execution(step: Step) -> tuple[str, int]:
    return step.id, step.execution


def _is_running(txn: RunTransaction, step_id: str, execution: int) -> bool:
    step = txn.get(Step, txn.run_id, step_id)
    return step is not None and step.status is StepStatus.RUNNING and step.execution == execution


def _closed(stream: Stream) -> Refused:
    return Refused(f"the stream {stream.name!r} of run {stream.run_id} is closed")
