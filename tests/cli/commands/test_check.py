import json

import pytest

import localworld as lw
from tests.harness import eventually, snapshot

TOKEN = "a-token-for-this-test"
FLAGS = ("--workers", "1", "--listen", "127.0.0.1:0", "--token", TOKEN)
APP = """
import os
import localworld as lw

print("importing")

@lw.step(retries=100, backoff=(3600, 3600))
def pack(item):
    if item == "stuck":
        raise OSError("out of boxes")

@lw.step
def label(item): ...

@lw.workflow
async def order(item):
    print("in the workflow")
    await pack(item)
    await lw.sleep(86400)

@lw.workflow
async def sets():
    await label(list({"a", "b", "c", "d", "e", "f", "g", "h"}))
    await lw.sleep(86400)

runners = lw.Runners(order, sets)
"""


def wait_for_event(run, type):
    eventually(lambda: any(event.type == type for event in run.events()))


@pytest.fixture
def server(project):
    server, client = project.serve(*FLAGS), project.connect()
    wait_for_event(client.start("order", "book", id="asleep"), "wait_created")
    wait_for_event(client.start("order", "stuck", id="retrying"), "step_retrying")
    wait_for_event(client.start("sets", id="sets"), "wait_created")
    client.start("order", "lamp", id="delayed", delay=86400)
    client.start("order", "vase", id="ended", delay=86400).cancel()
    return server


def stalls(project, source, *flags):
    project.write(source, "new.py")
    done = project.cli("check", "new:runners", "--json", *flags, env={"PYTHONHASHSEED": "7"})
    report = json.loads(done.stdout)
    assert (report["checked"], done.returncode) == (4, 1 if report["stalls"] else 0), done.stderr
    return {stall["id"]: stall["reason"] for stall in report["stalls"]}


def test_it_names_the_runs_that_would_stall_served_or_not_and_changes_nothing(project, server):
    changed = APP.replace("await pack(item)", "await label(item)")
    served = stalls(project, changed)
    assert list(served) == ["asleep", "retrying"]
    assert "the history has step pack, but the code gives step label" in served["asleep"]
    assert project.connect().get("asleep").status() == lw.RunStatus.RUNNING
    url = project.json("status", "--json")["url"]
    assert stalls(project, changed, "--url", url, "--token", TOKEN) == served
    server.stop()
    before = snapshot(project.dir)
    done = project.cli("check", "new:runners")
    assert done.stdout.startswith("asleep (order) would stall:\n  at event ")
    assert "2 would stall" in done.stderr
    done = project.cli("check", "app:runners")
    assert (done.returncode, done.stdout) == (0, "Checked 4 live runs: none would stall.\n")
    assert "in the workflow" not in done.stderr
    assert snapshot(project.dir) == before


def test_it_judges_each_kind_of_change(project, server):
    patched = 'if lw.patched("label"):\n        await label(item)\n    await pack(item)'
    assert stalls(project, APP.replace("await pack(item)", patched)) == {}

    found = stalls(project, APP.replace("order(item)", "order(item, count)"))
    assert list(found) == ["asleep", "retrying", "delayed"]
    assert "does not fit workflow order" in found["delayed"]

    found = stalls(project, APP.replace("Runners(order, sets)", "Runners(order)"))
    assert list(found) == ["sets"]

    found = stalls(
        project, APP.replace('print("in the workflow")', "item == 'book' and os._exit(3)")
    )
    assert found == {"asleep": "the workflow worker would die in this run: exited with code 3"}

    # The workflow replays, but a worker cannot tell which `pack` the waiting step means.
    project.write("import localworld as lw\n@lw.step\ndef pack(): ...", "other.py")
    project.write("")
    found = stalls(project, "import other\n" + APP)
    assert list(found) == ["retrying"]
    assert "step pack cannot run" in found["retrying"]


def test_a_schedule_whose_args_do_not_fit_is_refused(project):
    with lw.World.open(lw.Config(dir=project.dir)):
        pass
    scheduled = '@lw.workflow(schedule=lw.Cron("0 2 * * *", args=(1, 2)))\nasync def order'
    project.write(APP.replace("@lw.workflow\nasync def order", scheduled))
    done = project.cli("check", "app:runners")
    assert (done.returncode, done.stdout) == (1, "")
    assert "the schedule of workflow order has args that do not fit" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_app_that_does_not_load_gets_its_own_traceback(project):
    with lw.World.open(lw.Config(dir=project.dir)):
        pass
    project.write("1 / 0")
    done = project.cli("check", "app:runners")
    assert (done.returncode, done.stdout) == (1, "")
    assert "ZeroDivisionError" in done.stderr
    assert "localworld/" not in done.stderr
