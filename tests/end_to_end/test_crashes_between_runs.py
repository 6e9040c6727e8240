"""SIGKILL of the coordinator while a change spans two runs."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import localworld as lw
from tests.harness import eventually

APP = """
    import asyncio
    import localworld as lw

    @lw.workflow
    async def usurper():
        hook, seen = await lw.hook("throne", force=True), []
        try:
            async for payload in hook:
                if payload == "stop":
                    return seen, None
                seen.append(payload)
        except lw.HookForceClaimed as claimed:
            return seen, claimed.run_id

    @lw.step
    def one():
        return 1

    @lw.workflow
    async def tree(depth):
        if not depth:
            return await one()
        detached = await lw.start(tree, depth - 1)
        return sum(await asyncio.gather(tree(depth - 1), detached.result()))

    @lw.workflow
    async def relay(taken):
        hook = await lw.hook("baton")
        if (payload := await hook.receive()) == "stop":
            return taken
        lw.continue_as_new([*taken, payload])

    runners = lw.Runners(usurper, tree, relay)
"""

KILLS = 3
pytestmark = pytest.mark.parametrize(
    "commit", ["journal", pytest.param("files", marks=pytest.mark.slow)]
)


def under_kills(project, commit, act, aim=None, inspect=lambda: None):
    """Call `act` over and over, killing each coordinator in the thick of it. Leaves one serving.

    `aim` returns at the moment to kill, which is otherwise left to chance. `inspect` follows it.
    """
    chance, done = random.Random(commit), []

    def keep_acting():
        with suppress(lw.Unavailable):
            while True:
                done.append(act())

    with ThreadPoolExecutor(1) as pool:
        for _ in range(KILLS):
            server = project.serve(f"--commit={commit}", "--workers=1")
            wanted, acting = len(done) + 3, pool.submit(keep_acting)
            eventually(lambda: len(done) >= wanted or acting.done())  # noqa: B023
            aim() if aim else time.sleep(chance.uniform(0, 0.02))
            server.kill()
            acting.result()
            inspect()
    project.serve(f"--commit={commit}", "--workers=1")
    return done


def test_a_forced_takeover_happens_on_both_sides_or_neither(project, commit):
    client, numbers = project.connect(), itertools.count()

    def usurp_and_send():
        client.start("usurper")
        with suppress(lw.HookNotFound):  # only before the first claim
            client.resume("throne", number := next(numbers))
            return number

    def mid_handoff():
        """Returns when one run of a handoff is written, or else after a while."""
        handoff, deadline = project.dir / "hook-handoff.json", time.monotonic() + 1

        def versions():
            return [path.stat().st_ino for path in (project.dir / "runs").glob("*.json")]

        while time.monotonic() < deadline:
            before = versions()
            while handoff.exists() and time.monotonic() < deadline:
                if versions() != before:
                    return

    def each_claim_but_the_first_has_its_loser():
        config = lw.Config(dir=project.dir, workers=0, commit=commit)
        with lw.World.open(config, lw.Runners()) as world:  # with no code, nothing can catch up
            types = Counter(e.type for run in lw.Client(world).runs() for e in run.events())
        assert types["hook_taken"] == max(0, types["hook_created"] - 1)

    aim = mid_handoff if commit == "files" else None  # the journal holds both sides in one entry
    sent = under_kills(project, commit, usurp_and_send, aim, each_claim_but_the_first_has_its_loser)
    runs = list(client.runs())
    eventually(lambda: sum(run.status() != "completed" for run in runs) == 1)
    last = client.hook("throne").run_id
    client.resume("throne", "stop")
    outcomes = {run.id: run.result() for run in runs}

    # Every run was robbed by exactly one other, in one unbroken line that ends with the holder.
    heirs = [heir for _, heir in outcomes.values()]
    (run_id,) = outcomes.keys() - heirs
    line, received = [], []
    while run_id:
        line.append(run_id)
        seen, run_id = outcomes[run_id]
        received += seen
    assert (len(line), line[-1]) == (len(runs), last)
    assert received == sorted(set(received))
    assert set(sent) - {None} <= set(received)


def test_parents_and_children_survive_and_no_child_starts_twice(project, commit):
    client = project.connect()
    roots = under_kills(project, commit, lambda: client.start("tree", 2))
    assert {root.result() for root in roots} == {4}
    eventually(lambda: all(run.status() == "completed" for run in client.runs()))
    depths = Counter(run.info().input["depth"] for run in client.runs())
    assert (depths[1], depths[0]) == (2 * depths[2], 4 * depths[2])


def test_continue_as_new_loses_no_payload_and_repeats_none(project, commit):
    client, numbers = project.connect(), itertools.count()

    def send():
        client.start("relay", [], id="first")
        with suppress(lw.HookNotFound):  # only before the first claim
            client.resume("baton", number := next(numbers))
            return number

    sent = under_kills(project, commit, send)
    eventually(lambda: any(e.type == "hook_created" for e in client.get("first").events()))
    client.resume("baton", "stop")
    taken = client.get("first").result()
    assert taken == sorted(set(taken))
    assert set(sent) - {None} <= set(taken)
