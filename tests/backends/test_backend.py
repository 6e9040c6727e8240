"""What every backend must do."""

import pytest

from localworld.backends.interface import RunFilter
from localworld.errors import CorruptRecord, InUse
from localworld.model.events import Event
from localworld.model.records import Checkpoint, Delivery, Step, Stream, Token
from tests.backends.story import Author, state_after, state_of, step_created, story

with_one_owner = pytest.mark.parametrize("kind", ["journal", "files", "sqlite"])


def pages(fetch):
    items, after = fetch(None)
    while after is not None:
        more, after = fetch(after)
        items += more
    return items


def test_each_commit_can_be_read_at_once(backend):
    changes = story()
    for done, change in enumerate(changes, 1):
        backend.commit([change])
        assert state_of(backend) == state_after(changes[:done])


@pytest.mark.parametrize("read_only", [False, True])
def test_all_is_there_after_reopening(backend, open_backend, read_only):
    backend.commit(story())
    backend.close()
    assert state_of(open_backend(read_only=read_only)) == state_after(story())


@with_one_owner
def test_a_second_owner_is_refused_until_the_first_closes(backend, open_backend):
    with pytest.raises(InUse):
        open_backend()
    backend.close()
    assert open_backend().deliveries() == []


def test_clear_removes_everything(backend, open_backend):
    backend.commit(story())
    blob = backend.store_large_payload("a", b"1")
    backend.clear()
    assert state_of(backend) == {}
    backend.close()
    backend = open_backend()
    assert state_of(backend) == {}
    with pytest.raises(CorruptRecord, match="missing"):
        backend.large_payload("a", blob)


@with_one_owner
def test_clear_keeps_the_lock(backend, open_backend):
    backend.clear()
    with pytest.raises(InUse):
        open_backend()


@pytest.mark.parametrize("name", ["../up", "A", "é" * 33, "x" * 1024, "default", "."])
def test_any_name_is_kept_apart_from_its_lookalikes(backend, name):
    by = Author()
    names = [name, name.swapcase() + "x", ""]
    streams = [Stream(name, each) for each in names]
    backend.commit([[by.create(name)], [by.commit(name, put=streams)]])
    assert [backend.get(Stream, name, each) for each in names] == streams
    assert len(backend.scan(Stream, name)[0]) == 3
    assert backend.get(Token, name) is backend.get(Delivery, name) is None


def test_payloads_come_back_byte_for_byte(backend, open_backend):
    payloads = [b"null", b' {"a" : 1.0,\n"payload":2}\n', b"1" * 30, b"[" * 210 + b"]" * 210]
    by = Author()
    steps = [step_created(f"s{at}", payload) for at, payload in enumerate(payloads)]
    saved = Checkpoint("a", "s0", payloads[1])
    backend.commit([[by.create("a")], [by.commit("a", *steps, put=[saved])]])
    blob = backend.store_large_payload("a", payloads[1])
    backend.close()
    backend = open_backend()
    assert [event.payload for event in backend.events("a", 2, 5)] == payloads
    assert backend.get(Checkpoint, "a", "s0") == saved
    assert backend.large_payload("a", blob) == payloads[1]


@pytest.mark.parametrize("descending", [False, True])
def test_runs_page_in_order_of_number_across_gaps(backend, open_backend, descending):
    by = Author()
    numbers = [1, 2, 999, 1000, 1001, 52_000]
    backend.commit([[by.create(f"r{9 - at}", number)] for at, number in enumerate(numbers)])
    backend.commit([[by.commit("r8", Event("run_completed"))]])

    def listed(**where):
        where = RunFilter(**where)
        runs = pages(lambda after: backend.runs(where, after, 1, descending=descending))
        return [run.number for run in runs][:: -1 if descending else 1]

    assert listed() == numbers
    assert listed(statuses=["pending"]) == [1, *numbers[2:]]
    assert listed(statuses=["completed"]) == [2]
    assert listed(workflow="other") == []
    backend.close()
    backend = open_backend()
    assert 52_000 < backend.next_run_number() < backend.next_run_number()


def test_paging_neither_skips_nor_repeats_while_records_arrive(backend):
    by = Author()
    ids = [f"s{at:03d}" for at in range(140)]
    backend.commit([[by.create("a")], [by.commit("a", *map(step_created, ids[:130]))]])
    first, after = backend.scan(Step, "a", None, 100)
    backend.commit([[by.commit("a", *map(step_created, ids[130:]))]])
    rest, after = backend.scan(Step, "a", after, 40)
    assert ([step.id for step in first + rest], after) == (ids, None)
    backwards = pages(lambda after: backend.scan(Step, "a", after, 33, descending=True))
    assert [step.id for step in backwards] == ids[::-1]
