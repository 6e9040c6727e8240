"""Run the workloads, and print and store their figures."""

import platform
import signal
import time
from pathlib import Path

import click

from bench import chart, races, report
from bench.contenders import WORKERS
from bench.field import CONTENDERS, ROOT, Field
from bench.measure import Figure, Settings
from bench.races import RACES, Result
from bench.workloads import LARGE, USUAL, WORKLOADS
from localworld.system.machine import available_cpus

NAMES = [contender.name for contender in CONTENDERS]


def _contenders(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    words = [word for value in given for word in value.split(",")]
    return [click.Choice(NAMES).convert(word, option, None) for word in words] or NAMES


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*RACES, *WORKLOADS]))
@click.option(
    "--only",
    "chosen",
    multiple=True,
    callback=_contenders,
    metavar="NAME,...",
    help=f"The contenders to measure, of: {', '.join(NAMES)}.",
)
@click.option("--large", is_flag=True, help=f"Also measure {', '.join(LARGE)}.")
@click.option("--uncapped", is_flag=True, help="Have slow peers run the full sizes too.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Samples for each median.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies every number of steps and runs, and of a host's workers.",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",  # not /tmp, which is often in memory, where a sync is free
    help="Where the contenders store their data, and results.md and chart.svg are written.",
)
@click.option(
    "--peers-python",
    type=click.Path(dir_okay=False, path_type=Path),
    default=ROOT / "build/peers/bin/python",
    show_default="build/peers/bin/python",
    help="The Python in which the peers are installed.",
)
def main(
    names: tuple[str, ...],
    chosen: list[str],
    large: bool,
    uncapped: bool,
    rounds: int,
    scale: float,
    folder: Path,
    peers_python: Path,
) -> None:
    """Measure the named workloads, or all but the large ones and `hosts`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    folder.mkdir(parents=True, exist_ok=True)
    settings = Settings(folder, WORKERS, rounds, scale, peers_python.absolute())
    setup = (
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, "
        f"{available_cpus()} CPUs, {WORKERS} workers, median of {rounds}."
    )
    results: list[Result] = []
    figures: list[Figure] = []
    with Field(folder, peers_python, chosen) as field:
        for name in dict.fromkeys([*(names or [*RACES, *USUAL]), *(LARGE if large else ())]):
            click.echo(f"measuring {name}", err=True, nl=False)
            began = time.monotonic()
            if name in WORKLOADS:
                figures += WORKLOADS[name](settings)
            elif (result := races.run(RACES[name], settings, field, capped=not uncapped)).lanes:
                results.append(result)
            click.echo(f": {time.monotonic() - began:.0f} s", err=True)
            # After each workload, so that a failure does not lose those before it.
            tables = report.markdown(results, figures, [setup, *field.notes])
            (folder / "results.md").write_text(tables, encoding="utf-8")
            (folder / "chart.svg").write_text(chart.svg(results), encoding="utf-8")
    click.echo(f"{chart.text(results)}\n\n{tables}")
    click.echo(f"wrote {folder / 'results.md'} and {folder / 'chart.svg'}", err=True)


if __name__ == "__main__":
    main()
