"""Workflows that wait for hooks and webhooks."""

import asyncio

import localworld as lw
from tests.behaviour.flows import Order, hold, identity


@lw.workflow
async def collect(token, count=1, options=None):
    hook = await lw.hook(token, **options or {})
    lw.set_attributes({"token": hook.token})
    return [await hook.receive() for _ in range(count)]


@lw.workflow
async def try_to_claim(token):
    try:
        await lw.hook(token)
    except lw.HookConflict as conflict:
        return conflict.run_id
    return "claimed"


@lw.workflow
async def claim_twice(token, force):
    first = await lw.hook(token)
    try:
        await lw.hook(token, force=force)
        await first.receive()
    except (lw.HookConflict, lw.HookForceClaimed) as error:
        return type(error).__name__, error.run_id


@lw.workflow
async def drain_later(token, go):
    """Leaves payloads waiting until `go` is resumed, and then takes them until it is robbed."""
    hook, seen = await lw.hook(token), []
    await (await lw.hook(go)).receive()
    try:
        async for payload in hook:
            if payload == "stop":
                return seen, None
            seen.append(payload)
    except lw.HookForceClaimed as claimed:
        return seen, claimed.run_id


@lw.workflow
async def dispose_and_linger(token):
    hook = await lw.hook(token, retain=3600)
    await hook.dispose()
    lw.set_attributes({"disposed": "yes"})
    await lw.sleep(3600)


@lw.workflow
async def take_order(token):
    hook = await lw.hook(token, type=Order)
    return await hook.receive()


@lw.workflow
async def remind(token):
    hook = await lw.hook(token)
    try:
        await asyncio.wait_for(hook.receive(), 0.02)
    except TimeoutError:
        lw.set_attributes({"reminded": "yes"})
    return await hook.receive()


@lw.workflow
async def busy_then_receive(token, trace, gate):
    hook = await lw.hook(token)
    await hold(trace, gate)
    return await hook.receive()


async def published(**options):
    web = await lw.webhook(**options)
    lw.set_attributes({"url": web.url, "token": web.token})
    return web


@lw.workflow
async def listen(count=1, method=None, static=False):
    response = lw.Response(status=201, body=b"thanks", headers={"x-shop": "open"})
    web = await published(method=method, response=response if static else None)
    requests = [await web.receive() for _ in range(count)]
    return [(r.method, r.url, r.headers.get("x-signature"), r.body) for r in requests]


@lw.workflow
async def answer_in_reverse(count):
    web = await published(manual=True)
    requests = [await web.receive() for _ in range(count)]
    for request in reversed(requests):
        body = await identity(str(2 * request.json()["number"]).encode())
        await web.respond(request, lw.Response(status=200, body=body, headers={"x-by": "hand"}))


@lw.workflow
async def never_answer(seconds):
    web = await published(manual=True)
    await web.receive()
    await lw.sleep(seconds)


@lw.workflow
async def hang_up():
    web = await published()
    await web.receive()
    await web.dispose()
    lw.set_attributes({"disposed": "yes"})
    await lw.sleep(3600)


@lw.workflow
async def tally(token, total=0, generation=1):
    """Takes one payload in each history."""
    hook = await lw.hook(token)
    number = await hook.receive()
    if number is None:
        return total, generation
    lw.continue_as_new(token, 10 * total + number, generation + 1)
