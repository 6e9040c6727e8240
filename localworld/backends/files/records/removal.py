"""The writes that remove runs: first those that hide them, then their files, a batch at a time."""

from collections.abc import Iterator, Sequence

from localworld.backends.files.disk import Disk
from localworld.backends.files.records import index, large_payloads, layout
from localworld.backends.files.records.layout import Write, folder_removal, stem
from localworld.backends.files.records.overlay import Overlay
from localworld.backends.files.records.reader import RecordReader
from localworld.backends.interface import LAST_NUMBER, Relink, last_number_note
from localworld.model.records import Hook, Note, RecordChanges, Removal, Run, Stream, Token, evolve

FILES_PER_BATCH = 1000


def hiding(
    disk: Disk, reader: RecordReader, runs: Sequence[Run], relinks: Sequence[Relink]
) -> list[Write]:
    """The writes that make the runs cease to exist. They must be applied atomically."""
    records: RecordChanges = {}
    for run in runs:
        removal = Removal(run.id, run.event_count, large_payloads.names(disk, run.id))
        records[Removal, removal.key] = removal
        for hook in filter(None, (reader.get(Hook, (hook_id,)) for hook_id in run.hooks)):
            if (token := reader.get(Token, (hook.token,))) and token.run_id == run.id:
                records[Token, token.key] = None
    records[Note, (LAST_NUMBER,)] = last_number_note(reader.get(Note, (LAST_NUMBER,)), runs)
    writes = layout.record_writes(records)
    for run, event in relinks:
        writes += [*layout.event_writes(run.id, [event]), layout.run_write(run)]
    writes += [(*layout.run_location(stem(run.id)), None) for run in runs]
    return writes + index.unlisted(reader.overlay, [index.entry_of(run) for run in runs])


def erasing(overlay: Overlay, removals: Sequence[Removal]) -> list[Write]:
    """One batch of deletions. After a crash partway through, it is safe to repeat."""
    writes: list[Write] = []
    progress: RecordChanges = {}
    room = FILES_PER_BATCH
    for removal in removals:
        run_stem, left = stem(removal.run_id), max(0, removal.events - room)
        slots = range(removal.events, left, -1)
        writes += [(*layout.event_location(run_stem, slot), None) for slot in slots]
        room -= len(slots)
        for write in _besides_events(overlay, removal) if room else ():
            writes.append(write)
            room -= not write[1].endswith("/")
            if not room:
                break
        progress[Removal, removal.key] = None if room else evolve(removal, events=left)
        if not room:
            break
    return writes + layout.record_writes(progress)


def _besides_events(overlay: Overlay, removal: Removal) -> Iterator[Write]:
    run_stem = stem(removal.run_id)
    yield folder_removal(f"events/{run_stem}")
    hooks = f"{layout.HOOKS_OF_RUNS}/{run_stem}"
    for name in reversed(overlay.names(hooks)):
        if layout.RECORD_NAME.fullmatch(name):
            if overlay.read(layout.SHARED[Hook], name) is not None:
                yield layout.SHARED[Hook], name, None
            yield hooks, name, None
    yield folder_removal(hooks)
    for kind, top in layout.PER_RUN.items():
        folder = f"{top}/{run_stem}"
        if kind is Stream:
            for name in filter(layout.STEM.fullmatch, overlay.names(folder)):
                yield from _emptying(overlay, f"{folder}/{name}")
        yield from _emptying(overlay, folder)
    # Only the blobs that it had when removed: a new run with its ID stores its input first.
    payloads = f"{layout.PAYLOADS}/{run_stem}"
    for name in sorted(set(removal.blobs).intersection(overlay.names(payloads))):
        yield payloads, name, None
    yield folder_removal(payloads)


def _emptying(overlay: Overlay, folder: str) -> Iterator[Write]:
    for name in reversed(overlay.names(folder)):  # a long listing shrinks cheaply from its end
        if name.endswith(".json") or name == layout.TEMP:
            yield folder, name, None
    yield folder_removal(folder)
