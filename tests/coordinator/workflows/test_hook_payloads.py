"""No acknowledged payload is lost in silence, and none of the wrong type is acknowledged."""

import re

import httpx
import pytest

import localworld as lw
from tests.harness import PATIENCE, eventually

APP = """
    import os
    import time
    from dataclasses import dataclass

    import localworld as lw

    @dataclass
    class Decision:
        approved: bool

    @lw.step(retries=0)
    def need(path):
        open(path).close()

    def hold(name):
        open(f"{name}-reached", "w").close()
        while not os.path.exists(name):
            time.sleep(0.005)

    @lw.workflow
    async def drains():
        hook = await lw.hook("inbox")
        hold("gate")  # the disposal is on its way for as long as the test likes
        await hook.dispose()
        got = [payload async for payload in hook]
        await need("fixed")
        return got

    @lw.workflow
    async def takes_one(sleeps: bool):
        hook = await lw.hook("inbox")
        await lw.sleep(3600)
        first = await hook.receive()
        if sleeps:
            lw.set_attributes({"took": first})
            await lw.sleep(3600)

    @lw.workflow
    async def decides(later: bool = False):
        if later:
            await lw.sleep(3600)
        hook = await lw.hook("decision", type=Decision)
        if not later and os.path.exists("continues"):
            lw.continue_as_new(True)
        return (await hook.receive()).approved

    runners = lw.Runners(drains, takes_one, decides)
"""


def recorded(run, type):
    eventually(lambda: type in [event.type for event in run.events()])


def test_a_payload_that_races_dispose_is_drained_also_by_a_retry(project):
    project.serve()
    client = project.connect()
    run = client.start("drains")
    eventually((project.path / "gate-reached").exists)
    assert client.resume("inbox", "just in time").delivered
    (project.path / "gate").touch()
    with pytest.raises(lw.RunFailed, match="fixed"):
        run.result(PATIENCE)
    with pytest.raises(lw.HookNotFound):
        client.resume("inbox", "too late")
    assert [hook["untaken"] for hook in project.json("show", run.id, "--json")["hooks"]] == [0]
    (project.path / "fixed").touch()
    assert run.retry().result(PATIENCE) == ["just in time"]


@pytest.mark.parametrize("forced", [False, True])
def test_show_and_the_ui_name_what_a_run_ended_without_taking(project, forced):
    server, _, _ = project.serve_http()
    client = project.connect()
    run = client.start("takes_one", forced)
    recorded(run, "wait_created")
    for payload in ("taken", "second <b>", "third"):
        client.resume("inbox", payload)
    assert "without taking" not in project.cli("show", run.id).stdout
    run.wake()
    if forced:
        recorded(run, "attr_set")
        run.cancel(force=True)
    eventually(lambda: run.info().ended_at)

    shown = project.cli("show", run.id).stdout.partition("without taking")[2]
    assert "2 payloads of the hook inbox" in shown and "taken" not in shown
    assert shown.index("second <b>") < shown.index("third")
    with httpx.Client(trust_env=False, follow_redirects=True) as web:
        home = web.get(eventually(lambda: re.search(r"\S+/sign-in\S+", server.log))[0]).url
        page = web.get(home.join("run"), params={"id": run.id}).text
    assert "without taking 2 payloads" in page and "second &lt;b&gt;" in page
    assert project.cli("verify").returncode == 0


def assert_only_a_decision_is_taken(client, run):
    with pytest.raises(lw.InvalidInput, match="aproved"):
        client.resume("decision", {"aproved": True})
    client.resume("decision", {"approved": True})
    run.wake()
    assert run.result(PATIENCE) is True


@pytest.mark.parametrize("since", ["restart", "reload", "continuation"])
def test_a_mistyped_payload_is_refused_when_the_run_is_not_in_memory(project, since):
    server, client = project.serve(), project.connect()
    if since == "continuation":
        (project.path / "continues").touch()
    run = client.start("decides")
    recorded(run, "hook_created")
    if since == "continuation":
        recorded(client.get(eventually(lambda: run.info().continued_as)), "wait_created")
    if since == "reload":
        assert project.cli("reload").returncode == 0
    else:
        server.kill()
        project.serve()
    assert_only_a_decision_is_taken(project.connect(), run)


def test_a_payload_is_not_taken_unchecked(project):
    server, client = project.serve(), project.connect()
    run = client.start("decides")
    recorded(run, "hook_created")
    server.stop()
    project.write(APP.replace('"decision"', '"renamed"'))
    project.serve()
    with pytest.raises(lw.Unavailable, match="does not replay"):
        project.connect().resume("decision", {"approved": True})
    project.write(APP)
    assert project.cli("reload").returncode == 0
    assert_only_a_decision_is_taken(client, run)


def test_a_mistyped_payload_is_refused_by_another_host_and_through_the_database(
    project, postgres_url
):
    first = project.launch("--store", postgres_url)
    eventually(lambda: project.cli("status", "--store", postgres_url).returncode == 0)
    client = project.connect(postgres_url)
    run = client.start("decides")
    recorded(run, "hook_created")
    first.stop()
    with pytest.raises(lw.Unavailable, match="no host"):
        client.resume("decision", {"approved": True})
    project.launch("--store", postgres_url)
    eventually(lambda: project.cli("status", "--store", postgres_url).returncode == 0)
    assert_only_a_decision_is_taken(client, run)


def test_an_appended_event_is_checked_too(project):
    with lw.World.open(
        lw.Config(dir=project.path / "own", workers=1), f"{project.path}/app.py:runners"
    ) as world:
        client = lw.Client(world)
        run = client.start("decides")
        recorded(run, "hook_created")
        with pytest.raises(lw.InvalidInput, match="aproved"):
            world.events.append(
                run.id, "hook_received", subject=client.hook("decision").id, value={"aproved": 1}
            )
        assert_only_a_decision_is_taken(client, run)
