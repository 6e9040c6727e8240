"""Reading streams, and writing them from outside a step."""

from typing import Annotated

from pydantic import Field

from localworld import codec
from localworld.backends.interface import LARGE_PAYLOAD_BYTES, Backend
from localworld.coordinator.commit.waiters import Waiters, end_of
from localworld.coordinator.streams import StreamAuthor, StreamWrites, news_of
from localworld.errors import CorruptRecord, RunNotFound, TooLarge
from localworld.ipc.frames import Message
from localworld.model.names import check_name
from localworld.model.records import Chunk, Run, Stream
from localworld.queries.router import Limit, Order, Patience, check_json, operation

PAGE_BYTES = 4 << 20  # a page ends with the chunk that passes this
MAX_VALUES = 10_000  # in one write, which is one commit

Index = Annotated[int, Field(gt=-(10**10), lt=10**10)]
Sequence = Annotated[int, Field(ge=0, lt=2**53)]


def _name(name: str) -> str:
    return check_name("a stream's name", name, may_be_empty=True)


def _show(stream: Stream) -> Message:
    return {
        "run_id": stream.run_id,
        "name": stream.name,
        "count": stream.count,
        "closed": stream.closed,
    }


def _storable(values: list[bytes]) -> list[bytes]:
    if len(values) > MAX_VALUES or sum(map(len, values)) > codec.MAX_BYTES:
        limits = f"{MAX_VALUES:,} values and {codec.MAX_BYTES >> 20} MiB"
        raise TooLarge(f"one write takes at most {limits}; split it")
    for value in values:
        if len(value) >= LARGE_PAYLOAD_BYTES:  # a chunk of any size is stored inside its record
            check_json("a stream's write", value)
    return values


class StreamReads:
    """They see what is durable, never wait, and need no coordinator."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def _run(self, run_id: str) -> Run:
        run = self._backend.run(check_name("a run ID", run_id))
        if run is None:
            raise RunNotFound(f"there is no run {run_id!r}")
        return run

    def _find(self, run_id: str, name: str) -> tuple[Run, Stream]:
        """A stream that nothing has written yet is empty."""
        run = self._run(run_id)  # first: if it has ended, the stream read next is whole
        return run, self._backend.get(Stream, run_id, _name(name)) or Stream(run_id, name)

    def _chunk(self, stream: Stream, index: int) -> Message:
        chunk = self._backend.get(Chunk, *Chunk(stream.run_id, stream.name, index, b"").key)
        if chunk is None:
            raise CorruptRecord(
                f"chunk {index} of the stream {stream.name!r} of run {stream.run_id} is missing"
            )
        return {
            "index": index,
            "payload": chunk.payload,
            "step_id": chunk.step_id,
            "attempt": chunk.attempt,
        }

    @operation("streams.get_chunks")
    def get_chunks(
        self,
        run_id: str,
        name: str = "",
        start: Index = 0,
        limit: Limit = 100,
        timeout: Patience = 0,
    ) -> Message:
        run, stream = self._find(run_id, name)
        first = start if start >= 0 else max(0, stream.count + start)
        items: list[Message] = []
        size = 0
        for index in range(first, min(stream.count, first + limit)):
            items.append(self._chunk(stream, index))
            size += len(items[-1]["payload"])
            if size >= PAGE_BYTES:
                break
        after = first + len(items)
        done = after >= stream.count and (stream.closed or not run.live)
        continued_as = run.continued_as if done and not stream.closed else None
        return {"items": items, "next": after, "done": done, "continued_as": continued_as}

    @operation("streams.info")
    def info(self, run_id: str, name: str = "") -> Message:
        run, stream = self._find(run_id, name)
        return _show(stream) | {"done": stream.closed or not run.live}

    @operation("streams.list")
    def list_streams(
        self,
        run_id: str,
        cursor: str | None = None,
        limit: Limit = 100,
        order: Order = "asc",
        payloads: bool = False,
    ) -> Message:
        run = self._run(run_id)
        streams, after = self._backend.scan(
            Stream, run_id, cursor, limit, descending=order == "desc"
        )
        items = [_show(stream) | {"done": stream.closed or not run.live} for stream in streams]
        return {"items": items, "cursor": after}


class StreamOperations:
    """A write's `timeout` is how long it waits for another writer's session."""

    def __init__(self, streams: StreamWrites, reads: StreamReads, waiters: Waiters) -> None:
        self._streams = streams
        self._reads = reads
        self._waiters = waiters

    def _writer(self, run_id: str, timeout: float = 0) -> StreamAuthor:
        return StreamAuthor(
            check_name("a run ID", run_id), deadline=self._waiters.deadline(timeout)
        )

    @operation("streams.get_chunks")
    async def get_chunks(
        self,
        run_id: str,
        name: str = "",
        start: Index = 0,
        limit: Limit = 100,
        timeout: Patience = 0,
    ) -> Message:
        deadline = self._waiters.deadline(timeout)
        page = self._reads.get_chunks(run_id, name, start, limit)
        while not (page["items"] or page["done"]):
            if not await self._waiters.wait(deadline, news_of(run_id, name), end_of(run_id)):
                break
            page = self._reads.get_chunks(run_id, name, page["next"], limit)
        return page

    @operation("streams.write")
    async def write(
        self,
        run_id: str,
        value: bytes,
        name: str = "",
        key: str | None = None,
        timeout: Patience = 60,
    ) -> Message:
        return await self.write_many(run_id, [value], name, key, timeout)

    @operation("streams.write_many")
    async def write_many(
        self,
        run_id: str,
        values: list[bytes],
        name: str = "",
        key: str | None = None,
        timeout: Patience = 60,
    ) -> Message:
        if key is not None:
            check_name("an idempotency key", key)
        writer = self._writer(run_id, timeout)
        return _show(await self._streams.write(writer, _name(name), _storable(values), key=key))

    @operation("streams.close")
    async def close(
        self, run_id: str, name: str = "", session: str | None = None, timeout: Patience = 60
    ) -> Message:
        return _show(await self._streams.close(self._writer(run_id, timeout), _name(name), session))

    @operation("streams.open_session")
    async def open_session(self, run_id: str, name: str = "", timeout: Patience = 60) -> Message:
        """`sequence` is what the next write must carry, here and in the answer to each write."""
        session = await self._streams.open_session(self._writer(run_id, timeout), _name(name))
        return {"session": session.id, "sequence": 0}

    @operation("streams.write_session")
    async def write_session(
        self, run_id: str, session: str, sequence: Sequence, values: list[bytes], name: str = ""
    ) -> Message:
        stream = await self._streams.write(
            self._writer(run_id),
            _name(name),
            _storable(values),
            session=check_name("a session", session),
            sequences=range(sequence, sequence + 1),
        )
        return _show(stream) | {"sequence": stream.sequence}

    @operation("streams.release_session")
    async def release_session(self, run_id: str, session: str, name: str = "") -> Message:
        await self._streams.release_session(self._writer(run_id), _name(name), session)
        return {}
