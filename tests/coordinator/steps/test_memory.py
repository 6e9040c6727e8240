"""A step's memory limit, and the usage that each attempt records."""

import re

import pytest

from tests.coordinator.steps import flows
from tests.coordinator.steps.driving import opened, step_of
from tests.coordinator.steps.flows import MB
from tests.harness import PATIENCE, lines


def test_a_step_over_its_limit_is_killed_and_told_the_figure(pool):
    run = pool.start(flows.eat, 200, memory="150MB", retries=1)
    failure = run.result(PATIENCE)
    assert (failure["class"], failure["attempts"]) == ("StepOutOfMemory", 2)
    assert len(re.findall(r"[\d.]+ ?Mi?B", failure["text"])) == 2  # the use and the limit
    assert step_of(run).peak_bytes > 150 * MB


def test_the_limit_covers_children_that_each_stay_under_it(pool, trace):
    failure = pool.call(flows.eat_in_children, trace, 60, 3, memory="180MB")
    assert failure["class"] == "StepOutOfMemory"
    assert flows.running(map(int, lines(trace))) == []


def test_pages_that_forks_share_count_once(pool):
    assert pool.call(flows.share_with_forks, 80, 4, memory="250MB") == 80


def test_a_peak_between_two_samples_is_caught(pool):
    assert pool.call(flows.eat, 100, 0, memory="100MB")["class"] == "StepOutOfMemory"


def test_a_step_that_can_never_fit_is_told_so_without_running(pool, trace, gate):
    failure = pool.call(flows.hold, trace, gate, memory="2GB", retries=3)
    assert failure["class"] == "StepOutOfMemory"
    assert failure["attempts"] <= 1
    assert "pool" in failure["text"]
    assert lines(trace) == []


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """Every step lands on the same worker, until that is replaced."""
    with opened(tmp_path_factory.mktemp("single"), workers=1, max_worker_memory="250MB") as pool:
        yield pool


def test_a_worker_is_recycled_between_steps_once_it_is_too_big(single):
    run = single.client.start(flows.in_a_row, "leak", [(1,), (1,), (260,), (1,), (1,)])
    pids = run.result(PATIENCE)
    assert pids == [pids[0]] * 3 + [pids[3]] * 2
    assert pids[0] != pids[3]
    assert {step.attempt for step in run.steps()} == {1}


def test_a_step_is_not_blamed_for_what_earlier_ones_left_behind(single):
    single.call(flows.leak, 150)
    run = single.start(flows.eat, 20, 0.2, memory="150MB")
    assert run.result(PATIENCE) == 20
    assert step_of(run).attempt == 1


def test_each_attempt_records_its_own_usage(single):
    run = single.start(flows.burn, 0.3, 120, "raise", retries=1)
    run.result(PATIENCE)
    first, second = (event.data["usage"] for event in run.events() if event.data.get("usage"))
    assert first["cpu_seconds"] >= 0.25 > second["cpu_seconds"]
    assert first["wall_seconds"] >= 0.25
    assert first["peak_bytes"] > 120 * MB


def test_an_earlier_steps_peak_is_not_held_against_a_later_one(single):
    assert single.call(flows.eat, 200, 0) == 200
    run = single.start(flows.nap, 0, memory="150MB")
    assert run.result(PATIENCE) == "rested"
    assert 0 < step_of(run).peak_bytes < 150 * MB


def test_a_crashed_attempt_records_its_usage_and_stack(pool):
    run = pool.start(flows.burn, 0.3, 120, "segfault")
    failure = run.result(PATIENCE)
    assert failure["class"] == "WorkerCrashed"
    assert "SIGSEGV" in failure["text"]
    step = step_of(run)
    assert "in burn" in step.error.traceback
    assert step.cpu_seconds >= 0.25
    assert step.wall_seconds >= 0.25
    assert step.peak_bytes > 120 * MB
