"""SIGKILL of the coordinator."""

import itertools
import random
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import localworld as lw
from tests.harness import alive, eventually, lines

APP = """
    import asyncio, os, subprocess, sys, time
    import localworld as lw

    @lw.step
    def square(number):
        info = lw.step_info()
        with open("executions", "a") as file:
            file.write(f"{os.environ['LIFE']} {os.getpid()} {info.run_id}/{info.id}\\n")
        time.sleep(0.015)
        return number * number

    @lw.workflow
    async def squares(start):
        total = sum(await asyncio.gather(*(square(start + n) for n in range(4))))
        await lw.sleep(0.02)
        return await square(await square(total))

    @lw.step
    def hog():
        if os.path.exists("children"):
            return "second try"
        sleeper = [sys.executable, "-c", "import time; time.sleep(100)"]
        children = [subprocess.Popen(sleeper, start_new_session=own) for own in (False, True)]
        with open("children", "w") as file:
            file.write("".join(f"{child.pid}\\n" for child in children))
        sum(range(10**10))  # one call into C, which keeps the GIL

    @lw.workflow
    async def hogging():
        return await hog()

    runners = lw.Runners(squares, hogging)
"""

KILLS = 6
RUNS_PER_LIFE = 3


def expected(start):
    return sum((start + n) ** 2 for n in range(4)) ** 4


def executions(project):
    """(life of the coordinator, worker's pid, step) for each time that a step began."""
    return [tuple(line.split()) for line in lines(project.path / "executions")]


@pytest.mark.parametrize("commit", ["journal", pytest.param("files", marks=pytest.mark.slow)])
def test_acknowledged_runs_survive_kills_and_only_steps_in_flight_run_twice(project, commit):
    chance, client, acknowledged = random.Random(commit), project.connect(), {}
    numbers = itertools.count()

    def start_a_run():
        start = next(numbers)
        acknowledged[start] = client.start("squares", start)

    for life in map(str, range(KILLS)):
        if int(life) % 4 == 3:  # somewhere in start-up and recovery
            server = project.launch("--commit", commit, env={"LIFE": life})
            time.sleep(chance.uniform(0.1, 0.8))
            assert server.kill() == -signal.SIGKILL
            continue
        server = project.serve("--commit", commit, env={"LIFE": life})
        for _ in range(RUNS_PER_LIFE):
            start_a_run()
        eventually(lambda life=life: life in {each[0] for each in executions(project)})
        time.sleep(chance.uniform(0, 0.15))
        with ThreadPoolExecutor() as threads:
            racing = threads.submit(start_a_run)
            time.sleep(chance.uniform(0, 0.01))
            assert server.kill() == -signal.SIGKILL
        with suppress(lw.Unavailable):
            racing.result()

    project.serve("--commit", commit, env={"LIFE": "last"})
    for start, run in acknowledged.items():
        assert run.result(timeout=60) == expected(start)
        assert [step.attempt for step in run.steps()] == [1] * 6

    history = executions(project)
    workers_of, steps_of = defaultdict(list), defaultdict(list)
    for life, pid, step in history:
        workers_of[step].append((life, pid))
        steps_of[life, pid].append(step)
    repeated = {step: workers for step, workers in workers_of.items() if len(workers) > 1}
    assert repeated, "no kill hit a running step"
    for workers in repeated.values():
        assert len({life for life, _ in workers}) == len(workers)
    # A kill costs a worker only its last steps: the one in hand, and the 50 ms that await a sync.
    for worker, steps in steps_of.items():
        lost = [workers_of[step][-1] != worker for step in steps]
        assert lost == sorted(lost)
        assert sum(lost) <= 5


def test_workers_and_their_children_die_with_the_coordinator(project):
    server = project.serve()
    run = project.connect().start("hogging")
    eventually(lambda: len(lines(project.path / "children")) == 2)
    family = server.descendants()
    assert set(map(int, lines(project.path / "children"))) < {process.pid for process in family}
    server.kill()
    try:
        eventually(lambda: not any(map(alive, family)), timeout=10)
    finally:
        for process in filter(alive, family):
            process.kill()  # psutil first checks that the pid is still the same process
    project.serve()
    assert run.result() == "second try"


def test_a_waiting_client_gets_its_result_across_a_restart(project):
    server = project.serve(env={"LIFE": "first"})
    run = project.connect().start("squares", 2, delay=1)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(run.result, timeout=60)
        assert run.id in [each.id for each in project.connect().runs()]
        server.kill()
        project.serve(env={"LIFE": "second"})
        assert waiting.result() == expected(2)
