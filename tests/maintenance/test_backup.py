import fcntl
import itertools
import os
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import localworld as lw
from localworld.backends.files.backend import FilesBackend
from localworld.backends.files.disk import Disk
from localworld.errors import Refused
from localworld.maintenance import directory_copy
from localworld.maintenance.backups import back_up
from localworld.maintenance.verify.verification import verify
from localworld.model.names import new_id
from tests.backends.story import state_after, story
from tests.harness import PATIENCE, eventually, snapshot
from tests.maintenance import busy_flows as flows
from tests.maintenance.stores import everything, filled, flags
from tests.maintenance.verify.test_verify import cli

MODES = [("directory", "journal"), ("directory", "files"), ("sqlite", "journal")]

KILLED = """
import fnmatch, os, signal, sys
from localworld.cli import main

pattern = sys.argv.pop(1)

def kill_before_renaming(event, args):
    if event == "os.rename" and fnmatch.fnmatch(args[1], pattern):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_renaming)
main()
"""


def at(config, path):
    return replace(config, **({"store": f"sqlite:///{path}"} if config.store else {"dir": path}))


@pytest.mark.parametrize(("kind", "commit"), MODES)
def test_a_backup_under_load_verifies_and_its_live_runs_finish(place, tmp_path, kind, commit):
    config, copy = replace(place(kind), commit=commit), tmp_path / "backups" / "first"
    started, stop = [], threading.Event()
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:

        def load():
            while not stop.is_set():
                started.append(client.start(flows.count, 4))
                started[max(0, len(started) - 3)].result(PATIENCE)

        client.start(flows.holder, "open", id="held")
        (thread := threading.Thread(target=load)).start()
        try:
            eventually(lambda: len(started) > 4)
            acknowledged = [run.id for run in started.copy()]
            assert cli("backup", copy, *flags(config)).exit_code == 0
        finally:
            stop.set()
            thread.join()
    paths = [copy, *copy.rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in paths if path.is_file()} == {0o600}
    assert {path.stat().st_mode & 0o777 for path in paths if path.is_dir()} <= {0o700}
    assert verify(at(config, copy)).damage == []
    with lw.World.open(at(config, copy), flows.runners) as world, lw.Client(world) as client:
        results = {run.id: run.result(PATIENCE) for run in client.runs(workflow="count")}
        assert set(results) >= set(acknowledged)
        assert set(results.values()) == {12}
        client.resume("open", "yes")
        assert client.get("held").result(PATIENCE) == "yes"


@pytest.mark.parametrize("commit", ["journal", "files"])
def test_nothing_that_happens_during_the_copy_reaches_it(place, tmp_path, monkeypatch, commit):
    config = replace(place("directory"), commit=commit)
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        client.start(flows.family, id="old").result(PATIENCE)
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        held = client.start(flows.holder, "open", id="held")
        changed = client.start(flows.holder, "late", id="changed")
        eventually(lambda: len(list(held.events())) == len(list(changed.events())) == 3)
        before = {run.id: len(list(run.events())) for run in client.runs()}
        files = directory_copy._files

        def meddling(root):
            listed = files(root)
            yield from itertools.islice(listed, 5)
            client.resume("open", 1)
            held.result(PATIENCE)
            client.start(flows.family, id="new").result(PATIENCE)
            assert cli("prune", "--older-than", "0", *flags(config)).exit_code == 0
            client.resume("late", 1)
            changed.result(PATIENCE)
            client.start(flows.count, 1, id="added").result(PATIENCE)
            eventually(lambda: not list(config.dir.glob("journal/*")))
            assert len(list(config.dir.glob("runs/*"))) == 2
            assert "another backup" in cli("backup", tmp_path / "other", *flags(config)).stderr
            yield from listed

        monkeypatch.setattr(directory_copy, "_files", meddling)
        back_up(config, str(copy := tmp_path / "copy"))
        assert not list(config.dir.glob("locks/backup_*"))
    assert verify(at(config, copy)).damage == []
    runs = [each for key, each in everything(at(config, copy)).items() if isinstance(key, str)]
    assert {run.id: run.event_count for run in runs} == before


@pytest.mark.parametrize("kind", ["directory", "sqlite"])
def test_a_stopped_world_is_copied_into_an_empty_directory(place, tmp_path, kind):
    config = filled(place(kind), story())
    (tmp_path / "empty").mkdir()
    done = back_up(config, str(tmp_path / "empty"))
    assert everything(at(config, Path(done.path))) == everything(config)


def test_a_name_that_ends_in_a_slash_is_a_directory(place, tmp_path):
    done = back_up(filled(place("sqlite"), story()), f"{tmp_path}/monday/")
    assert Path(done.path).parent == tmp_path / "monday"


def test_a_restart_during_the_copy_fails_it(place, tmp_path, monkeypatch):
    config, files = place("directory"), directory_copy._files
    worlds = [lw.World.open(config, flows.runners).__enter__()]

    def restarting(root):
        worlds.pop().close()
        worlds.append(lw.World.open(config, flows.runners).__enter__())
        return files(root)

    monkeypatch.setattr(directory_copy, "_files", restarting)
    done = cli("backup", tmp_path / "copy", *flags(config))
    worlds.pop().close()
    assert (done.exit_code, "run it again" in done.stderr) == (1, True)
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("kind", "moment", "left", "why"),
    [
        ("directory", "/*", "/incomplete-backup", "incomplete-backup"),
        ("directory", "/version.json", "/incomplete-backup", "no version.json"),
        ("sqlite", "", ".incomplete", "there is no"),
    ],
)
def test_a_killed_backup_is_no_world(project, place, tmp_path, kind, moment, left, why):
    config, copy = filled(place(kind), story()), tmp_path / "copy"
    script = project.write(KILLED, "killed.py")
    killed = project.execute(
        sys.executable, script, f"{copy}{moment}", "backup", copy, *flags(config)
    )
    assert killed.returncode == -9, killed.stderr
    assert os.path.exists(f"{copy}{left}")
    for command in ("verify", "runs"):
        done = cli(command, *flags(at(config, copy)))
        assert done.exit_code == 1 and why in done.stderr, done.stderr
    assert everything(config) == state_after(story())


def test_a_snapshot_needs_access_to_the_directory(place):
    with lw.World.open(config := place("directory"), flows.runners) as world:
        for name in (new_id("backup"), "..", "../runs"):
            with pytest.raises(Refused, match="only `localworld backup`"):
                world.request("world.snapshot", {"name": name}).result()
        assert not list(config.dir.glob("locks/backup_*"))


def test_the_snapshot_of_a_dead_backup_is_removed(tmp_path):
    root = os.open(tmp_path, os.O_RDONLY)
    (backend := FilesBackend(disk := Disk(root, "world"))).open()
    (folder := tmp_path / "locks" / new_id("backup")).mkdir()
    fcntl.flock(reader := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    backend.begin_snapshot(folder.name)
    os.close(reader)
    for number in range(100):
        disk.remove(f"{number}.json")
    eventually(lambda: not folder.exists())
    backend.close()
    os.close(root)


@pytest.mark.parametrize("kind", ["directory", "sqlite"])
def test_a_bad_destination_is_refused_and_nothing_is_written(place, tmp_path, kind):
    config = filled(place(kind), story())
    own = Path(f"{config.store[10:]}-run") if config.store else config.dir
    (tmp_path / "link").symlink_to(own)
    (tmp_path / "file").write_text("mine")
    before = snapshot(tmp_path)
    for dest, why in [
        (own / "copy", "inside the World"),
        (tmp_path / "link" / "copy", "inside the World"),
        (tmp_path / "file", "exists already"),
        (tmp_path, "exists already"),
        ("", "DEST is the path"),
    ]:
        done = cli("backup", dest, *flags(config))
        assert done.exit_code and why in done.stderr
    assert snapshot(tmp_path) == before


def test_postgres_is_left_to_pg_dump(place, tmp_path):
    done = cli("backup", tmp_path / "copy", *flags(place("postgres")))
    assert (done.exit_code, "pg_dump" in done.stderr) == (1, True)
