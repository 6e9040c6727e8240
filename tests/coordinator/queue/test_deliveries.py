import random
import threading
import time

import pytest
from ulid import ULID

import localworld as lw
from localworld.coordinator.queue.retries import backoff
from localworld.coordinator.queue.timer_heap import TimerHeap
from tests.harness import eventually


@lw.step(retries=1, backoff=(3600, 3600))
def second_time_lucky():
    if lw.step_info().attempt == 1:
        raise OSError("not yet")
    return "done"


@lw.workflow
async def patient():
    return await second_time_lucky()


began, go = threading.Semaphore(0), threading.Event()


@lw.step(retries=1, backoff=(3600, 3600))
def held_the_second_time():
    second_time_lucky.fn()
    began.release()
    go.wait(60)


@lw.workflow
async def held():
    await held_the_second_time()


def open_world(folder):
    return lw.World.open(lw.Config(dir=folder, workers=0), lw.Runners(patient, held))


def ask(world, method, **input):
    return world.request(method, input).result(60)


def waiting_step(run):
    return eventually(lambda: [step for step in run.steps() if step.error])[0]


def test_backoff_doubles_from_100_ms_to_30_s():
    assert [backoff(n) for n in (1, 2, 3, 9, 10, 5000)] == [0.1, 0.2, 0.4, 25.6, 30, 30]


def test_the_heap_gives_the_least_of_what_is_left():
    chance, heap, expected = random.Random(1), TimerHeap(), {}
    for _ in range(5000):
        name = str(chance.randrange(200))
        if name in expected:
            heap.remove(name)
            del expected[name]
        else:
            expected[name] = chance.random()
            heap.push(expected[name], name)
        assert heap.first() == min(((rank, name) for name, rank in expected.items()), default=None)


def test_a_delivery_waits_for_its_time_across_a_restart_and_is_then_deleted(tmp_path):
    with open_world(tmp_path) as world:
        run = lw.Client(world).start(patient)
        due = time.time() + 0.5
        ask(world, "queue.queue", run_id=run.id, step_id=waiting_step(run).id, not_before=due)
    with open_world(tmp_path) as world:
        run = lw.Client(world).get(run.id)
        assert run.result(60) == "done"
        assert run.info().ended_at.timestamp() >= due
    assert not list(tmp_path.glob("queue/*"))


def test_a_key_is_held_while_pending_and_freed_by_cancel_or_delivery(tmp_path):
    with open_world(tmp_path) as world:
        run, other = lw.Client(world).start(patient), lw.Client(world).start(patient)

        def queue(run, not_before):
            wanted = {"not_before": not_before, "idempotency_key": "k"}
            return ask(world, "queue.queue", run_id=run.id, **wanted)

        later = time.time() + 3600
        first = queue(run, later)
        assert ULID.from_str(first["id"].removeprefix("msg_")).timestamp <= time.time()
        assert queue(run, 0) == first
        assert queue(other, later)["id"] != first["id"]
        assert ask(world, "queue.cancel", id=first["id"]) == {"cancelled": True}
        assert ask(world, "queue.cancel", id=first["id"]) == {"cancelled": False}
        second = queue(run, 0)
        assert second["id"] != first["id"]
        eventually(lambda: queue(run, later)["id"] != second["id"])
        run.cancel(force=True)
        other.cancel(force=True)
    assert not [*tmp_path.glob("queue/*"), *tmp_path.glob("queue-keys/*")]


def test_a_key_is_free_while_its_delivery_runs(tmp_path):
    with open_world(tmp_path) as world:
        run = lw.Client(world).start(held)
        wanted = {"run_id": run.id, "step_id": waiting_step(run).id, "idempotency_key": "k"}
        first = ask(world, "queue.queue", **wanted)
        try:
            assert began.acquire(timeout=60)
            assert ask(world, "queue.queue", **wanted)["id"] != first["id"]
        finally:
            go.set()
        run.result(60)


def test_a_batch_with_a_bad_message_queues_nothing(tmp_path):
    with open_world(tmp_path) as world:
        run = lw.Client(world).start(patient)
        waiting_step(run)
        messages = [{"not_before": time.time() + 3600}, {"step_id": "step_x"}]
        with pytest.raises(lw.NotFound, match="step_x"):
            ask(world, "queue.queue_batch", run_id=run.id, messages=messages)
        assert ask(world, "world.status")["queue"]["delayed"] == 1
