"""Brings a locked directory, however it was left, to a state that can be read."""

from localworld.backends.files import version
from localworld.backends.files.disk import Disk
from localworld.backends.files.journal import journal_commit
from localworld.backends.files.records import index, large_payloads, layout
from localworld.backends.files.records.layout import ROOT, Write
from localworld.backends.files.records.overlay import Layer, Overlay, lay
from localworld.backends.files.records.reader import RecordReader
from localworld.backends.files.records.writer import RecordWriter, without_temporary_files
from localworld.backends.files.repair import Repair
from localworld.model.records import Stream

_CLEARING = "clearing"
_OF_THE_WORLD = (layout.JOURNAL, "index/live")


def recover(disk: Disk) -> RecordReader:
    crashed = disk.exists(version.UNCLOSED)
    stamped = version.is_stamped(disk)
    if crashed:
        disk.sync_all()  # a killed process leaves changes that can be read, and still be lost
        disk.confirm_synced(lambda: layout.with_parents([*_folders_in_use(disk), *_OF_THE_WORLD]))
    else:
        disk.write(version.UNCLOSED, b"")
    if not stamped:
        RecordWriter(disk).write_each([version.STAMP])
    if disk.exists(_CLEARING):
        _finish_clearing(disk)
    journal_commit.redo(disk)
    reader, writer = RecordReader(Overlay(disk)), RecordWriter(disk)

    def write(writes: list[Write]) -> None:
        writer.write_each(writes)
        reader.overlay.changed(writes)

    older = version.is_older(disk)
    write(version.upgrade(disk))
    repair = Repair(reader, write)
    repair.finish_handoff()
    if not index.is_complete(reader.overlay):
        entries, whole = index.rebuilt(reader)
        layer: Layer = {}
        lay(layer, entries)
        writer.write_batch(layer)
        write(index.COMPLETE if whole else [])
    # Before the repair, which unlists runs that were never created. A power loss can take the
    # marker only while nothing but the top folder has been written.
    write(without_temporary_files(_folders_in_use(disk) if crashed else [ROOT]))
    live = repair.live_runs(crashed=crashed, older=older)
    if crashed:
        large_payloads.sweep(disk, reader, live)
    return reader


def recover_in_memory(disk: Disk) -> RecordReader:
    """What `recover` would give, with no change to the directory."""
    if not version.is_stamped(disk) or disk.exists(_CLEARING):
        return nothing(disk)
    reader = RecordReader(Overlay(disk))
    reader.overlay.layers.append(journal_commit.pending(disk))
    repair = Repair(reader, reader.overlay.apply)
    repair.finish_handoff()
    if not index.is_complete(reader.overlay):
        reader.overlay.apply(index.rebuilt(reader)[0])
    repair.live_runs(crashed=disk.exists(version.UNCLOSED), older=version.is_older(disk))
    return reader


def nothing(disk: Disk) -> RecordReader:
    return RecordReader(Overlay(disk, hide_files=True))


def clear(disk: Disk) -> None:
    RecordWriter(disk).write_each([(ROOT, _CLEARING, b"")])
    _finish_clearing(disk)


def _finish_clearing(disk: Disk) -> None:
    for folder in (layout.JOURNAL, layout.PAYLOADS, *layout.RECORD_FOLDERS):
        disk.remove_tree(folder)
    disk.remove(layout.HANDOFF)
    # The stamp's sync of the directory makes the removals durable before the marker goes.
    RecordWriter(disk).write_each([version.STAMP, (ROOT, _CLEARING, None)])


def _folders_in_use(disk: Disk) -> list[str]:
    folders = [ROOT, "runs", *layout.SHARED.values()]
    live = {run_stem for _, run_stem in index.live(Overlay(disk))}
    for top in ("events", *layout.PER_RUN.values()) if live else ():
        for run_stem in sorted(live.intersection(disk.names(top))):  # most runs have few of these
            folders.append(folder := f"{top}/{run_stem}")
            if top == layout.PER_RUN[Stream]:
                streams = sorted(filter(layout.STEM.fullmatch, disk.names(folder)))
                folders += [f"{folder}/{name}" for name in streams]
    return folders
