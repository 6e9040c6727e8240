import os
import tracemalloc
import typing
from itertools import permutations

import pytest

import localworld as lw
from localworld.backends.files.records import layout
from localworld.backends.interface import LAST_NUMBER, Commit
from localworld.errors import Conflict, NotFound, Refused
from localworld.maintenance import contents, copying, migration, migration_marker
from localworld.maintenance.migration import migrate
from localworld.model.events import Event
from localworld.model.records import (
    BlobUse,
    Checkpoint,
    Chunk,
    Note,
    QueuedWrite,
    Record,
    Removal,
    Stream,
    WriteKey,
    evolve,
)
from tests.backends.story import Author, state_after, step_created, story
from tests.harness import snapshot
from tests.maintenance.stores import KINDS, everything, filled, opened


def whole_story():
    by = Author()
    output = [Checkpoint("long", f"s{at}", b"[%d]" % at) for at in range(3)]
    output += [Chunk("long", "é", at, b"%d" % at) for at in range(9)]
    output += [Stream("long", "é", 9), WriteKey("long", "é\nk")]
    output += [QueuedWrite("long", "s0-1", "s0", 1, "é", False, b"[9]")]
    output += [BlobUse("long", "s0", {})]
    steps = [step_created(f"s{at}") for at in range(20)]
    return [
        *story(),
        [by.create("long", 7000)],
        [by.commit("long", *steps, put=output)],
        [by.commit("long", Event("run_cancelled"))],
    ]


def test_the_story_has_every_kind_of_record():
    stored = {type(each) for each in state_after(whole_story()).values()}
    assert set(typing.get_args(Record)) - stored == {Removal}  # which the next test covers


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_of_a_pruned_run_is_copied_before_it_is_erased(place, kind):
    by = Author()
    hook = Event("hook_created", "h9", {"token": "v"})
    pruned = [
        [by.create("pruned", 7000)],
        [by.commit("pruned", step_created("s1"), hook, put=[WriteKey("pruned", "\nk")])],
        [by.commit("pruned", Event("run_cancelled"))],
    ]
    source, target = filled(place(kind), [*story(), *pruned]), place("directory")
    with opened(source) as backend:
        backend.remove([backend.run("pruned")])
        assert backend.get(Removal, "pruned")
    migrate(source, target)
    copied = everything(target)
    assert copied.pop((Note, (LAST_NUMBER,)))
    assert copied == state_after(story())
    with opened(target) as backend:
        assert not backend.erase()
        assert backend.next_run_number() > 7000


@pytest.mark.parametrize(("old", "new"), [*permutations(KINDS, 2), ("directory", "directory")])
def test_everything_is_copied_across_pages_and_batches(place, monkeypatch, old, new):
    monkeypatch.setattr(contents, "PAGE", 2)
    monkeypatch.setattr(copying, "BATCH_ITEMS", 7)
    source, target = filled(place(old), whole_story()), place(new)
    done = migrate(source, target)
    assert everything(target) == everything(source) == state_after(whole_story())
    assert (done.runs, done.live_runs) == (3, 1)
    assert done.runs + done.events + done.records == len(everything(source))
    with opened(target) as backend:
        assert backend.next_run_number() > 7000


@pytest.mark.parametrize("kind", ["directory", "sqlite"])
def test_the_source_keeps_every_byte(place, tmp_path, kind):
    source = filled(place(kind), whole_story())
    before = snapshot(tmp_path)
    migrate(source, place("directory"))
    after = snapshot(tmp_path)
    assert {name: after.get(name) for name in before} == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_target_with_anything_in_it_is_refused_and_kept(place, kind):
    note = [[Commit("", 0, records={(Note, ("n",)): Note("n", {})})]]
    source, target = filled(place("directory"), story()), filled(place(kind), note)
    with pytest.raises(Refused, match="is not empty"):
        migrate(source, target)
    assert everything(target) == state_after(note)


@pytest.mark.parametrize("kind", KINDS)
def test_the_source_is_no_target(place, kind):
    source = filled(place(kind), story())
    with pytest.raises(lw.InvalidInput, match="is the source itself"):
        migrate(source, source)
    assert everything(source) == state_after(story())


def test_the_source_is_known_under_another_name(place, tmp_path):
    source = filled(place("directory"), story())
    (tmp_path / "link").symlink_to(source.dir)
    with pytest.raises(lw.InvalidInput, match="is the source itself"):
        migrate(source, lw.Config(dir=tmp_path / "link"))
    with pytest.raises(lw.InvalidInput, match="inside the source"):
        migrate(source, lw.Config(store=f"sqlite:///{tmp_path}/link/runs/new.db"))
    source = filled(place("postgres"), story())
    alias = source.store + ("&" if "?" in source.store else "?") + "application_name=alias"
    with pytest.raises(Refused, match="is not empty"):
        migrate(source, lw.Config(store=alias))
    assert everything(source) == state_after(story())


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_source_creates_nothing(place, tmp_path, kind):
    with pytest.raises(NotFound):
        migrate(place(kind), place("directory"))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_served_world_is_neither_source_nor_target(place, kind):
    served, other = place(kind), filled(place("directory"), story())
    with lw.World.open(served, lw.Runners()):
        for source, target in ((served, place("directory")), (other, served)):
            with pytest.raises(lw.InUse, match="before migrating"):
                migrate(source, target)
    assert everything(served) == {}


@pytest.mark.parametrize("folder", ["runs", "queue", "events/61", "streams/61/default"])
def test_damage_stops_the_migration_and_is_named(place, folder):
    source, target = filled(place("directory"), story()), place("directory")
    damaged = min((source.dir / folder).glob("*.json"))
    damaged.write_text("{")
    with pytest.raises(lw.CorruptRecord, match=damaged.name):
        migrate(source, target)
    assert (Note, (migration_marker.NAME,)) in everything(target)


def lose_a_chunk_byte(stored):
    return evolve(stored, payload=b"7") if isinstance(stored, Chunk) else stored


def lose_the_notes(stored):
    return None if isinstance(stored, Note) else stored


@pytest.mark.parametrize(
    ("spoil", "kind"), [(lose_a_chunk_byte, "Chunk"), (lose_the_notes, "Note")]
)
def test_a_wrong_copy_stays_unusable_until_it_is_made_again(place, monkeypatch, spoil, kind):
    def copy(items, backend):
        spoiled = (item._replace(stored=spoil(item.stored)) for item in items)
        copying.copy((item for item in spoiled if item.stored), backend)

    source, target = filled(place("directory"), story()), place("directory")
    with monkeypatch.context() as patch, pytest.raises(Conflict, match=f"of the kind {kind},"):
        patch.setattr(migration, "copy", copy)
        migrate(source, target)
    with pytest.raises(lw.StorageVersionError, match="incomplete copy"):
        migrate(target, place("directory"))
    migrate(source, target)
    assert everything(target) == state_after(story())


def test_a_change_to_a_postgres_source_meanwhile_is_noticed(place):
    source = filled(place("postgres"), story())

    def meddle(stage, _):
        if stage == "Reading the copy":
            filled(source, [[Author().create("late", 9)]])

    with pytest.raises(Conflict, match="differs from the source"):
        migrate(source, place("directory"), meddle)


def test_a_batch_is_bounded_by_bytes_too(place, monkeypatch):
    monkeypatch.setattr(copying, "BATCH_BYTES", 2500)
    by = Author()
    steps = [step_created(f"s{at}", b"1" * 15 + b" " * 1000) for at in range(30)]
    source = filled(place("directory"), [[by.create("a")], [by.commit("a", *steps)]])
    sizes = []
    with opened(source, read_only=True) as old, opened(place("directory")) as new:
        commit = new.commit

        def counting(changes):
            sizes.append(sum(len(each.events) for (each,) in changes))
            commit(changes)

        new.commit = counting
        copying.copy(contents.walk(old), new)
    assert (max(sizes), sum(sizes)) == (4, 31)


def test_records_that_wait_for_their_files_take_little_more_memory_than_their_size():
    notes = {(Note, (str(at),)): Note(str(at), {}) for at in range(1000)}
    tracemalloc.start()
    try:
        writes = layout.record_writes(notes)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1500 * len(writes)
