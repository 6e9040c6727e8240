"""Time passes or jumps for the coordinator, while real workers run steps."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import localworld as lw
from localworld.system.clock import Clock
from tests.harness import PATIENCE, alive, eventually, lines
from tests.pitfalls import rig
from tests.pitfalls.rig import start_step

HOUR = 3600


class MovableClock(Clock):
    jumped_seconds = 0
    passed_seconds = 0

    def now(self):
        return super().now() + self.passed_seconds + self.jumped_seconds

    def monotonic(self):
        return super().monotonic() + self.passed_seconds


@pytest.fixture(scope="module")
def clock():
    return MovableClock()


@pytest.fixture(scope="module")
def dir(clock, tmp_path_factory):
    dir = tmp_path_factory.mktemp("world")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("localworld.world.Clock", lambda: clock)
        world = rig.open_world(dir)
    with world:
        yield dir


@pytest.fixture
def client(dir):
    rig.wait_until_idle(dir, 2)
    with lw.connect(dir) as client:
        yield client


def let_pass(seconds, clock, dir):
    clock.passed_seconds += seconds
    rig.status(dir)  # wakes the coordinator, which then looks at its timers


def test_a_step_may_hold_the_gil_for_an_hour_while_a_client_waits(client, clock, dir, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    run = start_step(client, "holds_the_gil", tmp_path)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(run.result, PATIENCE)
        [worker] = rig.noted(tmp_path / "began")
        for _ in range(60):
            let_pass(60, clock, dir)
        assert start_step(client, "echo", "hello").result(PATIENCE) == "hello"
        assert alive(worker) and not waiting.done()
        (tmp_path / "fifo").write_text("!")
        assert waiting.result() == 1
    assert len(lines(tmp_path / "began")) == 1


def test_a_timeout_ends_native_code_and_its_child_before_the_retry(client, clock, dir, tmp_path):
    run = start_step(client, "stubborn", tmp_path, timeout=600, backoff=(0.001, 0.001))
    family = rig.noted(tmp_path / "family", 2)
    let_pass(601, clock, dir)
    assert run.result(PATIENCE) == "alone on attempt 2"
    assert not any(map(alive, family))


def test_what_a_step_returns_on_being_stopped_is_not_its_result(client, clock, dir, tmp_path):
    run = start_step(client, "gives_up_politely", tmp_path, timeout=600, backoff=(0.001, 0.001))
    rig.noted(tmp_path / "began")
    let_pass(601, clock, dir)
    assert run.result(PATIENCE) == "all of it on attempt 2"


@pytest.mark.parametrize("jump", [HOUR, -HOUR])
def test_a_jump_kills_no_step_delays_no_sleep_and_keeps_the_order(client, clock, tmp_path, jump):
    earlier = client.start("holds_then_naps", tmp_path)
    rig.noted(tmp_path / "began")
    clock.jumped_seconds += jump
    later = client.start("naps", 0.05)
    assert later.result(PATIENCE) == "awake"
    (tmp_path / "gate").touch()
    assert earlier.result(PATIENCE) == (1, True)
    assert len(lines(tmp_path / "began")) == 1

    assert [run.id for run in client.runs()][:2] == [later.id, earlier.id]
    events = earlier.events()
    assert events == sorted(events, key=lambda event: event.at)
    assert events == sorted(events, key=lambda event: event.id)


def test_a_jump_forward_fires_the_sleeps_that_it_makes_due_and_no_others(client, clock):
    due, not_due = client.start("naps", HOUR / 2), client.start("naps", 2 * HOUR)
    rig.wait_until_asleep(due)
    rig.wait_until_asleep(not_due)
    clock.jumped_seconds += HOUR
    eventually(lambda: due.status() == "completed")
    assert not_due.status() == "running"
