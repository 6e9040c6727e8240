"""`localworld verify`: check every record, and with --repair rebuild what is derived."""

from typing import Any

import click

from localworld.cli import options
from localworld.cli.output import terminal
from localworld.config import Config
from localworld.text import printable


@click.command()
@options.option("--repair", is_flag=True, help="Rebuild views, tokens, indexes and deliveries.")
@options.json_and_directory
def verify(repair: bool, as_json: bool, **where: Any) -> None:
    """Check every record and blob, and every view against its events.

    It names each damaged file or row, and exits with 1 if any is left. Events are never changed.
    The World may be serving meanwhile, except for --repair.
    """
    from rich.console import Console

    from localworld.maintenance.verify import verification

    with Console(stderr=True).status("Opening") as status:
        done = verification.verify(
            Config(**where), repair=repair, progress=lambda runs: status.update(f"Runs: {runs:,}")
        )
    if as_json:
        terminal.print_json(done)
        raise SystemExit(0 if done.ok else 1)
    for each in done.damage:
        verdict = "repaired" if each.repaired else "repairable" if each.repairable else "damaged"
        run = f" (run {each.run_id})" if each.run_id else ""
        click.echo(printable(f"{verdict}: {each.where} {each.problem}{run}"))
    counts = [terminal.counted(getattr(done, f"{n}s"), n) for n in ("run", "event", "record")]
    counts += [terminal.counted(done.blobs, "blob")] if done.blobs else []
    found = terminal.counted(len(done.damage), "problem") if done.damage else "no damage"
    repaired = f", {sum(each.repaired for each in done.damage):,} repaired" * repair
    summary = f"{found}{repaired if done.damage else ''}"
    click.echo(f"Checked {', '.join(counts[:-1])} and {counts[-1]}: {summary}.")
    if mendable := sum(each.repairable and not each.repaired for each in done.damage):
        terminal.note(f"`localworld verify --repair` can rebuild {mendable:,} of them.")
    if lost := sum(not each.repairable for each in done.damage):
        terminal.note(f"{lost:,} cannot be rebuilt from the events. Restore from a backup.")
    raise SystemExit(0 if done.ok else 1)
