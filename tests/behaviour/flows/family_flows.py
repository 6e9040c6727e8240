"""Workflows that start other workflows."""

import asyncio

import localworld as lw
from tests.behaviour import flows


@lw.workflow
async def tree(depth):
    if not depth:
        return await flows.double(1)
    return sum(await asyncio.gather(tree(depth - 1), tree(depth - 1)))


@lw.workflow
async def guardian():
    try:
        await flows.raising()
    except lw.RunFailed as error:
        return error.run_id, error.type_name, error.message, error.caused_by(ValueError)


@lw.workflow
async def nested_tidy(trace):
    try:
        await flows.tidy(trace)
    finally:
        await flows.note(trace, "parent cleaned up")


@lw.workflow
async def bereaved(child_id):
    child = await lw.start(flows.nap, "seconds", 3600, id=child_id)
    try:
        await child.result()
    except lw.RunCancelled as error:
        return error.run_id


@lw.workflow
async def start_and_leave(trace):
    return (await lw.start(flows.tidy, trace)).id


@lw.workflow
async def start_and_wait(child_id, number):
    try:
        child = await lw.start(flows.add, number, kwargs={"b": 2}, id=child_id)
    except lw.RunExists:
        return "taken"
    return child.id, await child.result()


@lw.workflow
async def give_up_on_child():
    child = asyncio.create_task(flows.nap("seconds", 3600))
    await lw.sleep(3600)
    child.cancel()
    await asyncio.wait([child])
    return child.cancelled()


@lw.workflow
async def countdown(number):
    await flows.identity(number)
    if number:
        lw.continue_as_new(number - 1)
    return "lift-off"


@lw.workflow
async def watch_countdown():
    return await countdown(2)
