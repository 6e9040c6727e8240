"""A disk that takes no more, and a long stream that must not be read through."""

import itertools
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import localworld as lw
from localworld.backends.files.disk import Disk
from tests.harness import PATIENCE, eventually, lines
from tests.pitfalls import rig
from tests.pitfalls.rig import start_step

CHUNKS = 20_000


@pytest.mark.parametrize("commit", ["journal", "files"])
def test_a_full_disk_acknowledges_nothing_and_work_resumes_with_space(project, tmp_path, commit):
    server = rig.serve(project, 1, "--commit", commit)
    client, coordinator = project.connect(), rig.own(server.pid)
    run = start_step(client, "held", tmp_path)
    rig.noted(tmp_path / "began")

    usual = coordinator.rlimit(resource.RLIMIT_FSIZE)
    coordinator.rlimit(resource.RLIMIT_FSIZE, (10, usual[1]))  # cuts writes short, the log's too
    (tmp_path / "gate").touch()
    eventually(lambda: not rig.status(project.dir)["healthy"])
    with pytest.raises(lw.Unavailable, match="File too large"):
        client.start("naps", 0)
    assert [step.status for step in run.steps()] == ["running"]

    coordinator.rlimit(resource.RLIMIT_FSIZE, usual)
    assert run.result(PATIENCE) == 1
    assert len(lines(tmp_path / "began")) == 1
    assert rig.status(project.dir)["healthy"]
    server.kill()
    with lw.World.open(lw.Config(dir=project.dir)):
        assert [(each.id, each.status()) for each in client.runs()] == [(run.id, "completed")]


@pytest.mark.slow
def test_the_tail_of_a_long_stream_costs_its_own_reads_and_waiting_none(tmp_path, monkeypatch):
    with rig.open_world(tmp_path) as world:
        run = lw.Client(world).start("streams_then_waits", CHUNKS)
        rig.wait_until_asleep(run)

    touched = []

    def counting(method):
        def counted(disk, path):
            touched.append(path)
            return method(disk, path)

        return counted

    with lw.World.open(lw.Config(dir=tmp_path)) as world, ThreadPoolExecutor() as threads:
        run = lw.Client(world).get(run.id)
        for name in ("read", "exists", "names"):
            monkeypatch.setattr(Disk, name, counting(getattr(Disk, name)))
        tail = run.stream(start=-10)
        assert list(itertools.islice(tail, 10)) == list(range(CHUNKS - 10, CHUNKS))
        assert 10 <= len(touched) <= 20

        touched.clear()
        waiting = threads.submit(next, tail)
        time.sleep(0.5)  # nothing is to happen, so there is no condition to wait for
        while_idle = list(touched)
        world.streams.write(run.id, "more")
        assert waiting.result(PATIENCE) == "more"
        assert len(while_idle) <= 5  # what it takes to learn that there is no more yet
