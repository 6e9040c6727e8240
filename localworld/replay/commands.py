"""What a workflow has asked for, matched in order against what its history records."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn

import orjson

from localworld.errors import InvalidInput
from localworld.model.activation import NewCommand
from localworld.model.ids import Ids
from localworld.replay.payloads import Payloads
from localworld.replay.stalls import Stall, contrast, describe

MAX_OFFERED = 1000

Fields = dict[str, Any]  # an event, as it comes out of a frame

_NAMING = {
    "step_created": ("name",),
    "child_created": ("workflow", "detached"),
    "patch_recorded": ("name",),
    "attr_set": ("attributes",),
}


class Subject:
    """A step, wait or the like. Commands hold the object, since its ID may come from the record."""

    __slots__ = ("id", "open")
    prefix: str

    def __init__(self) -> None:
        self.id: str | None = None
        self.open = True  # the workflow still wants its events

    def bind(self, data: Fields) -> None:
        """Take generated values, such as a token, from the event that created this subject."""


@dataclass(slots=True)
class Command:
    type: str
    data: Mapping[str, Any]
    subject: Subject | None = None
    payload: bytes | None = None
    creates: bool = False  # it creates its subject, and replay compares its payload, an input

    def is_like(self, event: Fields) -> bool:
        """Whether kind and name agree. Options, durations and modules are free to change."""
        mine, theirs = self.data, event["data"]
        if self.type == "hook_created" and event["type"] == "hook_conflict":
            return bool(mine.get("generated") or mine["token"] == theirs["token"])
        if self.type != event["type"]:
            return False
        if self.type == "hook_created":
            return _hook_name(mine) == _hook_name(theirs)
        return all(mine.get(field) == theirs.get(field) for field in _NAMING.get(self.type, ()))


def _hook_name(data: Mapping[str, Any]) -> object:
    return ("webhook" in data) if data.get("generated") else data["token"]


def compact(payload: bytes) -> bytes:
    """A copy without the 4 kB of spare memory that orjson leaves behind its output."""
    return bytes(memoryview(payload))


class Commands:
    def __init__(self, payloads: Payloads) -> None:
        self.payloads = payloads
        self.matched = 0
        self.logged = 0  # how many the whole log holds, events yet to be applied included
        self.subjects: dict[str, Any] = {}  # the open subjects, by recorded ID
        self.sealed = False  # the run has ended or was dropped, so new commands are ignored
        self._unmatched: deque[Command] = deque()
        self._offered = 0
        self._ids = Ids()

    @property
    def known(self) -> int:
        """How many of the log's commands have been matched, or were offered by this instance."""
        return max(self.matched, self._offered)

    @property
    def unmatched(self) -> int:
        return len(self._unmatched)

    @property
    def next_is_logged(self) -> bool:
        """Whether the log already has a command in the place of the next one to be issued."""
        return self.matched + len(self._unmatched) < self.logged

    def issue(self, command: Command) -> None:
        """Raises `InvalidInput` in the caller if the command could not reach the coordinator."""
        if not self.sealed:
            try:
                orjson.dumps(command.data)
            except TypeError as error:
                raise InvalidInput(f"{command.type} cannot be recorded: {error}") from None
            self._unmatched.append(command)

    def close(self, subject: Subject) -> None:
        subject.open = False
        if subject.id is not None:
            self.subjects.pop(subject.id, None)

    def offer(self) -> list[NewCommand]:
        """The oldest unmatched commands, for the coordinator to record."""
        offered: list[NewCommand] = []
        for command in islice(self._unmatched, MAX_OFFERED):
            subject, data, payload = command.subject, command.data, command.payload
            if subject is not None and subject.id is None:
                subject.id = self._ids.new(subject.prefix)
            id = subject.id if subject else None
            offered.append({"type": command.type, "subject": id, "data": data, "payload": payload})
        self._offered = self.matched + len(offered)
        return offered

    def match(self, event: Fields) -> None:
        """Take the oldest command as this recorded one, or raise `Stall`."""
        if not self._unmatched:
            _diverge(event, "", "does not ask for it")
        command = self._unmatched.popleft()
        if not command.is_like(event):
            _diverge(event, "", f"gives {describe(command.type, command.data)}")
        subject = command.subject
        if subject is not None and command.creates:
            recorded, asked = event["payload"], command.payload
            if (
                recorded is not None
                and asked is not None
                and not self.payloads.same(recorded, asked)
            ):
                before, after = contrast(recorded, asked)
                _diverge(event, f" with the input {before}", f"gives it {after}")
            subject.id = event["subject"]
            subject.bind(event["data"])
            self._ids.note(event["subject"])
            if subject.open:
                self.subjects[event["subject"]] = subject
        elif subject is not None and subject.id != event["subject"]:
            _diverge(event, f" ({event['subject']})", f"gives that for {subject.id}")
        command.payload = None  # whoever awaits the outcome may still hold the command
        self.matched += 1


def _diverge(event: Fields, detail: str, code: str) -> NoReturn:
    recorded = describe(event["type"], event["data"])
    raise Stall(f"at event {event['slot']} the history has {recorded}{detail}, but the code {code}")
