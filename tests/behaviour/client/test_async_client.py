"""The same operations with `await`."""

import asyncio

import pytest

import localworld as lw
from tests.behaviour import flows
from tests.behaviour.flows import hook_flows, stream_flows
from tests.behaviour.waits import claimed, recorded


@pytest.fixture
def run_async(door):
    async def main(scenario):
        async with door.connect_async() as client:
            await scenario(client)

    return lambda scenario: asyncio.run(main(scenario))


def test_runs_are_started_awaited_inspected_and_listed(run_async, unique):
    async def scenario(client):
        starts = [client.start(flows.add, n, attributes={"batch": unique}) for n in range(5)]
        runs = await asyncio.gather(*starts)
        assert await asyncio.gather(*(run.result() for run in runs)) == [10, 11, 12, 13, 14]
        run = await client.get(runs[0].id)
        assert (await run.status(), (await run.info()).output) == ("completed", 10)
        assert [step.name for step in await run.steps()] == ["identity"]
        assert (await run.events())[-1].type == "run_completed"
        listed = [each.id async for each in client.runs(attributes={"batch": unique})]
        assert sorted(listed) == sorted(run.id for run in runs)

    run_async(scenario)


def test_errors_are_the_same(run_async, unique):
    async def scenario(client):
        with pytest.raises(lw.RunNotFound):
            await client.get(unique)
        with pytest.raises(lw.HookNotFound):
            await client.resume(unique, 1)
        with pytest.raises(lw.RunFailed, match="bad plan"):
            await (await client.start(flows.raising)).result()
        run = await client.start(flows.add, 1, delay=3600)
        with pytest.raises(TimeoutError):
            await run.result(timeout=0.01)
        await run.cancel()
        with pytest.raises(lw.RunCancelled):
            await run.result()

    run_async(scenario)


def test_a_wait_blocks_nothing_and_can_be_given_up(run_async, client, unique):
    claimed(client, unique, client.start(hook_flows.collect, unique, id=unique))

    async def scenario(client):
        run = await client.get((await client.hook(unique)).run_id)
        patient, impatient = (asyncio.create_task(run.result()) for _ in range(2))
        assert await run.status() == "running"
        impatient.cancel()
        await client.resume(unique, "yes")
        assert await patient == ["yes"]

    run_async(scenario)


def test_wake(run_async, client):
    sleeper = client.start(flows.nap, "seconds", 3600)
    recorded(sleeper, "wait_created")

    async def scenario(client):
        await (await client.get(sleeper.id)).wake()

    run_async(scenario)
    assert sleeper.result()


def test_a_stream_is_read_live(run_async, gate):
    async def scenario(client):
        run, seen = await client.start(stream_flows.live, gate), []
        async for value in run.stream():
            seen.append(value)
            gate.touch()
        assert seen == ["before", "after"]
        assert [chunk.index async for chunk in run.chunks(start=-1)] == [1]

    run_async(scenario)
