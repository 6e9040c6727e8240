"""The web UI's sessions. Only those that were signed out of are stored."""

import secrets
from dataclasses import dataclass

from localworld.backends.interface import Backend
from localworld.coordinator.commit import GroupCommit, RecordCache, RunLocks
from localworld.ipc.frames import Message
from localworld.model.names import check_name
from localworld.model.records import Note
from localworld.queries.router import operation
from localworld.system.clock import Clock

# "ended" has each one's time of expiry. Every ID starts with "prefix", so that losing the note, as
# `clear` does, ends all sessions and revives none.
_NOTE = "sessions"
_WORLD = ""  # in a run's place, for a change of notes alone
_MARGIN_SECONDS = 7 * 86400  # for a host whose clock is behind


@dataclass(eq=False)
class SessionOperations:
    _records: RecordCache
    _commits: GroupCommit
    _locks: RunLocks
    _backend: Backend
    _clock: Clock

    @operation("sessions.begin")
    async def begin(self) -> Message:
        if (note := self._backend.get(Note, _NOTE)) is None:
            if (note := self._locked()) is None:
                self._put(note := Note(_NOTE, {"prefix": secrets.token_hex(8), "ended": {}}))
            await self._commits.durable()
        return {"id": note.value["prefix"] + secrets.token_hex(8)}

    @operation("sessions.get")
    def get(self, id: str) -> Message:
        note = self._backend.get(Note, _NOTE)
        ours = note is not None and id.startswith(note.value["prefix"])
        return {"ended": note is None or not ours or id in note.value["ended"]}

    @operation("sessions.end")
    async def end(self, id: str, expires_at: float) -> Message:
        check_name("a session's ID", id)
        if note := self._locked():
            since = self._clock.now() - _MARGIN_SECONDS
            kept = {one: at for one, at in note.value["ended"].items() if at > since}
            self._put(Note(_NOTE, note.value | {"ended": kept | {id: expires_at}}))
        await self._commits.durable()
        return {}

    def _locked(self) -> Note | None:
        self._locks.lock(_NOTE, _WORLD)
        return self._records.get(Note, _NOTE)

    def _put(self, note: Note) -> None:
        with self._commits.transaction(_WORLD) as txn:
            txn.put(note)
