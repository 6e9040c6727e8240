"""A call that cannot work fails by itself, with its cause."""

import pytest

import localworld as lw
from tests.behaviour.flows import call_flows as flows
from tests.behaviour.waits import recorded
from tests.harness import PATIENCE


def test_members_of_enums_are_names(client):
    run = client.start(flows.tagged_by_enums, attributes={flows.Tag.OWNER: flows.Team.BLUE})
    assert run.result(PATIENCE) == f"owner{run.id}"
    assert run.info().attributes == {"owner": "blue", "blue": "owner"}


@pytest.mark.parametrize("how", ["await", "start", "continue"])
def test_arguments_are_checked_and_converted_inside_a_workflow_too(client, how):
    problem, converted = client.start(flows.passes_text, how).result(PATIENCE)
    assert "argument 'n'" in problem and "expected int" in problem
    assert converted == (4, (3, 4))


@pytest.mark.parametrize("how", ["await", "through", "result", "result through"])
def test_awaiting_a_child_that_can_never_start_names_the_limit(client, how):
    with pytest.raises(lw.RunFailed, match=r"can never start.*concurrency=1"):
        client.start(flows.own_child, how).result(PATIENCE)


def test_a_child_that_is_not_awaited_waits_for_its_turn(client):
    child_id = client.start(flows.own_child, "detach").result(PATIENCE)
    assert client.get(child_id).result(PATIENCE) == "leaf"


def test_of_two_runs_that_block_each_others_children_only_one_fails(client, unique):
    runs = [client.start(flows.two_at_once, f"{unique}-{n}") for n in range(2)]
    for run in runs:
        recorded(run, "hook_created")
    client.resume(f"{unique}-0")
    recorded(runs[0], "child_created")
    client.resume(f"{unique}-1")
    assert sorted(run.result(PATIENCE) for run in runs) == [False, True]
