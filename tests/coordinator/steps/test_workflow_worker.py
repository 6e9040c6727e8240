"""One run's workflow code cannot hold up the others."""

import pytest

import localworld as lw
from localworld.coordinator.workflows import quarantine
from tests.coordinator.steps import flows
from tests.harness import PATIENCE, eventually


@pytest.mark.parametrize(
    ("workflow", "frame"), [(flows.spinner, "go_round_for_ever"), (flows.killer, "killer")]
)
def test_it_is_stalled_with_its_stack_and_other_runs_carry_on(pool, monkeypatch, workflow, frame):
    asleep = pool.client.start(flows.bystander)
    eventually(lambda: "wait_created" in [event.type for event in asleep.events()])
    if workflow is flows.spinner:
        monkeypatch.setattr(quarantine, "PATIENCE_SECONDS", 1.5)
    culprit = pool.client.start(workflow)
    others = [pool.start(flows.nap, 0.01 * index) for index in range(8)]
    eventually(lambda: culprit.status() == "stalled")
    assert f"in {frame}" in culprit.info().stall_reason
    asleep.wake()
    assert asleep.result(PATIENCE) == asleep.steps()[0].output
    assert [run.result(PATIENCE) for run in others] == ["rested"] * 8
    assert not any(event.type == "run_stalled" for run in others for event in run.events())
    culprit.cancel(force=True)
    with pytest.raises(lw.RunCancelled):
        culprit.result(PATIENCE)
