"""Workflows that fail until a file exists, for the tests of retry."""

import asyncio
import os

import localworld as lw
from tests.behaviour.flows import append


@lw.step
def retry_work(trace, name):
    append(trace, name)
    return name


@lw.step(retries=0)
def retry_fragile(trace, gate, name="fragile"):
    append(trace, f"{name} {lw.step_info().id} {lw.run_info().id}")
    if not os.path.exists(gate):
        raise OSError("not yet")
    return name


@lw.workflow
async def retry_fan_out(trace, gate, count):
    calls = [retry_work(trace, number) for number in range(count)]
    calls.insert(count // 2, retry_fragile(trace, gate))
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


@lw.workflow
async def retry_stamped(trace, gate):
    def stamp():
        info = lw.run_info()
        return f"{lw.now()} {lw.uuid()} {lw.random().random()} {info.id} {info.started_at}"

    await retry_work(trace, stamp())
    await lw.sleep(3600)
    await retry_work(trace, stamp())
    return await retry_fragile(trace, gate)


@lw.workflow
async def retry_stages(trace, gates):
    for number, gate in enumerate(gates):
        await retry_work(trace, f"work{number}")
        await retry_fragile(trace, gate, f"fragile{number}")
    return "done"


@lw.step
def retry_large(trace, text):
    append(trace, "large")
    return text * 2


@lw.workflow
async def retry_heavy(trace, gate, text):
    doubled = await retry_large(trace, text)
    await retry_fragile(trace, gate)
    return doubled


@lw.workflow
async def retry_parent(trace, gate):
    whole = await retry_heavy(trace, trace, "x")  # the trace exists by then
    return [whole, await retry_stages(trace, [gate])]


@lw.workflow
async def retry_starter(trace, gate, child_id):
    child = await lw.start(retry_collector, child_id, id=child_id)
    await retry_work(trace, f"{child.id} {lw.now()}")
    await retry_fragile(trace, gate)
    return await child.result()


@lw.workflow
async def retry_delegator(trace, gates, child_id):
    child = await lw.start(retry_stages, trace, gates[:1], id=child_id)
    result = await child.result()
    await retry_fragile(trace, gates[1])
    return result, child.id


@lw.workflow
async def retry_abandoner(trace, gate, token):
    child = asyncio.create_task(retry_tidy(trace, token))
    await (await lw.hook(token)).receive()
    await retry_fragile(trace, gate)
    return await child


@lw.workflow
async def retry_tidy(trace, token):
    await retry_work(trace, "begun")
    try:
        return await (await lw.hook(f"{token}-work")).receive()
    except asyncio.CancelledError:
        await (await lw.hook(f"{token}-tidy")).receive()
        await retry_work(trace, "tidied")
        raise


@lw.workflow
async def retry_collector(token):
    return await (await lw.hook(token)).receive()


@lw.workflow
async def retry_inbox(trace, gate, token):
    generated = await lw.hook()
    await retry_work(trace, generated.token)
    seen = []
    async for payload in await lw.hook(token, retain=3600):
        seen.append(await retry_work(trace, payload))
        if payload == "check":
            await retry_fragile(trace, gate)
        elif payload == "end":
            return seen


@lw.workflow
async def retry_undone(trace, gate):
    await retry_work(trace, f"book {lw.uuid()}")
    lw.on_rollback(retry_work, trace, "undo")
    return await retry_fragile(trace, gate)


runners = lw.Runners(
    retry_fan_out,
    retry_stamped,
    retry_stages,
    retry_heavy,
    retry_parent,
    retry_starter,
    retry_delegator,
    retry_abandoner,
    retry_tidy,
    retry_collector,
    retry_inbox,
    retry_undone,
)
