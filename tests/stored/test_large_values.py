"""A large value that version 0.1.0 stored whole is the same value as one that is in blobs."""

import tarfile

import pytest

import localworld as lw
from localworld import codec
from localworld.maintenance.verify.verification import verify
from tests.harness import PATIENCE, eventually
from tests.stored import large_values as app
from tests.stored.worlds import HERE


def outcome(run):
    eventually(lambda: run.status() not in ("pending", "running"))
    assert run.status() != "stalled", run.info()
    return run.result(PATIENCE)


def test_its_runs_replay_are_found_by_their_input_and_are_reused(tmp_path):
    with tarfile.open(HERE / "large-values.txz") as tar:
        tar.extractall(tmp_path, filter="data")
    config, values = lw.Config(dir=tmp_path, workers=0), app.values()
    expected = codec.encode([list(values.values()), values])
    with lw.World.open(config, app.runners) as world, lw.Client(world) as client:
        waiting = client.start(app.waiting, values, id="waiting")
        with pytest.raises(lw.RunExists):
            client.start(app.waiting, values | {"array": values["array"] + 1}, id="waiting")
        assert client.hook("go").metadata == values["text"]
        client.resume("go", 1)
        assert codec.encode(outcome(waiting)[:2]) == expected
        assert codec.encode(outcome(client.get("failing").retry())) == expected
        assert outcome(client.start(app.adopting)) == values["numbers"]
    assert verify(config).damage == []
