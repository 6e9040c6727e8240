import pytest

from localworld.backends.files.records import removal as files_removal
from localworld.backends.files.records.layout import stem
from localworld.backends.interface import Commit, RunFilter
from localworld.backends.sql import removal as sql_removal
from localworld.errors import CorruptRecord
from localworld.model import rules
from localworld.model.events import Event
from localworld.model.records import Checkpoint, Chunk, Hook, Stream, Token, evolve


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(files_removal, "FILES_PER_BATCH", 3)
    monkeypatch.setattr(sql_removal, "ROWS_PER_BATCH", 3)


def finished(backend, run_id, hooks=4):
    """Stores a run with a bit of everything, and gives it with its blob's name."""
    number, blob = backend.next_run_number(), backend.store_large_payload(run_id, b'"large"')
    events = [Event("run_created", None, {"workflow": "w", "number": number, "seed": 1}, blob=blob)]
    for name in (f"{number}-{each}" for each in range(hooks)):
        events.append(Event("hook_created", name, {"token": name, "retain_seconds": 1.0}))
    events.append(Event("run_cancelled", None, {}))
    events = [evolve(event, slot=slot) for slot, event in enumerate(events, 1)]
    views = rules.replay(run_id, events)
    records = [*views.subjects, *views.tokens, Checkpoint(run_id, f"step{number}", b"1")]
    records += [*(Chunk(run_id, "", at, b"1") for at in range(hooks)), Stream(run_id, "", hooks)]
    records = {(type(record), record.key): record for record in records}
    backend.commit([[Commit(run_id, 0, views.run, events, records)]])
    return views.run, blob


def test_a_removal_hides_at_once_and_is_finished_after_a_restart(open_backend, tmp_path):
    backend = open_backend()
    (kept, _), (run, blob) = finished(backend, "kept"), finished(backend, "gone")
    backend.remove([run])
    assert backend.erase()
    assert backend.runs(RunFilter(), None, 9, descending=False)[0] == [kept]
    assert {each.run_id for kind in (Hook, Token) for each in backend.scan(kind, None)[0]} == {
        "kept"
    }
    backend.close()

    backend = open_backend()
    assert len(list(iter(backend.erase, False))) > 3
    assert backend.next_run_number() > run.number
    assert len(backend.scan(Hook, "kept")[0]) == 4
    backend.close()
    assert not list(tmp_path.rglob(f"*{stem('gone')}*"))
    backend = open_backend()
    assert backend.get(Hook, run.hooks[0]) is backend.get(Stream, "gone", "") is None
    for read in (lambda: backend.large_payload("gone", blob), lambda: backend.events("gone", 1, 1)):
        with pytest.raises(CorruptRecord):
            read()


def test_an_id_that_is_half_erased_can_be_used_again(open_backend):
    backend = open_backend()
    backend.remove([finished(backend, "same")[0]])
    backend.erase()
    run, blob = finished(backend, "same", hooks=1)
    assert not backend.erase()
    backend.close()

    backend = open_backend()
    assert rules.replay("same", backend.events("same", 1, run.event_count)).run == run
    assert backend.large_payload("same", blob) == b'"large"'
    assert len(backend.scan(Hook, "same")[0]) == len(backend.scan(Checkpoint, "same")[0]) == 1
    assert backend.get(Chunk, "same", "", f"{2:010d}") is None
