"""Moments that are too brief to hit by chance, drawn out in a host that runs in this process."""

import time

import localworld as lw
from localworld.backends.sql.postgres.backend import PostgresBackend
from tests.coordinator.cluster.app import runners
from tests.harness import PATIENCE


def test_a_sleep_that_falls_due_while_it_is_being_stored_fires(postgres_url, trace, monkeypatch):
    commit_round = PostgresBackend.commit_round

    def slow(self, changes, *rest):
        events = [event for change in changes for commit in change for event in commit.events]
        if any(event.type == "wait_created" for event in events):
            time.sleep(0.3)
        commit_round(self, changes, *rest)

    monkeypatch.setattr(PostgresBackend, "commit_round", slow)
    with lw.World.open(lw.Config(store=postgres_url, workers=0), runners) as world:
        lw.Client(world).start("sleeper", trace.folder, 0.2).result(PATIENCE)
    assert trace.labels() == ["woken"]


def test_a_host_whose_clock_is_a_little_ahead_goes_by_the_databases(postgres_url, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 0.9)
    with lw.World.open(lw.Config(store=postgres_url, workers=0), runners) as world:
        run = lw.Client(world).start("claim", "token")
        assert run.info().created_at.timestamp() <= true_time()
