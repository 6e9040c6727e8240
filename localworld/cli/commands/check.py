"""`localworld check`: would the live runs go on under this code?"""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import click

from localworld.blobs.envelope import envelope_of
from localworld.blobs.scratch import scratch_store
from localworld.blobs.store import PROCESS, BlobStore, new_pin
from localworld.cli import connect, options
from localworld.cli.output import terminal
from localworld.ipc import frames
from localworld.ipc.frames import Message
from localworld.model.records import RunStatus
from localworld.replay.checking import histories
from localworld.text import printable
from localworld.workers.workflow.checker import CheckerProcess

_LIVE = [status.value for status in (RunStatus.PENDING, RunStatus.RUNNING, RunStatus.STALLED)]


@click.command()
@click.argument("app", metavar="MODULE:RUNNERS", callback=options.no_store)
@options.json_and_world
def check(app: str, as_json: bool, **where: Any) -> None:
    """Replay the live runs against new code, changing nothing. Exits 1 if any would stall."""
    checked, stalls = 0, []
    with tempfile.TemporaryFile() as copy:
        # Copied first, so that the directory's lock is not held while the user's code runs.
        with connect.reading(**where) as transport:
            for part in histories(transport.call, {"status": _LIVE}):
                copy.writelines(frames.pack(part))
            store = transport.values.reading().store
        by_url = bool(where["url"])
        with CheckerProcess(app, scratch_store() if by_url else store) as checker:
            for part in _with_blobs(_read_back(copy), store) if by_url else _read_back(copy):
                checked += part["last"]
                if reason := checker.problem(part):
                    run = part["run"]
                    stalls.append({"id": run["id"], "workflow": run["workflow"], "reason": reason})
    if as_json:
        terminal.print_json({"checked": checked, "stalls": stalls})
    else:
        _print(checked, stalls)
    if stalls:
        raise click.exceptions.Exit(1)


def _read_back(copy: IO[bytes]) -> Iterator[Message]:
    copy.seek(0)
    parser = frames.Parser()
    while data := copy.read(frames.READ_BYTES):
        yield from parser.feed(data)


def _with_blobs(parts: Iterator[Message], source: BlobStore) -> Iterator[Message]:
    """The scratch store has each run's blobs for as long as that run is being checked."""
    copies, pin = scratch_store(), new_pin(PROCESS)
    for part in parts:
        with copies.writer(pin) as writer:
            for event in part["events"]:
                for blob in envelope_of(event["payload"]).blobs:
                    writer.keep(blob, source)
        yield part
        if part["last"]:
            copies.clear()


def _print(checked: int, stalls: list[Message]) -> None:
    for stall in stalls:
        click.echo(printable(f"{stall['id']} ({stall['workflow']}) would stall:"))
        click.echo("  " + printable(stall["reason"], indent="  "))
    summary = f"Checked {terminal.counted(checked, 'live run')}"
    if stalls:
        terminal.note(
            f"{summary}: {len(stalls):,} would stall. "
            "Keep the old path behind localworld.patched(...), or let those runs end first."
        )
    else:
        click.echo(f"{summary}: none would stall.")
