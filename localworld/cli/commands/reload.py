"""`localworld reload`: move a serving coordinator to the code that is now on disk."""

from typing import Any

import click

from localworld.cli import connect, options
from localworld.cli.output import terminal

_PATIENCE_SECONDS = 3600.0  # the answer waits for on_worker_start, which may load a large model


@click.command()
@options.json_and_world
def reload(as_json: bool, **where: Any) -> None:
    """Swap in new code, as SIGHUP does. Running steps finish on the old.

    If the new code does not import, the old goes on serving, and this exits 1.
    """
    with connect.coordinator(**where) as transport:
        answer = transport.call("world.reload", {}, _PATIENCE_SECONDS)
    names = terminal.clip(", ".join(answer["workflows"]), 200)
    terminal.report(as_json, answer, f"Reloaded: {names}.")
