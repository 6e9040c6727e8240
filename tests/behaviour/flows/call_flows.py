"""Workflows that ask for what cannot be had."""

import asyncio
from enum import Enum, StrEnum

import localworld as lw


class Tag(StrEnum):
    OWNER = "owner"


class Team(str, Enum):  # noqa: UP042 (its str() is not its value)
    BLUE = "blue"


@lw.workflow
async def tagged_by_enums():
    lw.set_attributes({Tag.OWNER: Team.BLUE, Team.BLUE: Tag.OWNER})
    return (await lw.hook(Tag.OWNER + lw.run_info().id)).token


@lw.workflow
async def doubled(n: int, pair: tuple[int, int] = (0, 0)):
    return n * 2, pair


@lw.workflow
async def passes_text(how: str, n: int = 0):
    try:
        if how == "await":
            await doubled("ab")
        elif how == "start":
            await lw.start(doubled, "ab")
        else:
            lw.continue_as_new(how, "ab")
    except lw.InvalidInput as error:
        return str(error), await doubled(2, [3, 4])


@lw.workflow(concurrency=1)
async def own_child(how: str):
    if how == "await":
        await own_child("leaf")
    elif how == "through":
        await go_between()
    elif how == "result through":
        await (await lw.start(go_between)).result()
    elif how != "leaf":
        child = await lw.start(own_child, "leaf")
        return await child.result() if how == "result" else child.id
    return how


@lw.workflow
async def go_between():
    return await own_child("leaf")


@lw.workflow(concurrency=2)
async def two_at_once(token: str | None):
    if token:
        await (await lw.hook(token)).receive()
        return await asyncio.gather(two_at_once(None), return_exceptions=True) == ["leaf"]
    return "leaf"
