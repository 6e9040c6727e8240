"""One contender's sample of one data workload: `python -m bench.data.sample WHO SHAPE LENGTH DIR`.

Dask and Ray run in an environment that has no localworld.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial

from bench.contenders import WORKERS, process_pool
from bench.data import arrays
from bench.measure import timed

Run = Callable[[str, int, int], float]


def _tasks(submit: Callable, get: Callable, shape: str, length: int, value: int) -> float:
    """For a system in which a task's future is another's argument."""
    if shape == "collect":
        parts = [
            submit(arrays.make, length // arrays.GROUP, value + n) for n in range(arrays.PARTS)
        ]
        return sum(map(get, [submit(arrays.add_up, *group) for group in arrays.groups(parts)]))
    array = submit(arrays.make, length, value)
    if shape == "shared":
        return sum(map(get, [submit(arrays.total, array, n) for n in range(arrays.SHARED_STEPS)]))
    for _ in range(arrays.RELAY_STEPS - 1):
        array = submit(arrays.advance, array)
    return get(submit(arrays.total, array, 0))


@contextmanager
def localworld(folder: str) -> Iterator[Run]:
    import localworld as lw

    config = lw.Config(dir=folder, workers=WORKERS)
    with lw.World.open(config, "bench.data.app:runners") as world, lw.Client(world) as client:
        yield lambda *call: client.start(*call).result()


@contextmanager
def pool(folder: str) -> Iterator[Run]:
    def submit(fn: Callable, *args: object) -> Future:
        return executor.submit(fn, *(a.result() if isinstance(a, Future) else a for a in args))

    with process_pool() as executor:
        yield partial(_tasks, submit, Future.result)


@contextmanager
def dask(folder: str) -> Iterator[Run]:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as at,
        Client(at) as client,
    ):
        yield partial(_tasks, partial(client.submit, pure=False), lambda future: future.result())


@contextmanager
def ray(folder: str) -> Iterator[Run]:
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Without this file in its home, Ray asks the clouds' metadata servers where it is running.
    os.environ["HOME"] = folder
    with open(f"{folder}/ray_bootstrap_config.yaml", "w") as file:
        file.write("provider: {type: local}")
    import ray

    remote = cache(ray.remote)
    with ray.init(num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1"):
        yield partial(_tasks, lambda fn, *args: remote(fn).remote(*args), ray.get)


@contextmanager
def disk(folder: str) -> Iterator[Run]:
    """The workload in one process, with nothing added but writing and syncing each array."""

    def submit(fn: Callable, *args: object) -> object:
        result = fn(*args)
        if not isinstance(result, float):
            with open(f"{folder}/{result[0]}", "wb") as file:
                file.write(result.data)
                file.flush()
                os.fsync(file.fileno())
        return result

    yield partial(_tasks, submit, lambda result: result)


def _stored_bytes(folder: str) -> int:
    return sum(
        os.path.getsize(f"{at}/{name}") for at, _, names in os.walk(folder) for name in names
    )


def main(who: str, shape: str, length: int, folder: str) -> None:
    with globals()[who](folder) as run:
        for value in (1000, 2000, 3000):  # until both workers have started and imported NumPy
            run("shared", 10, value)
        seconds = timed(lambda: run(shape, length, 1), expect=arrays.expected(shape, length, 1))
    stored_bytes = _stored_bytes(folder) if who == "localworld" else 0
    print(json.dumps({"seconds": seconds, "stored_bytes": stored_bytes}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
