"""`localworld backup`: copy a World as it is at one moment, served or not."""

import shlex
from typing import Any

import click

from localworld.cli import options
from localworld.cli.output import terminal
from localworld.config import Config
from localworld.text import printable
from localworld.units import show_size


@click.command()
@click.argument("dest")
@options.json_and_directory
def backup(dest: str, as_json: bool, **where: Any) -> None:
    """Copy the World to DEST, which is new or empty. It may be serving meanwhile.

    The copy has all that was acknowledged before this began, and opens as a World.
    """
    from rich.console import Console

    from localworld.maintenance.backups import back_up

    with Console(stderr=True).status("Copying"):
        done = back_up(Config(**where), dest)
    if as_json:
        terminal.print_json(done)
        raise SystemExit(1 if done.left_out else 0)
    click.echo(printable(f"Backed up {show_size(done.bytes)} to {done.path}."))
    flag = ["--store", f"sqlite:///{done.path}"] if where["store"] else ["--dir", done.path]
    terminal.note(printable(f"Check it with: localworld verify {shlex.join(flag)}"))
    if done.left_out:
        for problem in done.left_out:
            click.echo(printable(f"left out: {problem}"))
        raise click.ClickException(
            "the World is damaged, and so the copy lacks blobs. Keep your earlier backups"
        )
