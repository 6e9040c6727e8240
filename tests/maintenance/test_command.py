"""`localworld migrate` on Worlds that real coordinators left, and then go on with."""

import json
import sys

import pytest

import localworld as lw
from localworld.maintenance.migration import migrate
from localworld.model.records import Note
from tests.backends.story import state_after, story
from tests.harness import PATIENCE, ROOT, lines, snapshot
from tests.maintenance import flows
from tests.maintenance.stores import KINDS, everything, filled, flags, to
from tests.maintenance.verify.test_verify import cli

CRASHING = """
import os, signal, sys
import localworld as lw
from tests.harness import eventually, lines
from tests.maintenance import flows

flag, where, trace = sys.argv[1:]
with lw.World.open(lw.Config(**{flag[2:]: where}, workers=0), flows.runners) as world:
    client = lw.Client(world)
    client.start(flows.large, trace, id="ended").result()
    run = client.start(flows.everything, trace, id="live", attributes={"k": "v"})
    eventually(lambda: "held" in lines(trace))
    client.resume("door", "first", key="once")
    os.kill(os.getpid(), signal.SIGKILL)
"""

STOPPING = """
import os, signal, sys
from localworld.cli import main
from localworld.maintenance import copying, migration

copying.BATCH_ITEMS, migration.ITEMS_PER_REPORT = 7, 10
at, migrate = sys.argv.pop(1), migration.migrate

def stop(stage, done):
    if stage == at and done:
        os.kill(os.getpid(), signal.SIGKILL)

migration.migrate = lambda source, target, _: migrate(source, target, stop)
main()
"""


@pytest.mark.parametrize("old", KINDS)
def test_live_runs_finish_in_a_copy_on_each_other_backend(project, place, tmp_path, old):
    source, trace = place(old), tmp_path / "trace"
    script = project.write(CRASHING, "crash.py")
    crashed = project.execute(
        sys.executable, script, *flags(source), trace, env={"PYTHONPATH": str(ROOT)}
    )
    assert crashed.returncode == -9, crashed.stderr
    if old == "postgres":
        expire_hosts(source)
    assert lines(trace) == ["made", "made", "held"]
    before = everything(source), snapshot(tmp_path / "world0")
    for target in [place(new) for new in KINDS if new != old]:
        done = json.loads(cli("migrate", *flags(source), *to(target), "--json").stdout)
        assert (done["runs"], done["live_runs"]) == (3, 2)
        trace.unlink()
        finish(target, trace)
    assert (everything(source), snapshot(tmp_path / "world0")) == before


def finish(target, trace):
    with lw.World.open(target, flows.runners) as world, lw.Client(world) as client:
        assert client.get("ended").result() == flows.LARGE
        (run,) = client.runs(attributes={"k": "v"})
        run = client.get(run.id)
        client.resume("door", "repeated", key="once")
        client.resume("door", "second")
        (child,) = client.runs(workflow="nap")
        client.get(child.id).wake()
        assert run.result(PATIENCE) == [len(flows.LARGE), "saved", "first", "second", "rested"]
        assert list(run.stream()) == ["before", "after"]
        newest = client.start(flows.large, trace)
        newest.result(PATIENCE)
        assert next(iter(client.runs())).id == newest.id
    assert lines(trace) == ["resumed", "made"]


def expire_hosts(config):
    """In place of waiting out the dead host's lease."""
    import psycopg

    with psycopg.connect(config.store) as db:
        db.execute("UPDATE localworld_hosts SET seen_at = 0")


@pytest.mark.parametrize(
    ("kind", "stage"),
    [*((kind, "Copying") for kind in KINDS), ("directory", "Reading the source")],
)
def test_a_killed_migration_leaves_a_target_that_nothing_uses(project, place, kind, stage):
    source, target = filled(place("sqlite"), story()), place(kind)
    command = ["migrate", *flags(source), *to(target)]
    killed = project.execute(sys.executable, project.write(STOPPING, "stop.py"), stage, *command)
    assert killed.returncode == -9, killed.stderr
    left = everything(target).keys()
    assert {"a", (Note, ("migration",))} <= left
    assert ("b" in left) == (stage != "Copying")
    with pytest.raises(lw.LocalWorldError, match="migrat"), lw.World.open(target, flows.runners):
        pass
    listing = cli("runs", *flags(target))
    assert (listing.exit_code, listing.stdout) == (1, "")
    assert "migrat" in listing.stderr
    migrate(source, target)
    assert everything(target) == state_after(story())


@pytest.mark.parametrize(
    "target", ["", "postgres:/u:hunter2@h/db", "mysql://u:hunter2@h/db", "host=h password=hunter2"]
)
def test_a_mistyped_target_does_not_become_a_directory(project, monkeypatch, target):
    monkeypatch.chdir(project.path)
    filled(lw.Config(dir=project.dir), story())
    done = cli("migrate", "--to", target)
    assert done.exit_code == 2
    assert "--to" in done.stderr and "hunter2" not in done.stderr
    assert list(project.path.iterdir()) == [project.dir]
