"""Prune, clear, backup, migrate and verify keep each blob that is needed, and no other."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from blake3 import blake3

import localworld as lw
from localworld.backends.files.records.layout import stem
from localworld.coordinator.retention import blob_collector
from localworld.maintenance import directory_copy
from localworld.maintenance.backups import back_up
from localworld.maintenance.migration import migrate
from localworld.maintenance.verify.verification import verify
from tests.harness import PATIENCE, eventually, snapshot
from tests.maintenance import blob_flows as flows
from tests.maintenance.blob_flows import big
from tests.maintenance.stores import KINDS, flags, opened
from tests.maintenance.test_backup import at
from tests.maintenance.verify.test_verify import cli, held_by


def hash_of(word):
    return blake3(big(word)).hexdigest()


def usage(config):
    with opened(config, read_only=True) as backend:
        return backend.blobs.usage()


def prune(config, *more):
    done = cli("prune", "--older-than", "0", "--json", *more, *flags(config))
    report = json.loads(done.stdout)
    return report["blobs"], report["blob_bytes"]


def fill(config, trap):
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        live = client.start(flows.waiting, big("input"), id="live")
        client.start(flows.trapped, str(trap), id="trapped").result(PATIENCE)
        for word in ("live", "ended"):
            client.start(flows.simple, word, id=f"made {word}").result(PATIENCE)
        eventually(lambda: [step for step in live.steps() if step.status == "completed"])
    return config


def finish(config):
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        client.resume("door", big("payload"))
        live = client.get("live")
        assert live.result(PATIENCE) == [big("input"), big("live"), big("payload")]
        assert list(live.stream()) == [big("chunk of live")]


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    return tmp_path_factory.mktemp("trap") / "sprung"


@pytest.fixture(scope="module")
def filled(tmp_path_factory, trap):
    return fill(lw.Config(dir=tmp_path_factory.mktemp("filled"), workers=0, grace=0), trap)


@pytest.fixture
def world(filled, tmp_path):
    return replace(filled, dir=shutil.copytree(filled.dir, tmp_path / "world"))


def test_blobs_go_through_every_backend_and_a_backup_and_no_pickle_is_loaded(
    world, place, trap, tmp_path
):
    checked, source = verify(world), world
    assert checked.blobs == usage(world).blobs >= 7  # the replaced checkpoints have gone
    for kind in ("sqlite", "postgres", "directory"):
        target = replace(
            place(kind), blobs=str(tmp_path / "shared") if kind == "postgres" else None
        )
        assert migrate(source, target).blobs == checked.blobs
        assert verify(target) == checked
        if kind != "postgres":
            done = back_up(target, str(tmp_path / f"backup of {kind}"))
            assert (done.blobs, done.left_out) == (checked.blobs, [])
            assert prune(target)[0] == checked.blobs - 3
            assert verify(target).ok
            target = at(target, tmp_path / f"backup of {kind}")
            assert verify(target) == checked
        source = target
    assert len(list(tmp_path.glob(f"shared/*/**/{hash_of('live')}*"))) == 1
    assert not trap.exists()
    finish(source)
    with lw.World.open(source, flows.runners) as served, lw.Client(served) as client:
        list(client.get("trapped").stream("traps"))
    trap.unlink()  # so it does work


@pytest.mark.parametrize("served", [False, True], ids=["stopped", "served"])
@pytest.mark.parametrize("kind", KINDS)
def test_prune_removes_what_its_dry_run_says_and_clear_the_rest(world, place, kind, served):
    migrate(world, config := place(kind))
    before = usage(config)
    with lw.World.open(config, flows.runners) as running:
        if not served:
            running.close()
        foreseen = prune(config, "--dry-run")
        assert verify(config).ok
        assert prune(config) == foreseen
    assert usage(config) == (3, 3 * len(big(""))) == tuple(np.subtract(before, foreseen))
    finish(config)
    assert cli("clear", "--yes", *flags(config)).exit_code == 0
    assert usage(config) == (0, 0)


def test_retention_removes_blobs(world, monkeypatch):
    monkeypatch.setattr(blob_collector, "LEAST_PAUSE_SECONDS", 0)
    with lw.World.open(replace(world, retain=0.001), flows.runners):
        eventually(lambda: not (world.dir / "blobs" / hash_of("ended")).exists())
    finish(world)


@pytest.mark.parametrize("kind", ["directory", "postgres"])
def test_each_copy_of_a_payload_has_its_own_claim_on_the_blobs(place, kind):
    config = place(kind)
    flows.MENDED.clear()
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        with pytest.raises(lw.RunFailed):
            (run := client.start(flows.stumbling)).result(PATIENCE)
        flows.MENDED.append(True)
        assert run.retry().result(PATIENCE)[:2] == [big("reused"), big("for the child") + b"!"]
        run = client.start(flows.relay, [])
        eventually(lambda: held_by(client, "baton"))
        for word in "ab":
            client.resume("baton", big(word), key=word)
        eventually(lambda: len(list(client.runs(workflow="relay"))) == 3)
        assert verify(config).damage == []  # which wants a `BlobUse` for each payload
        assert prune(config)[0]
        assert len(list(client.runs())) == 2
        client.resume("baton", big("c"))
        assert run.result(PATIENCE) == [big(word) for word in "abc"]
        assert verify(config).damage == []
        prune(config)
    assert usage(config) == (0, 0)


def test_a_step_keeps_what_it_resumed_from(place):
    config = place("directory")
    flows.GO_ON.clear()
    with lw.World.open(config, flows.runners) as world, lw.Client(world) as client:
        run = client.start(flows.resuming)
        eventually(lambda: [step for step in run.steps() if step.progress])
        prune(config)
        flows.GO_ON.set()
        array, behind = run.result(PATIENCE)
        assert (array.tolist(), behind) == (list(range(20_000)), big("behind a Ref"))


def test_a_backup_holds_off_the_collector_which_then_catches_up(world, tmp_path, monkeypatch):
    monkeypatch.setattr(blob_collector, "LEAST_PAUSE_SECONDS", 0)
    copy_needed_blobs, checked = directory_copy.copy_needed_blobs, verify(world)

    def after_pruning(*arguments):
        assert prune(world) == (0, 0)
        return copy_needed_blobs(*arguments)

    monkeypatch.setattr(directory_copy, "copy_needed_blobs", after_pruning)
    with lw.World.open(world, flows.runners):
        assert back_up(world, str(copy := tmp_path / "copy")).left_out == []
        eventually(lambda: not (world.dir / "blobs" / hash_of("ended")).exists())
    assert verify(at(world, copy)) == checked
    assert (copy / "blobs" / hash_of("live")).stat().st_nlink == 1


def test_damaged_blobs_are_named_with_each_run_that_needs_them(world, place, tmp_path):
    lost, spoiled = (world.dir / "blobs" / hash_of(word) for word in ("input", "live"))
    lost.unlink()
    spoiled.unlink()
    spoiled.write_bytes(big("lime"))
    done = cli("verify", "--repair", *flags(world))
    assert done.exit_code == 1
    assert sorted(done.stdout.splitlines()[:-1]) == sorted(
        [
            f"damaged: {lost} is missing (run live)",
            f"damaged: {spoiled} does not match its hash (run live)",
            f"damaged: {spoiled} does not match its hash (run made live)",
        ]
    )
    done = cli("backup", copy := tmp_path / "copy", *flags(world))
    assert (done.exit_code, done.stdout.count("left out: ")) == (1, 2)
    assert len(verify(at(world, copy)).damage) == 3
    with pytest.raises(lw.CorruptRecord, match=f"{lost.name}|{spoiled.name}"):
        migrate(world, target := place("sqlite"))
    for word in ("input", "live"):
        (world.dir / "blobs" / hash_of(word)).write_bytes(big(word))
    migrate(world, target)
    finish(target)


def test_the_record_of_a_use_is_rebuilt_and_meanwhile_no_blob_is_lost(world, tmp_path):
    before = snapshot(world.dir / "blob-uses")
    lost, torn, *_ = (world.dir / "blob-uses" / stem("live")).iterdir()
    lost.unlink()
    torn.write_text("{")
    done = cli("prune", "--older-than", "1d", *flags(world))
    assert (done.exit_code, torn.name in done.stderr) == (1, True)
    assert back_up(world, str(tmp_path / "copy")).blobs == usage(world).blobs
    found = verify(world, repair=True).damage
    assert {(each.where, each.repaired) for each in found} == {(str(lost), True), (str(torn), True)}
    assert snapshot(world.dir / "blob-uses") == before
