"""Two real hosts, each with its own cache, pass arrays through each kind of place."""

import os
import sys
from collections import Counter

import numpy as np
import pytest

import localworld as lw
from tests.harness import eventually, lines

APP = """
import asyncio, multiprocessing, os, pickle, subprocess, time
import numpy as np
import localworld as lw
from localworld.blobs.shared.store import SharedBlobStore

HOST, read = os.environ["TEST_HOST"], SharedBlobStore._read


def note(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\\n")


def counted(store, blob, file):
    note("fetches", f"{HOST} {blob.hash}")
    read(store, blob, file)


SharedBlobStore._read = counted


@lw.step
def double(array):
    return HOST, array * 2


@lw.step
def add_up(held):
    note("waiting", HOST)
    while len(open("waiting").readlines()) < 4:  # so that every worker wants it at once
        time.sleep(0.005)
    return HOST, held.get().sum(), subprocess.check_output("env", text=True)


@lw.step
def hold(array):
    return HOST, lw.put(array + 1)


@lw.step
def in_a_pool(held):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(lw.Ref.get, [held]).sum(), pickle.dumps(held)


@lw.workflow
async def spread(array):
    _, doubled = await double(array)
    writer, held = await hold(doubled)
    sums = await asyncio.gather(*(add_up(held) for _ in range(4)))
    return writer, sums, held, doubled, await in_a_pool(held)


runners = lw.Runners(spread)
"""


@pytest.mark.parametrize("blobs_url", ["database", "s3"], indirect=True)
def test_hosts_share_blobs(blobs_url, project, postgres, postgres_url, new_world, tmp_path):
    project.env |= {name: os.environ[name] for name in os.environ if name.startswith("AWS_")}
    project.write(
        f"""
        import sys, threading
        import localworld as lw

        config = lw.Config(store={postgres_url!r}, blobs=sys.argv[1] or None, workers=2)
        with lw.World.open(config, "app:runners"):
            print("serving", flush=True)
            threading.Event().wait()
        """,
        "host.py",
    )
    hosts = [
        project.spawn(
            *(sys.executable, "host.py", given),
            env={"TEST_HOST": name, "LOCALWORLD_CACHE": str(tmp_path / name)},
        )
        for name, given in [("a", blobs_url or ""), ("b", "")]
    ]
    for host in hosts:
        eventually(lambda host=host: host.stdout or not host.running)
        assert host.running, host.log
    array = np.random.default_rng().integers(0, 100, 200_000)
    with lw.connect(postgres_url) as client:
        writer, sums, held, doubled, pooled = client.start("spread", array).result(timeout=60)
        assert (doubled == array * 2).all() and (held.get() == doubled + 1).all()
        assert sorted(each[:2] for each in sums) == [(h, (doubled + 1).sum()) for h in "aabb"]

        fetches = Counter(tuple(line.split()) for line in lines(project.path / "fetches"))
        assert set(fetches.values()) == {1}
        store = new_world(url=postgres_url).blobs
        stored = {bytes(store.load(blob)): blob.hash for blob in store.stored()}
        assert len(stored) == 4  # three arrays, and the value that the Ref holds
        of_held = stored[(doubled + 1).tobytes()]
        assert {host for host, hash in fetches if hash == of_held} == {"a", "b"} - {writer}
        assert store.catalog.find(of_held).place.startswith(blobs_url or "")
        assert bool(store.db.run("SELECT 1 FROM localworld_blob_chunks")) == (not blobs_url)

        assert pooled[0] == sums[0][1]
        seen = [
            sums,
            pooled,
            project.json("status", "--json", "--store", postgres_url),
            [host.log for host in hosts],
        ]
        seen += [(p.cmdline(), p.environ()) for host in hosts for p in host.descendants()]
        assert postgres.password not in repr(seen)

        eventually(lambda: not store.db.run("SELECT 1 FROM localworld_blob_pins"))
    done = project.cli("prune", "--older-than", "0s", "--store", postgres_url)
    assert done.returncode == 0, done.stderr
    eventually(lambda: not store.db.run("SELECT 1 FROM localworld_blobs"))
    assert not store.db.run("SELECT 1 FROM localworld_blob_chunks")

    if blobs_url:
        refused = project.cli("run", "app:runners", "--store", postgres_url, "--blobs", tmp_path)
        assert refused.returncode and f"keeps its blobs in {blobs_url}, not in" in refused.stderr
