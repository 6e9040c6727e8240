import json
import os
import shutil
import sqlite3
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

import psycopg
import pytest
from click.testing import CliRunner

import localworld as lw
from localworld import codec
from localworld.backends.files.records.layout import stem
from localworld.cli.group import localworld
from localworld.maintenance import contents
from localworld.maintenance.verify.verification import verify
from localworld.model.records import Delivery, Step
from tests.harness import PATIENCE, eventually, snapshot
from tests.maintenance import busy_flows as flows
from tests.maintenance.stores import KINDS, everything, flags, opened


def held_by(client, token):
    with suppress(lw.HookNotFound):
        return client.hook(token).run_id


def use_everything(config):
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        waiting = client.start(flows.waiting, id="live")
        client.start(flows.count, 1, id="later", delay=3600)
        client.start(flows.count, 3, id="count").result(PATIENCE)
        client.start(flows.family, id="family").result(PATIENCE)
        for name in ("loser", "taker"):
            run = client.start(flows.holder, "t", True, 3600, id=name)
            eventually(lambda name=name: held_by(client, "t") == name)
        whole = codec.encode(flows.LARGE)  # with no blob, and so stored as a large payload
        world.request("hooks.resume", {"token": "t", "payload": whole, "key": "once"}).result()
        run.result(PATIENCE)
        client.start(flows.relay, 1, id="x" * 100)
        eventually(lambda: held_by(client, "baton"))
        client.resume("baton", 1)
        eventually(lambda: held_by(client, "baton") not in (None, "x" * 100))
        flows.MENDED.clear()
        with pytest.raises(lw.RunFailed):
            (run := client.start(flows.retried)).result(PATIENCE)
        flows.MENDED.append(True)
        run.retry().result(PATIENCE)
        eventually(lambda: "step_retrying" in [event.type for event in waiting.events()])
        eventually(lambda: [r for r in client.runs(workflow="nap") if len(list(r.events())) > 2])
    return config


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    return use_everything(lw.Config(dir=tmp_path_factory.mktemp("used"), workers=0, grace=0))


@pytest.fixture
def world(used, tmp_path):
    return replace(used, dir=shutil.copytree(used.dir, tmp_path / "copy"))


def cli(*words):
    return CliRunner().invoke(localworld, [str(word) for word in words], catch_exceptions=False)


def finish(config):
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        run = client.get("live")
        client.resume("door", None)
        run.cancel()
        with pytest.raises(lw.RunCancelled):
            run.result(PATIENCE)


def comparable(config):
    """A rebuilt delivery may have a new ID and slot."""
    found = everything(config)
    queue = [found.pop(key) for key in list(found) if key[0] is Delivery]
    return found, sorted((d.run_id, d.kind, d.subject or "", d.not_before) for d in queue)


def test_a_world_that_used_every_feature_is_clean_and_left_as_it_was(world):
    before = snapshot(world.dir)
    done = verify(world)
    assert (done.ok, done.damage, done.runs) == (True, [], 14)
    assert verify(world, repair=True) == done
    assert snapshot(world.dir) == before


def test_a_directory_without_its_version_file_is_told_what_it_is(world, tmp_path):
    def refusal(folder):
        before = snapshot(folder)
        commands = ["verify --repair", "prune --older-than 0", f"backup {tmp_path}-copy"]
        done = [cli(*command.split(), "--dir", folder) for command in commands]
        assert [each.exit_code for each in done] == [1, 1, 1]
        assert snapshot(folder) == before
        (message,) = {each.stderr for each in done}
        return message

    (world.dir / "version.json").unlink()
    assert "copy that file from a backup" in refusal(world.dir)
    (world.dir / "incomplete-backup").mkdir()
    assert "a backup that did not finish" in refusal(world.dir)
    assert "there is no World" in refusal(tmp_path)


def stale(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"created_at": 1.0}))


LIVE, COUNT = stem("live"), stem("count")
DERIVED = [
    f"runs/{LIVE}.json",
    f"runs/{COUNT}.json",
    f"runs/{stem('family')}.json",
    f"steps/{COUNT}/*",
    f"waits/{LIVE}/*",
    f"children/{LIVE}/*",
    "hooks/*",
    "receipts/*/*",
    f"tokens/{stem('door')}.json",
    f"tokens/{stem('t')}.json",
    f"streams/{COUNT}/default/meta.json",
]
HARMS = {"lost": lambda path: path.unlink(), "torn": lambda path: path.write_text('{"id":')}


@pytest.mark.parametrize(
    ("patterns", "harm"),
    [
        (DERIVED, HARMS["lost"]),
        (DERIVED, HARMS["torn"]),
        (DERIVED[:7], stale),
        (["index/runs/*/*", "index/live/0*", "index/hooks/*/*"], HARMS["lost"]),
    ],
)
def test_what_is_derived_is_named_and_rebuilt(world, patterns, harm):
    before = snapshot(world.dir)
    files = [min(world.dir.glob(pattern)) for pattern in patterns]
    for file in files:
        harm(file)
    done = verify(world)
    assert not done.ok
    assert sorted(each.where for each in done.damage) == sorted(map(str, files))
    assert verify(world, repair=True).ok
    assert snapshot(world.dir) == before


def test_a_lost_queue_is_rebuilt(world):
    before = comparable(world)
    assert {kind for _, kind, *_ in before[1]} == {"workflow", "step", "wait", "timeout"}
    shutil.rmtree(world.dir / "queue")
    assert len(verify(world, repair=True).damage) == len(before[1])
    assert comparable(world) == before
    finish(world)


def test_a_child_that_vanished_is_started_again(world):
    with opened(world) as backend:
        (child,) = [run for run in contents.runs(backend) if run.parent == "live"]
    shutil.rmtree(world.dir / "events" / stem(child.id))
    shutil.rmtree(world.dir / "waits" / stem(child.id))
    (world.dir / "runs" / f"{stem(child.id)}.json").unlink()
    assert any("start the child" in each.problem for each in verify(world, repair=True).damage)
    assert verify(world).damage == []
    with lw.World.open(world, flows.runners) as served:
        eventually(lambda: list(lw.Client(served).runs(workflow="nap")))


@pytest.mark.parametrize("harm", HARMS)
def test_what_is_not_derived_is_named_and_left_alone(world, harm):
    patterns = [f"events/{LIVE}/*03.json", f"events/{LIVE}/*05.json", "payloads/*/*"]
    files = [min(world.dir.glob(each)) for each in (*patterns, f"streams/{COUNT}/*/*1.json")]
    for file in files:
        HARMS[harm](file)
    before = snapshot(world.dir)
    done = cli("verify", "--repair", "--json", *flags(world))
    assert done.exit_code == 1
    named = [(each["where"], each["repaired"]) for each in json.loads(done.stdout)["damage"]]
    assert sorted(named) == sorted((str(file), False) for file in files)
    assert snapshot(world.dir) == before


def test_a_view_lost_in_a_crash_does_not_cost_its_events(world):
    before = snapshot(world.dir / "events")
    (world.dir / "unclosed").touch()
    (world.dir / "runs" / f"{LIVE}.json").unlink()
    done = cli("verify", *flags(world))
    assert (done.exit_code, done.stdout.count("repairable: ")) == (1, 1)
    assert cli("verify", "--repair", *flags(world)).exit_code == 0
    assert snapshot(world.dir / "events") == before
    finish(world)


@pytest.mark.parametrize("crashed", [False, True])
def test_a_start_keeps_the_events_of_a_run_that_lost_its_file(world, crashed, caplog):
    before = snapshot(world.dir / "events")
    if crashed:
        (world.dir / "unclosed").touch()
    for run_id in ("live", "later"):
        (world.dir / "runs" / f"{stem(run_id)}.json").unlink()
    with opened(world):
        assert "verify --repair" in caplog.text
    assert snapshot(world.dir / "events") == before
    assert verify(world, repair=True).ok
    finish(world)


def test_a_half_pruned_run_is_no_damage_and_stays_gone(place):
    for config in map(place, KINDS):
        with lw.World.open(config, flows.runners) as world:
            lw.Client(world).start(flows.count, 1, id="old").result(PATIENCE)
        with opened(config) as backend:
            backend.remove([backend.run("old")])
        done = verify(config, repair=True)
        assert (done.runs, done.damage) == (0, [])


def execute(config, *statements):
    sqlite = config.store.startswith("sqlite")
    db = sqlite3.connect(config.store[10:]) if sqlite else psycopg.connect(config.store)
    with closing(db):
        for statement in statements:
            assert db.execute(statement).rowcount
        db.commit()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_rows_are_named_and_rebuilt(place, kind):
    config = use_everything(place(kind))
    assert verify(config).damage == []
    before = comparable(config)
    execute(
        config,
        "DELETE FROM localworld_runs WHERE id = 'live'",
        "UPDATE localworld_runs SET context = '{}' WHERE id = 'count'",
        "UPDATE localworld_runs SET status = 'running' WHERE id = 'family'",
        "UPDATE localworld_records SET body = 'x' WHERE kind = 'Step' AND run_id = 'count'",
        "DELETE FROM localworld_records WHERE kind = 'Token' AND key = 'door'",
        "DELETE FROM localworld_deliveries",
    )
    named = [each.where for each in verify(config).damage]
    assert {f"localworld_runs(id='{id}')" for id in ("live", "count", "family")} < set(named)
    assert "localworld_records(kind='Token', key='door')" in named
    assert sum(Step.__name__ in where for where in named) == 3
    assert verify(config, repair=True).ok
    assert verify(config).damage == []
    assert comparable(config) == before
    finish(config)
    execute(config, "DELETE FROM localworld_events WHERE run_id = 'count' AND slot = 2")
    execute(config, "DELETE FROM localworld_payloads")
    lost = verify(config, repair=True).damage
    assert [(each.where[:17], each.repaired) for each in lost] == [
        ("localworld_events", False),
        ("localworld_payloa", False),
    ]


SERVED = [("directory", "files"), *((kind, "journal") for kind in KINDS)]


@pytest.mark.parametrize(("kind", "commit"), SERVED)
def test_beside_a_coordinator(place, kind, commit):
    with lw.World.open(config := replace(place(kind), commit=commit), flows.runners) as world:
        run = lw.Client(world).start(flows.count, 30)
        while run.status() != "completed":
            assert verify(config).damage == []
        assert "Stop it before repairing" in cli("verify", "--repair", *flags(config)).stderr


@pytest.mark.parametrize(("kind", "commit"), SERVED)
def test_a_served_world_is_checked_as_it_was_at_the_start(place, kind, commit):
    config = replace(place(kind), commit=commit)
    with lw.World.open(config, flows.runners) as world:
        lw.Client(world).start(flows.family, id="old").result(PATIENCE)
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        client.start(flows.count, 1, id="a").result(PATIENCE)
        held = client.start(flows.holder, "open", id="z")
        eventually(lambda: held_by(client, "open"))
        # Its finished delivery is a record too, until a later commit takes the deletion along.
        eventually(lambda: not any(world.request("world.status", {}).result()["queue"].values()))
        held.set_attributes({"settled": "yes"})
        before = verify(config)

        def meddle(runs):
            if runs == 1:
                client.resume("open", 1)
                held.result(PATIENCE)
                assert cli("prune", "--older-than", "0", *flags(config)).exit_code == 0
                client.start(flows.count, 5, id="old").result(PATIENCE)
                eventually(lambda: config.store or not list(config.dir.glob("journal/*")))

        assert verify(config, progress=meddle) == before
        assert (before.runs, before.damage, verify(config).runs) == (5, [], 1)


def test_damage_is_found_while_it_is_served(world):
    files = [world.dir / "runs" / f"{stem('later')}.json", min(world.dir.glob(f"events/{COUNT}/*"))]
    with lw.World.open(world, flows.runners):
        for file in files:
            file.unlink()
        assert {each.where for each in verify(world).damage} == set(map(str, files))
        assert not list(world.dir.glob("locks/backup_*"))


@pytest.mark.parametrize("served", [False, True])
def test_a_backup_keeps_the_events_of_a_run_whose_view_is_lost(world, tmp_path, served):
    with lw.World.open(world, flows.runners) if served else nullcontext():
        (world.dir / "runs" / f"{LIVE}.json").unlink()
        assert cli("backup", tmp_path / "backup", *flags(world)).exit_code == 0
    backup = replace(world, dir=tmp_path / "backup")
    assert [(each.run_id, each.repaired) for each in verify(backup, repair=True).damage] == [
        ("live", True)
    ]
    finish(backup)


def test_another_user_writes_nothing(world, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    for command in (["verify", "--repair"], ["prune", "--older-than", "0"]):
        done = cli(*command, *flags(world))
        assert (done.exit_code, "belongs to another user" in done.stderr) == (1, True)
    assert verify(world).runs == 14


def test_no_world_is_not_a_clean_one(tmp_path):
    for where in (["--dir", tmp_path], ["--store", f"sqlite:///{tmp_path}/none.db"]):
        for command in (["verify"], ["backup", tmp_path.parent / f"{tmp_path.name}-copy"]):
            done = cli(*command, *where)
            assert (done.exit_code, "there is no World" in done.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []
