"""Valid commits of every shape, and a way to read back all that they can store."""

from localworld.backends.interface import Commit, RunFilter
from localworld.model import rules
from localworld.model.events import Event
from localworld.model.records import (
    Checkpoint,
    Child,
    Chunk,
    Delivery,
    DeliveryKind,
    Hook,
    Note,
    QueueKey,
    Receipt,
    Step,
    Stream,
    StreamSession,
    Token,
    Wait,
    evolve,
)

ERROR = {"type_name": "E", "message": "m", "cause": {"type_name": "C", "message": "é"}}


class Author:
    """Makes commits as the coordinator would, from the rules."""

    def __init__(self):
        self.runs = {}
        self.subjects = {}

    def create(self, run_id, number=None, *, put=(), **data):
        data = {"workflow": "w", "number": number or len(self.runs) + 1, "seed": 1, **data}
        return self.commit(run_id, Event("run_created", data=data, payload=b"{}"), put=put)

    def commit(self, run_id, *events, put=(), delete=()):
        run = self.runs.get(run_id)
        commit = Commit(run_id, run.event_count if run else 0)
        for event in events:
            event = evolve(event, slot=run.event_count + 1 if run else 1, at=1.5)
            before = self.subjects.get((run_id, event.subject))
            run, subject = rules.apply(run_id, run, before, event)
            self.runs[run_id] = commit.run = run
            self.subjects[run_id, event.subject] = subject
            commit.events.append(event)
            for view in filter(None, (subject, rules.receipt_of(run_id, event))):
                commit.records[type(view), view.key] = view
            if isinstance(subject, Hook):
                commit.records[Token, (subject.token,)] = rules.token_of(run, subject)
        commit.records.update({(type(record), record.key): record for record in put})
        commit.records.update({(kind, tuple(key)): None for kind, *key in delete})
        return commit


def step_created(step_id, payload=b"{}"):
    data = {"name": "s", "module": "app", "options": {"timeout": 5, "rate": [1, 2.5]}}
    return Event("step_created", step_id, data, payload, command=True)


def delivery(run_id, delivery_id, slot, **fields):
    return Delivery(run_id, delivery_id, DeliveryKind.STEP, slot, 0, 1, **fields)


def story():
    """A list of changes, with every kind of record and every way of committing."""
    by = Author()
    started = Event("step_started", "s1", {"execution": 1})
    completed = Event("step_completed", "s1", {"execution": 1}, b"[1,\n 2]")
    single = [
        by.create("a", put=[delivery("a", "msg_1", 1)]),
        by.commit(
            "a",
            step_created("s1"),
            Event("hook_created", "h1", {"token": "t"}),
            Event("wait_created", "w1", {"until": 9.0}),
            Event("child_created", "c1", {"workflow": "w", "run_id": "b"}),
            put=[delivery("a", "msg_2", 2)],
        ),
        by.commit("a", started, put=[delivery("a", "msg_2", 2, attempts=1)]),
        by.commit("a", put=[Checkpoint("a", "s1", b'{"payload":1}')]),
        by.commit("a", put=[Stream("a", "", 1), Chunk("a", "", 0, b"0")]),
        by.commit("a", completed, Event("hook_received", "h1", {"key": "k"}, b"1")),
        by.commit("a", delete=[(Delivery, "msg_2"), (Checkpoint, "a", "s1")]),
        by.commit(
            "a",
            Event("hook_disposed", "h1"),
            Event("hook_created", "h2", {"token": "u"}),
        ),
        by.create("b"),
    ]
    takeover = [
        by.commit("a", Event("hook_taken", "h2", {"token": "u", "holder": "b"})),
        by.commit("b", Event("hook_created", "h3", {"token": "u", "retain_seconds": 1})),
    ]
    later = [
        by.commit("b", Event("run_failed", data={"error": ERROR})),
        by.commit("a", Event("hook_created", "h4", {"token": "u"})),  # b's claim has lapsed
        by.commit("b", Event("run_retried", data={"retried_as": "c"})),
        by.commit("a", put=[delivery("a", "msg_3", 1), QueueKey("a", "k", "msg_3")]),
        by.commit(
            "a", put=[Stream("a", "", 2, session=StreamSession("x", "h")), Chunk("a", "", 1, b"1")]
        ),
        by.commit("", put=[Note("tick", {"at": [1]})]),
    ]
    return [[commit] for commit in single] + [takeover] + [[commit] for commit in later]


def state_after(changes):
    state = {}
    for commit in (commit for change in changes for commit in change):
        state.update(commit.records)
        state.update({(Event, commit.run_id, event.slot): event for event in commit.events})
        if commit.run:
            state[commit.run_id] = commit.run
    return {key: value for key, value in state.items() if value is not None}


def state_of(backend):
    state, records = {}, backend.deliveries()
    runs, _ = backend.runs(RunFilter(), None, 100, descending=False)
    live, _ = backend.runs(RunFilter(statuses=["pending"]), None, 100, descending=False)
    assert live == [run for run in runs if run.live]
    for run in runs:
        state[run.id] = backend.run(run.id)
        for event in backend.events(run.id, 1, run.event_count):
            state[Event, run.id, event.slot] = event
    for run_id in "ab":
        for kind in (Step, Wait, Child, Receipt, Checkpoint, Stream, QueueKey):
            records += backend.scan(kind, run_id)[0]
        records += filter(None, [backend.get(Chunk, run_id, "", f"{at:010d}") for at in range(3)])
    for kind in (Hook, Token, Note):
        records += backend.scan(kind, None)[0]
    return state | {(type(record), record.key): record for record in records}
