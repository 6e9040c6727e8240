"""Run the soak, and print what it did and found."""

import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import click
import psutil

import localworld as lw
from bench.soak import app, audit
from bench.soak.load import Acknowledged, Load
from bench.soak.server import Broken, Server, living, until
from localworld.workers.launch.parent_death import adopt_orphans

_MODES = ("journal", "files")
_WORKERS = 3
_CALLERS = 4
_VICTIMS = {
    "busy step worker": (12, lambda worker: worker["role"] == "step" and worker["steps"]),
    "workflow worker": (3, lambda worker: worker["role"] == "workflow"),
    "any worker": (3, lambda worker: True),  # idle ones, starting ones and the I/O worker too
}


@click.command(context_settings={"show_default": True})
@click.option("--kills", type=click.IntRange(1), default=200, help="Shared among the modes.")
@click.option("--seed", type=int, help="Fixes the load and the kills, though not their timing.")
@click.option("--commit", "modes", type=click.Choice(_MODES), multiple=True, default=_MODES)
@click.option(
    "--dir",
    "parent",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="build/soak",
    help="Where the Worlds are stored. That of a failed soak is kept.",
)
def main(kills: int, seed: int | None, modes: tuple[str, ...], parent: Path) -> None:
    """Kill workers and the coordinator under load, and check that nothing is lost or left."""
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"seed {seed}")
    adopt_orphans()  # so that whatever escapes a coordinator stays among our descendants
    parent.mkdir(parents=True, exist_ok=True)
    for index, mode in enumerate(modes):
        folder = Path(tempfile.mkdtemp(prefix=f"{mode}-", dir=parent))
        share = len(range(index, kills, len(modes)))
        try:
            click.echo(f"{mode}: {_soak(Server(folder, mode, _WORKERS), share, f'{mode}{seed}')}")
        except (Broken, lw.LocalWorldError) as error:
            raise click.ClickException(f"seed {seed}, kept in {folder}:\n{error}") from None
        finally:
            _kill_descendants()
        shutil.rmtree(folder)
    click.echo("Nothing was lost, run again or left behind.")


def _soak(server: Server, kills: int, seed: str) -> str:
    began, chance = time.monotonic(), random.Random(seed)
    server.start()
    with closing(Load(server.dir, f"{seed}-first", 1)) as load:
        acknowledged = load.finish()
    descriptors = _descriptors_at_rest(server)
    victims = _plan(kills, chance)
    with closing(Load(server.dir, seed, _CALLERS)) as load:
        for victim in victims:
            _await_work(server, load)
            time.sleep(chance.uniform(0, 0.4))
            _kill(server, victim, chance.random())
        acknowledged += load.finish()
    diary = audit.read_diary(server.folder)
    if problems := _problems(server, acknowledged, diary, descriptors):
        raise Broken("\n".join(problems))
    again = sum(note["kind"] == "began" for notes in diary.values() for note in notes) - len(diary)
    tally = ", ".join(f"{count} {victim}" for victim, count in Counter(victims).most_common())
    return (
        f"{kills} kills ({tally}) in {time.monotonic() - began:.0f} s; "
        f"{len(acknowledged):,} jobs, {len(diary):,} steps, {again:,} executions cut short"
    )


def _plan(kills: int, chance: random.Random) -> list[str]:
    """A tenth hit the coordinator. The last one lives through a quarter, for a leak to show."""
    weights = [weight for weight, _ in _VICTIMS.values()]
    victims = chance.choices(list(_VICTIMS), weights, k=kills)
    early = range(kills - kills // 4)
    for index in chance.sample(early, (kills + 9) // 10):
        victims[index] = "coordinator"
    return victims


def _await_work(server: Server, load: Load) -> None:
    """So that every kill lands on a World that has got going again."""
    diary = server.folder / app.DIARY
    size = diary.stat().st_size
    until(lambda: load.check() or diary.stat().st_size > size, "a step to run")


def _kill(server: Server, victim: str, which: float) -> None:
    def kill_worker() -> bool:
        with suppress(psutil.NoSuchProcess):
            if found := server.workers(_VICTIMS[victim][1]):
                found[int(which * len(found))].kill()
                return True
        return False

    if victim == "coordinator":
        server.crash()
    else:
        until(kill_worker, f"a {victim} to kill")


def _descriptors_at_rest(server: Server) -> tuple[int, int]:
    """How many the coordinator holds, and for how many workers."""

    def resting() -> int:
        workers = (server.status() or {"workers": []})["workers"]
        return len(workers) if all(worker["state"] == "idle" for worker in workers) else 0

    workers = until(resting, "the workers to be idle")
    counts = []
    for _ in range(10):  # the fewest: a file being written, or our own connection, comes and goes
        time.sleep(0.03)
        counts.append(server.process.num_fds())
    return min(counts), workers


def _problems(
    server: Server, acknowledged: list[Acknowledged], diary: audit.Diary, before: tuple[int, int]
) -> list[str]:
    problems = []
    try:
        until(lambda: _descriptors_at_rest(server)[0] <= before[0], "descriptors to be closed")
    except Broken:
        problems.append(
            f"(descriptors, workers) went from {before} to {_descriptors_at_rest(server)}"
        )
    below = living(psutil.Process().children(recursive=True))
    if len(below) != 1 + 2 * _descriptors_at_rest(server)[1]:
        problems.append(f"there is more than a coordinator, its workers and their reapers: {below}")
    with lw.connect(server.dir) as client:
        problems += audit.records(client, acknowledged, diary)
    server.stop()
    problems += (f"{process} is left" for process in living(psutil.Process().children(True)))
    return [*problems, *audit.blobs(server.dir), *audit.files(server.dir, server.temp)]


def _kill_descendants() -> None:
    while below := psutil.Process().children(recursive=True):
        for process in below:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(below, timeout=1)


if __name__ == "__main__":
    main()
