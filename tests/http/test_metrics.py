"""/metrics and /healthz, in front of Worlds in this process."""

import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

import localworld as lw
import localworld.http
from localworld.coordinator.metrics import counters
from tests.harness import PATIENCE, eventually

TOKEN = "a-token-for-the-tests"
BEARER = {"authorization": f"Bearer {TOKEN}"}
AWKWARD = 'a "b" \\n} 1 é'
gate = threading.Event()


@lw.step(retries=1, backoff=(0.001, 0.001), name=AWKWARD)
def flaky(fail_until: int) -> None:
    if lw.step_info().attempt <= fail_until:
        raise ValueError("not yet")


@lw.step
def held() -> None:
    gate.wait(PATIENCE)


@lw.workflow
async def tries(fail_until: int) -> None:
    await flaky(fail_until)


@lw.workflow
async def holds() -> None:
    await held()


def opened(**settings):
    return lw.World.open(lw.Config(workers=0, grace=0, **settings), lw.Runners(tries, holds))


def parsed(text):
    families = text_string_to_metric_families(text)
    return {
        (one.name.removeprefix("localworld_"), *one.labels.values()): one.value
        for family in families
        for one in family.samples
    }


@pytest.mark.parametrize("backend", ["directory", "sqlite", "postgres"])
def test_prometheus_reads_what_happened_and_what_waits(backend, request, tmp_path, serve, web):
    store = {"directory": None, "sqlite": f"sqlite:///{tmp_path}/world.db"}.get(backend)
    if backend == "postgres":
        store = request.getfixturevalue("postgres_url")
    gate.clear()
    with opened(dir=tmp_path / "world", store=store) as world:
        client, origin = lw.Client(world), serve(localworld.http.app(world, token=TOKEN))

        def scrape():
            answer = web.get(f"{origin}/metrics", headers=BEARER)
            assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
            return parsed(answer.text)

        client.start(tries, 1).result(PATIENCE)
        with pytest.raises(lw.RunFailed):
            client.start(tries, 2).result(PATIENCE)
        client.start(holds, delay=3600)
        found = scrape()
        events = ("created", "completed", "failed", "cancelled")
        assert [found["runs_total", event, "tries"] for event in events] == [2, 1, 1, 0]
        events = ("started", "completed", "failed")
        assert [found["steps_total", event, AWKWARD] for event in events] == [4, 1, 1]
        assert found["step_retries_total", AWKWARD] == 2
        assert found["commit_seconds_bucket", "+Inf"] == found["commit_seconds_count",] > 0
        assert found["commit_seconds_sum",] > 0
        assert (found["queue_depth", "delayed"], found["queue_lag_seconds",]) == (1, 0)
        assert (("checkpoint_backlog_bytes",) in found) == (backend == "directory")
        assert (("disk_free_bytes",) in found) == (backend != "postgres")

        try:
            runs = [client.start(holds) for _ in range(3)]
            eventually(lambda: all(run.steps() for run in runs))
            eventually(lambda: scrape()["workers", "step", "busy"])
            eventually(lambda: scrape()["queue_depth", "ready"] == 2)
            lag = scrape()["queue_lag_seconds",]
            assert 0 < lag < scrape()["queue_lag_seconds",] < PATIENCE
            assert world.request("world.metrics", {}).result()["history"][-1]["ready"] == 2
        finally:
            gate.set()
        for run in runs:
            run.result(PATIENCE)
        assert scrape()["queue_lag_seconds",] == 0
        eventually(lambda: not scrape().get(("checkpoint_backlog_bytes",)))


def test_names_past_the_limit_share_a_label(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "MOST_NAMES", 1)
    with opened(dir=tmp_path) as world:
        for workflow, args in [(holds, ()), (tries, (0,)), (tries, (0,)), (holds, ())]:
            lw.Client(world).start(workflow, *args, delay=3600)
        runs = world.request("world.metrics", {}).result()["runs"]
    assert {name: row["created"] for name, row in runs.items()} == {"holds": 2, "(other)": 2}


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_metrics_need_the_token(url, web, headers):
    answer = web.get(url.replace("/v1/workflow", "/metrics"), headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (401, "Unauthorized")


def test_the_health_check_gives_a_state_and_no_cause(tmp_path, serve, web, monkeypatch):
    def full(changes):
        raise lw.Unavailable("the disk under /secret is full")

    def health():
        answer = web.get(f"{origin}/healthz")
        return answer.status_code, answer.json()

    with opened(dir=tmp_path) as world:
        origin = serve(localworld.http.app(world, token=TOKEN))
        assert health() == (200, {"status": "ok"})
        with monkeypatch.context() as patch, pytest.raises(lw.Unavailable):
            patch.setattr(world._backend, "commit", full)
            lw.Client(world).start(tries, 0)
        assert health() == (503, {"status": "unhealthy"})
        assert parsed(web.get(f"{origin}/metrics", headers=BEARER).text)["commit_failures_total",]
        world.stop_delivery()
        assert health() == (503, {"status": "stopping"})
    assert health() == (503, {"status": "unavailable"})
