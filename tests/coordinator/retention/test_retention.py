import logging
from functools import partial

import pytest

import localworld as lw
from localworld.backends.files.backend import FilesBackend
from localworld.backends.files.disk import Disk
from localworld.coordinator.retention import policy, sweep
from localworld.errors import Conflict
from tests.harness import eventually


@lw.step
def noisy(size):
    lw.emit("chunk")
    lw.checkpoint(1)
    return "x" * size


@lw.workflow
async def job(size):
    return len(await noisy(size))


@lw.workflow
async def holder(token, retain):
    await lw.hook(token, retain=retain)


@lw.workflow
async def guardian():
    await job(1)
    return await (await lw.hook("guardian")).receive()


@lw.workflow
async def endless(count):
    if count % 5:
        lw.continue_as_new(count + 1)
    if await (await lw.hook(f"at {count}")).receive():
        lw.continue_as_new(count + 1)
    return count


@lw.workflow
async def looping_child():
    return await endless(1)


@lw.workflow
async def unlucky():
    await job(1)
    if not await (await lw.hook("unlucky")).receive():
        raise ValueError("no luck")


@lw.workflow
async def onlooker():
    other = await lw.start(endless, 0, id="other")
    hook = await lw.hook("onlooker")
    await other.result()
    await hook.receive()


RUNNERS = lw.Runners(job, holder, guardian, endless, looping_child, unlucky, onlooker)


@pytest.fixture(params=["journal", "sqlite", "postgres"])
def world(request, tmp_path):
    store = f"sqlite:///{tmp_path}/world.db" if request.param == "sqlite" else None
    if request.param == "postgres":
        store = request.getfixturevalue("postgres_url")
    with lw.World.open(lw.Config(dir=tmp_path, store=store, workers=0), RUNNERS) as world:
        yield world


def prune(world, older_than=0, **options):
    eventually(lambda: not any(world.request("world.status", {}).result()["queue"].values()))
    return world.request("world.prune", {"older_than": older_than, **options}).result()


def await_token(world, token):
    ask = partial(world.request, "hooks.get_by_token", {"token": token})
    eventually(lambda: ask().exception() is None)


def ids(client):
    return {run.id for run in client.runs()}


def test_old_runs_go_and_those_that_are_needed_stay(world):
    client = lw.Client(world)
    client.start(job, 300_000, id="old").result()
    client.start(holder, "kept", 3600, id="retains").result()
    client.start(holder, "lapsed", 0.001, id="lapsed").result()
    parent = client.start(guardian, id="parent")
    await_token(world, "guardian")
    before = ids(client)
    assert prune(world, 3600)["removed"] == 0
    foreseen = prune(world, dry_run=True)
    assert ids(client) == before

    report = prune(world)
    assert report == foreseen | {"dry_run": False}
    assert report["spared"] == {"token": 1, "live": 1, "child": 1}
    assert ids(client) == before - {"old", "lapsed"}
    assert client.hook("kept").run_id == "retains"

    again = client.start(job, 2, id="old")
    assert (again.result(), list(again.stream())) == (2, ["chunk"])
    client.resume("guardian", 1)
    parent.result()
    prune(world)
    assert ids(client) == {"retains"}


def test_a_run_stays_while_one_that_awaited_it_is_live(world):
    client = lw.Client(world)
    other = client.start(endless, 0, id="other")
    watcher = client.start(onlooker)
    await_token(world, "at 0")
    await_token(world, "onlooker")
    client.resume("at 0", False)
    other.result()
    assert prune(world)["spared"] == {"live": 1, "child": 1}
    client.resume("onlooker", 1)
    watcher.result()
    assert prune(world)["removed"] == 2


@pytest.mark.parametrize("workflow", [endless.bind(1), looping_child.bind()], ids=["own", "child"])
def test_a_loop_keeps_only_its_ends_and_can_still_be_followed(world, workflow, monkeypatch):
    monkeypatch.setattr(policy, "LINKS_PER_BATCH", 2)
    client = lw.Client(world)
    first, sizes = client.start(workflow, id="first"), set()
    for count in (5, 10):
        await_token(world, f"at {count}")
        assert prune(world, dry_run=True)["removed"] == prune(world)["removed"] >= 3
        sizes.add((len(ids(client)), len(list(first.events()))))
        client.resume(f"at {count}", count < 10)
    assert len(sizes) == 1
    assert first.result() == 10
    prune(world)
    assert ids(client) == set()


def test_a_finished_loop_goes_whole_and_holds_up_no_other_run(world):
    client = lw.Client(world)
    client.start(job, 1).result()
    first = client.start(endless, 1)
    await_token(world, "at 5")
    client.resume("at 5", False)
    first.result()
    events = sum(len(list(run.events())) for run in client.runs())
    report = prune(world)
    assert (report["removed"], report["events"], ids(client)) == (6, events, set())


def test_a_batch_that_is_refused_leaves_a_loop_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "RUNS_PER_BATCH", 1)
    remove, refusals = FilesBackend.remove, [Conflict("another host was first")]

    def refuse_once(*arguments):
        if refusals:
            raise refusals.pop()
        remove(*arguments)

    monkeypatch.setattr(FilesBackend, "remove", refuse_once)
    with lw.World.open(lw.Config(dir=tmp_path, workers=0), RUNNERS) as world:
        client = lw.Client(world)
        first = client.start(endless, 1)
        await_token(world, "at 5")
        client.resume("at 5", False)
        first.result()
        assert prune(world)["removed"] == 0
        assert first.result() == 5
        assert prune(world)["removed"] == 5


def test_a_live_retry_keeps_the_run_it_draws_on_and_its_children(world):
    client = lw.Client(world)
    failed = client.start(unlucky)
    await_token(world, "unlucky")
    failed.cancel(force=True)
    retry = failed.retry()
    await_token(world, "unlucky")
    assert prune(world)["spared"] == {"retry": 1, "child": 1, "live": 1}
    client.resume("unlucky", True)
    retry.result()
    assert prune(world)["removed"] == 3


def test_retain_prunes_unasked(tmp_path):
    with lw.World.open(lw.Config(dir=tmp_path, workers=0, retain=0.1), RUNNERS) as world:
        client = lw.Client(world)
        client.start(holder, "token", None)
        eventually(lambda: not ids(client))


def test_low_space_is_in_the_status_and_once_in_the_log(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Disk, "space", lambda _: (10**6, 10**9))
    monkeypatch.setattr("localworld.coordinator.retention.pruning._LOOK_EVERY_SECONDS", 0)
    caplog.set_level(logging.WARNING, "localworld")
    with lw.World.open(lw.Config(dir=tmp_path, workers=0), RUNNERS) as world:
        lw.Client(world).start(job, 1).result()
        status = world.request("world.status", {}).result()
    assert status["healthy"] and "1 MB of 1,000 MB" in status["warning"]
    assert caplog.text.count("disk space is low") == 1
