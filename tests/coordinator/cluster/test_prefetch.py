"""A host claims short steps ahead of its workers, and keeps none that others could run."""

import pytest

import localworld as lw
from localworld.backends.sql.postgres.claims import Claims
from localworld.coordinator.queue.deliveries import STEPS
from localworld.coordinator.steps import prefetch
from tests.coordinator.cluster.app import runners
from tests.harness import PATIENCE, eventually


@pytest.fixture
def here(cluster, monkeypatch):
    """A client of a host in this process, with one worker."""
    monkeypatch.setattr(prefetch, "SHORT_SECONDS", 10.0)  # however slow the machine is
    with lw.World.open(lw.Config(store=cluster.store, workers=1, grace=0), runners) as world:
        yield lw.Client(world)


@pytest.fixture
def claims(monkeypatch):
    """How many steps each claim of that host has brought."""
    counts, claim = [], Claims.claim

    def counted(self, lane, *rest):
        claimed = claim(self, lane, *rest)
        if lane == STEPS:
            counts.append(len(claimed))
        return claimed

    monkeypatch.setattr(Claims, "claim", counted)
    return counts


def test_one_claim_brings_many_short_steps(here, claims, trace):
    here.start("fan_out", "quick", trace.folder, 100).result(PATIENCE)
    assert max(claims) >= 16
    assert trace.labels() == sorted(map(str, range(100)))


def test_steps_that_turn_long_go_to_other_hosts(cluster, here, new_trace):
    short, long = new_trace(), new_trace()
    short.open_gate()
    here.start("fan_out", "held", short.folder, 2 * prefetch.PROOF).result(PATIENCE)
    run = here.start("fan_out", "held", long.folder, 5)
    eventually(lambda: any(event.type == "step_interrupted" for event in run.events()))
    cluster.add("b")
    assert long.wait(2)[1].host == "b"
    long.open_gate()
    run.result(PATIENCE)
    assert long.labels() == list("01234")
    assert [step.attempt for step in run.steps()] == [1] * 5
