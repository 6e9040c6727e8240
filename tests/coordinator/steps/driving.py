"""A World of real workers in the test's process, and ways to look at its pool."""

from contextlib import contextmanager

import localworld as lw
from tests.coordinator.steps import flows
from tests.harness import PATIENCE, eventually, lines


class Pool:
    def __init__(self, world):
        self.world = world
        self.client = lw.Client(world)

    def start(self, step, *args, priority=0, **options):
        """A run of that one step, which has no retries unless `options` say so."""
        return self.client.start(flows.call, step.name, args, options, priority=priority)

    def queue(self, step, *args, **options):
        """`start`, and wait until the dispatcher has had its chance at the step."""
        run = self.start(step, *args, **options)
        eventually(run.steps)
        return run

    def call(self, step, *args, **options):
        return self.start(step, *args, **options).result(PATIENCE)

    def ask(self, method):
        return self.world.request(method, {}).result(PATIENCE)

    def workers(self, role):
        return [worker for worker in self.ask("world.status")["workers"] if worker["role"] == role]


@contextmanager
def opened(folder, runners=flows.runners, **settings):
    config = lw.Config(dir=folder / ".workflows", grace=0, **settings)
    with lw.World.open(config, runners) as world:
        yield Pool(world)


def step_of(run):
    (step,) = run.steps()
    return step


def noted(trace, count):
    """The lines of the trace, once there are at least `count`."""
    eventually(lambda: len(lines(trace)) >= count)
    return lines(trace)
