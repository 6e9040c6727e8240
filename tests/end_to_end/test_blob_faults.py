"""Damaged blobs, a full disk and kills, with real processes."""

import os
import resource

import pytest
from blake3 import blake3

from tests.harness import PATIENCE, eventually, lines
from tests.pitfalls import rig

APP = """
import os, signal, time
import localworld as lw

def big(word):
    return word.encode().ljust(200_000, b".")

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

@lw.step(retries=1000, backoff=(0.05, 0.05))
def make(word):
    return big(word)

@lw.step
def look(value, pause=False):
    if pause and lw.step_info().attempt == 1:
        raise lw.RetryableError("later", after=3600)
    with open("seen", "a") as seen:
        print(value[:4].decode(), file=seen)
    return len(value)

@lw.step
def put_and_wait():
    if not os.path.exists("written"):
        lw.put(big("orphan"))
        open("written", "w").close()
        time.sleep(600)

@lw.step
def draft():
    for number in range(3):
        lw.checkpoint(big(f"draft {number}"))
    open("drafted", "w").close()
    wait_for("finish")

@lw.workflow
async def relay(word):
    hook = await lw.hook(word)
    value = await make(word)
    await hook.receive()
    return [value[:4], await look(value)]

@lw.workflow
async def hand_over(word):
    return await look(await make(word), pause=True)

@lw.workflow
async def build(word):
    try:
        return await look(big(word))
    except Exception:
        return "the workflow's code saw the fault"

@lw.workflow
async def orphaning():
    await put_and_wait()

@lw.workflow
async def drafting():
    await draft()

runners = lw.Runners(relay, hand_over, build, orphaning, drafting)
"""


def file_of(project, word):
    return project.dir / "blobs" / blake3(word.encode().ljust(200_000, b".")).hexdigest()


def made(run):
    return eventually(lambda: [step for step in run.steps() if step.status == "completed"])


def stall_of(run):
    eventually(lambda: run.status() == "stalled")
    return run.info().stall_reason


def spoil(file):
    file.chmod(0o600)
    with file.open("r+b") as opened:
        opened.write(b"evil")


def rot(file):
    """Nothing but its bytes shows the damage, so for minutes only `verify` would read them."""
    before = file.stat()
    spoil(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_damaged_blob_reaches_no_code_and_its_run_goes_on_once_it_is_restored(project):
    project.write(APP)
    server, client = project.serve("--workers", "1"), project.connect()
    harms = {"lost": os.unlink, "torn": spoil, "aged": rot}
    for_steps = {word: client.start("hand_over", word) for word in harms}
    for_workflows = {word: client.start("relay", word) for word in harms}
    whole = {}
    for word, run in for_steps.items():
        made(for_workflows[word])
        eventually(
            lambda run=run: "step_retrying" in [event.type for event in run.events(payloads=False)]
        )
    for word, harm in harms.items():
        whole[word] = file_of(project, word).read_bytes()
        harm(file_of(project, word))
    assert project.cli("verify").stdout.count("damaged: ") == 6
    for word, run in for_steps.items():
        run.wake()
        assert file_of(project, word).name in stall_of(run)

    server.kill()  # so that the workflows have to read them again
    project.serve("--workers", "1")
    for word, run in for_workflows.items():
        client.resume(word, None)
        assert file_of(project, word).name in stall_of(run)
    assert client.start("build", "fine").result(PATIENCE) == 200_000
    assert lines(project.path / "seen") == ["fine"]

    for word in harms:
        file_of(project, word).unlink(missing_ok=True)
        file_of(project, word).write_bytes(whole[word])
        for run in (for_steps[word], for_workflows[word]):
            run.wake()
            eventually(lambda run=run: run.status() == "completed")
        assert for_workflows[word].result() == [word.encode(), 200_000]
    assert sorted(lines(project.path / "seen")) == sorted(["fine", *harms, *harms])


@pytest.mark.parametrize("role", ["step", "workflow"])
def test_a_full_disk_fails_the_writer_and_loses_nothing(project, role):
    project.write(APP)
    server, client = project.serve("--workers", "1"), project.connect()
    (worker,) = map(rig.own, eventually(lambda: rig.workers(project.dir, role, "idle")))
    usual = worker.rlimit(resource.RLIMIT_FSIZE)
    worker.rlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    run = client.start("relay" if role == "step" else "build", "full")
    problem = "cannot write a blob of 200,000 bytes in .workflows/blobs: File too large"
    eventually(lambda: problem in server.log)
    assert run.status() in ("pending", "running")
    assert not file_of(project, "full").exists()

    worker.rlimit(resource.RLIMIT_FSIZE, usual)
    if role == "step":
        client.resume("full", None)
    assert run.result(PATIENCE) in ([b"full", 200_000], 200_000)
    assert not list(project.dir.glob("blobs/tmp/*"))


def test_what_a_kill_or_a_later_checkpoint_leaves_unnamed_is_collected(project):
    project.write(APP)
    server, client = project.serve(), project.connect()
    kept, orphaning = client.start("relay", "kept"), client.start("orphaning")
    made(kept)
    eventually((project.path / "written").exists)
    assert project.json("prune", "--older-than", "1d", "--json")["blobs"] == 0  # it is pinned
    assert file_of(project, "orphan").exists()
    server.kill()
    server = project.serve()
    eventually(lambda: not file_of(project, "orphan").exists())
    orphaning.result(PATIENCE)

    drafting = client.start("drafting")
    eventually((project.path / "drafted").exists)
    eventually(lambda: not any(file_of(project, f"draft {n}").exists() for n in (0, 1)))
    assert file_of(project, "draft 2").exists()
    (project.path / "finish").touch()
    drafting.result(PATIENCE)
    assert server.stop() == 0  # which does not put off a collection that is due
    assert list(project.dir.glob(f"blobs/{'?' * 64}")) == [file_of(project, "kept")]
