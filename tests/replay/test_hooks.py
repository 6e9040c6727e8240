import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

import localworld as lw
from localworld import codec
from localworld.model.records import Hook, Step, Wait
from tests.replay.driver import Driver
from tests.replay.flows import twice


@dataclass
class Vote:
    yes: bool


def test_a_claim_records_its_options_and_returns_only_once_it_is_recorded():
    @lw.workflow
    async def flow():
        await lw.hook("t", type=Vote, metadata=(1,), retain=timedelta(hours=1), force=True)

    driver = Driver(flow)
    (claim,) = driver.activate()["commands"]
    assert claim["data"] == {"token": "t", "retain_seconds": 3600, "force": True, "typed": True}
    assert codec.decode(claim["payload"]) == (1,)


def test_a_generated_token_is_secret_and_the_recorded_one_holds():
    @lw.workflow
    async def flow():
        return (await lw.hook()).token

    first, second = Driver(flow).finish(), Driver(flow).finish()
    assert first.result == first.log[2].data["token"] != second.result
    assert len(first.result) == 40


def test_a_held_token_raises():
    @lw.workflow
    async def flow():
        try:
            await lw.hook("t")
        except lw.HookConflict as conflict:
            return conflict.token, conflict.run_id

    driver = Driver(flow)
    driver.held["t"] = "other"
    assert driver.finish().result == ("t", "other")


def test_payloads_wait_in_order_and_a_takeover_comes_after_them():
    @lw.workflow
    async def flow():
        hook, got = await lw.hook("t"), []
        await twice(1)
        try:
            async for value in hook:
                got.append(value)
        except lw.HookForceClaimed as error:
            await hook.dispose()
            return got, error.run_id

    driver = Driver(flow).advance().resume(1).resume(None).resume({2})
    driver.take_token(*driver.open(Hook))
    assert driver.finish().result == ([1, None, {2}], "thief")
    assert "hook_disposed" not in driver.commands


def test_a_receive_that_is_cancelled_as_its_payload_arrives_consumes_nothing():
    @lw.workflow
    async def flow():
        hook = await lw.hook()
        first, second, third = (asyncio.create_task(hook.receive()) for _ in range(3))
        await lw.sleep(1)
        first.cancel()
        return await second, await third

    driver = Driver(flow).advance()
    driver.settle(*driver.open(Wait))
    assert driver.resume("a").resume("b").advance().result == ("a", "b")

    @lw.workflow
    async def woken_then_cancelled():
        hook = await lw.hook()

        async def take_one_and_cancel_the_next():
            value = await hook.receive()
            await hook.dispose()  # wakes the next receiver
            tasks[1].cancel()
            return value

        tasks = [asyncio.create_task(take_one_and_cancel_the_next())]
        tasks += [asyncio.create_task(hook.receive()) for _ in range(2)]
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        return [type(outcome).__name__ for outcome in outcomes]

    driver = Driver(woken_then_cancelled).advance().resume("a").advance()
    assert driver.result == ["str", "CancelledError", "UsageError"]


def test_disposal_ends_iteration_after_what_had_arrived():
    @lw.workflow
    async def flow():
        hook = await lw.hook()
        await twice(1)
        await hook.dispose()
        await hook.dispose()
        await twice(2)
        return [value async for value in hook]

    driver = Driver(flow).advance().resume("early")
    driver.settle(*driver.open(Step))
    commands = driver.activate()["commands"]
    driver.resume("late").record(commands)
    assert driver.finish().result == ["early", "late"]
    assert driver.commands.count("hook_disposed") == 1


def test_a_run_under_the_first_rules_replays_its_disposals_and_loses_nothing_from_now_on():
    @lw.workflow
    async def flow():
        got = []
        for _ in range(2):
            hook = await lw.hook()
            await hook.dispose()
            await twice(1)
            got.append([value async for value in hook])
        return got

    driver = Driver(flow, started={"rules": 1})
    driver.record(driver.activate()["commands"])
    # As the first rules recorded it: the disposal with no marker, and the step with it.
    (hook,) = driver.open(Hook)
    driver.resume("lost").append("hook_disposed", hook.id, command=True)
    driver.restart().advance().settle(*driver.open(Step))
    driver.record(driver.activate()["commands"])
    commands = driver.activate()["commands"]
    driver.resume("kept").record(commands)
    assert driver.finish().result == [[], ["kept"]]


@pytest.mark.parametrize("held", [{}, {"t": "other"}])
def test_a_claim_that_is_cancelled_keeps_no_token(held):
    @lw.workflow
    async def flow():
        claim = asyncio.create_task(lw.hook("t"))
        await asyncio.sleep(0)
        claim.cancel()
        await lw.sleep(1)

    driver = Driver(flow)
    driver.held = held
    assert driver.advance().open(Hook) == []
    assert driver.finish().result is None


@lw.workflow
async def voting():
    hook = await lw.hook("t", type=list[Vote])
    try:
        await hook.receive()
    except lw.InvalidInput as error:
        return str(error), await hook.receive()


def test_a_type_converts_and_a_misfit_fails_one_receive():
    driver = Driver(voting).advance().resume([{"yes": "no"}]).resume([{"yes": True}])
    problem, votes = driver.advance().result
    assert "[0].yes: expected bool" in problem
    assert votes == [Vote(True)]


def test_fit_answers_from_the_moment_that_the_claim_is_recorded():
    driver = Driver(voting)
    driver.record(driver.activate()["commands"])
    (hook,) = driver.open(Hook)
    for _ in range(2):
        assert driver.replayer.fit("run", hook.id, b"[]")
        with pytest.raises(lw.InvalidInput, match="expected list"):
            driver.replayer.fit("run", hook.id, b"5")
        driver.advance()
    assert not driver.replayer.fit("run", "hook_other", b"5")
    assert not driver.restart().replayer.fit("run", hook.id, b"5")


def test_a_payload_whose_class_is_gone_stalls():
    @lw.workflow
    async def flow():
        await (await lw.hook()).receive()

    driver = Driver(flow).advance()
    gone = codec.encode(Vote(True)).replace(b"Vote", b"Vanished")
    driver.append("hook_received", driver.open(Hook)[0].id, payload=gone)
    assert "Vanished" in driver.replay()["stall"]


def test_a_placeholder_is_ignored():
    driver = Driver(voting, started=None)
    driver.append("hook_created", "hook_kept", {"token": "t", "reserved": True})
    driver.resume("kept")
    driver.take_token(*driver.open(Hook))
    driver.append("run_started", data={"python": "3.11", "rules": 1})
    assert driver.advance().resume(1).resume([]).advance().result[1] == []


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        (lambda: lw.hook("u"), "has the hook 't', but the code gives the hook 'u'"),
        (lambda: lw.hook(), "gives a hook with a generated token"),
        (lambda: lw.webhook(), "gives a webhook"),
    ],
)
def test_another_claim_stalls(claim, words):
    @lw.workflow(name="voting")
    async def changed():
        await claim()

    assert words in Driver(voting).advance().replay(lw.Runners(changed))["stall"]


def test_a_manual_webhook_answers_each_request_once():
    @lw.workflow
    async def flow():
        web = await lw.webhook(method="post", manual=True)
        first, second = await web.receive(), await web.receive()
        await web.respond(second, lw.Response(201, "é", {"X-Id": "7"}))
        await web.respond(first, lw.Response())
        with pytest.raises(lw.UsageError, match="answered already"):
            await web.respond(first, lw.Response())
        return web.url, first

    headers = [["Accept", "a"], ["accept", "b"]]
    sent = {"method": "POST", "url": "/x?y", "headers": headers, "body": b'{"n": 1}'}
    driver = Driver(flow).advance().resume(sent).resume(sent).advance()
    created, (url, request) = driver.log[2].data, driver.result
    assert created["webhook"] == {"method": "POST", "manual": True, "url": url}
    assert (request.url, request.headers["ACCEPT"], request.json()) == ("/x?y", "a, b", {"n": 1})
    assert request.headers == {"accept": "a, b"}
    assert [(e.data["request_slot"], codec.decode(e.payload)) for e in driver.log[5:7]] == [
        (5, {"status": 201, "headers": [["X-Id", "7"]], "body": "é".encode()}),
        (4, {"status": 200, "headers": [], "body": b""}),
    ]


def test_a_static_response_is_recorded_with_the_webhook():
    @lw.workflow
    async def flow():
        web = await lw.webhook(response=lw.Response(body=b"ok"))
        await web.respond(await web.receive(), lw.Response())

    driver = Driver(flow).finish()
    assert codec.decode(driver.log[2].payload)["body"] == b"ok"
    assert "manual=True" in driver.error
