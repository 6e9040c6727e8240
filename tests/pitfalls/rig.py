"""Ways to serve app.py in real worker processes, and to look at them."""

from contextlib import closing

import psutil

import localworld as lw
from localworld.client.transports.blocking import DirectorySocket
from tests.harness import ROOT, eventually, lines

APP_NAME = "tests.pitfalls.app:runners"


def serve(project, workers, *flags, app=APP_NAME):
    return project.serve("--workers", workers, *flags, app=app, env={"PYTHONPATH": str(ROOT)})


def open_world(dir):
    """The coordinator is in this process, where its clock and disk can be replaced."""
    return lw.World.open(lw.Config(dir=dir, workers=2, grace=0), APP_NAME)


def start_step(client, name, *args, **options):
    return client.start("one", name, args, options)


def status(dir):
    with closing(DirectorySocket(dir)) as socket:
        return socket.call("world.status", {})


def workers(dir, role="step", state=None):
    """Their pids."""
    listed = status(dir)["workers"]
    return [w["pid"] for w in listed if w["role"] == role and state in (None, w["state"])]


def wait_until_idle(dir, count):
    eventually(lambda: len(workers(dir, state="idle")) == count)
    return workers(dir)


def own(pid):
    """A handle that is safe to signal: the process descends from this test."""
    process = psutil.Process(pid)
    assert psutil.Process() in process.parents()
    return process


def noted(path, count=1):
    """The first processes that steps have noted in a file, once there are that many."""
    eventually(lambda: len(lines(path)) >= count)
    return [own(int(pid)) for pid in lines(path)[:count]]


def wait_until_asleep(run):
    eventually(lambda: "wait_created" in [event.type for event in run.events()])
