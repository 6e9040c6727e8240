"""Steps that each write a file, beside a pool whose tasks sync their own."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import localworld as lw
from bench import app
from bench.measure import Figure, Settings, in_turn, ratios, timed


def measure(settings: Settings) -> list[Figure]:
    steps = settings.scaled(3000)
    ours, pool = in_turn(settings, lambda: _ours(settings, steps), lambda: _pool(settings, steps))
    name = f"{steps:,} steps that write {app.FILE_BYTES // 1000} kB"
    return [
        Figure(name, [steps / seconds for seconds in ours], "steps/s"),
        Figure(f"{name}, a pool with fsync", [steps / seconds for seconds in pool], "steps/s"),
        Figure(f"{name}, against that pool", ratios(pool, ours), at_least=1),
    ]


def _ours(settings: Settings, steps: int) -> float:
    with tempfile.TemporaryDirectory(dir=settings.folder) as folder:
        config = lw.Config(dir=f"{folder}/world", workers=settings.workers)
        with lw.World.open(config, "bench.app:runners") as world, lw.Client(world) as client:
            client.start(app.write_all, tempfile.mkdtemp(dir=folder), settings.scaled(100)).result()
            os.sync()  # so that neither side pays for what came before it
            start = partial(client.start, app.write_all, tempfile.mkdtemp(dir=folder), steps)
            return timed(lambda: start().result(), expect=steps * app.FILE_BYTES)


def _pool(settings: Settings, steps: int) -> float:
    with (
        tempfile.TemporaryDirectory(dir=settings.folder) as folder,
        ProcessPoolExecutor(settings.workers, get_context("spawn")) as pool,
    ):
        warm, task = (partial(_write_and_sync, tempfile.mkdtemp(dir=folder)) for _ in range(2))
        list(pool.map(warm, range(settings.scaled(100))))
        os.sync()
        return timed(lambda: sum(pool.map(task, range(steps))), expect=steps * app.FILE_BYTES)


def _write_and_sync(folder: str, number: int) -> int:
    written = app.write_file.fn(folder, number)
    for path in (f"{folder}/{number}", folder):  # a new file's name is in its folder
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
    return written
