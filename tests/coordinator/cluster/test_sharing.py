"""Three hosts and no faults."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, groupby, islice

import pytest

import localworld as lw
from tests.coordinator.cluster.cluster import holder, types
from tests.harness import PATIENCE, alive, eventually


def at_once(clients, count, act):
    """`act(client, number)` for each number, in a race through all the hosts."""
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(act, islice(cycle(clients), count), range(count)))


def visit_every_host(cluster, trace):
    """When it returns, each host has been offered all the work that was queued before."""
    run = cluster.clients[0].start("fan_out", "held", trace.folder, 3)
    trace.wait(3)
    trace.open_gate()
    run.result(PATIENCE)


def test_a_fan_out_spreads_over_all_hosts_and_each_step_runs_once(three, trace):
    run = three.clients[0].start("fan_out", "held", trace.folder, 30)
    assert sorted(note.host for note in trace.wait(3)) == ["a", "b", "c"]
    trace.open_gate()
    hosts = run.result(PATIENCE)
    assert sorted((int(note.label), note.host) for note in trace.notes()) == list(enumerate(hosts))
    assert types(run).count("step_started") == 30


def test_each_step_runs_once_when_hosts_contend_for_runs(three, trace):
    def drive(client, number):
        name, other = f"busy{number}", three.clients[(number + 1) % 3]
        run = client.start("everything", trace.folder, name)
        assert holder(other, name) == run.id
        other.resume(name, number)
        assert run.result(PATIENCE) == [2, number]
        assert sorted(other.get(run.id).stream()) == [
            [f"{name}-emit{step}", chunk] for step in range(3) for chunk in range(3)
        ]
        assert types(run).count("step_started") == 4

    at_once(three.clients, 12, drive)
    steps = ("emit0", "emit1", "emit2", "child0", "child1", "last")
    assert trace.labels() == sorted(f"busy{n}-{step}" for n in range(12) for step in steps)
    client = three.clients[0]
    assert len(list(client.runs(workflow="sleeper", status="cancelled"))) >= 12


def test_cancels_that_race_with_steps_repeat_none(three, trace):
    def drive(client, number):
        run = client.start("chain", trace.folder, f"{number}-", 1000)
        eventually(lambda: f"{number}-{number % 3}" in trace.labels())
        at_once(three.clients, 3, lambda other, _: other.get(run.id).cancel())
        with pytest.raises(lw.RunCancelled):
            run.result(PATIENCE)
        assert types(run).count("run_cancelled") == 1

    for number in range(3):
        drive(three.clients[number], number)
    assert trace.labels() == sorted(set(trace.labels()))


def test_one_id_started_through_all_hosts_is_one_run(three, trace):
    runs = at_once(
        three.clients, 9, lambda client, _: client.start("chain", trace.folder, "", 1, id="one")
    )
    assert [run.result(PATIENCE) for run in runs] == [1] * 9
    assert trace.labels() == ["0"]


def test_a_hook_resumed_through_one_host_wakes_its_run_on_another(three, trace, new_trace):
    busy = new_trace()
    blocker = three.clients[0].start("fan_out", "held", busy.folder, 2)
    taken = [note.host for note in busy.wait(2)]
    (free,) = three.hosts.keys() - taken
    first, second = (three.hosts[name].client for name in taken)
    run = first.start("on_hook", trace.folder, "doorbell")
    holder(second, "doorbell")
    second.resume("doorbell", "ring")
    assert run.result(PATIENCE) == ["ring", free]
    busy.open_gate()
    blocker.result(PATIENCE)


def test_a_client_of_the_database_alone_wakes_a_run_and_hears_of_its_end(three, trace):
    with lw.connect(three.store) as client:
        run = client.start("on_hook", trace.folder, "knocker")
        holder(client, "knocker")
        client.resume("knocker", "knock")
        assert run.result(PATIENCE) == ["knock", trace.notes()[0].host]


def test_payloads_through_all_hosts_arrive_once_for_each_key(three):
    run = three.clients[0].start("collect", "box", 7)
    holder(three.clients[0], "box")
    receipts = at_once(
        three.clients, 18, lambda client, n: client.resume("box", n // 3, key=str(n // 3))
    )
    assert sum(receipt.delivered for receipt in receipts) == 6
    three.clients[1].resume("box", 6)
    assert sorted(run.result(PATIENCE)) == list(range(7))


def test_a_cancel_through_one_host_kills_the_step_on_another(three, trace):
    run = three.clients[0].start("with_cleanup", trace.folder)
    (work,) = trace.wait(1)
    worker = work.worker
    three.others(work.host)[0].client.get(run.id).cancel()
    trace.wait(2)
    assert not alive(worker)
    with pytest.raises(lw.RunCancelled):
        run.result(PATIENCE)
    assert trace.labels() == ["cleanup", "work"]


def test_a_steps_concurrency_holds_across_hosts(three, trace, new_trace):
    runs = at_once(
        three.clients, 6, lambda client, _: client.start("fan_out", "two_at_once", trace.folder, 3)
    )
    trace.wait(2)
    assert three.clients[0].start("chain", new_trace().folder, "", 2).result(PATIENCE) == 2
    assert len(trace.notes()) == 2
    trace.open_gate()
    for run in runs:
        run.result(PATIENCE)
    assert (len(trace.notes()), trace.most_at_once()) == (18, 2)


def test_a_steps_rate_holds_across_hosts(three, trace, new_trace):
    runs = at_once(
        three.clients, 6, lambda client, _: client.start("fan_out", "rationed", trace.folder)
    )
    eventually(lambda: all("step_created" in types(run) for run in runs))
    trace.wait(2)
    visit_every_host(three, new_trace())
    assert len(trace.notes()) == 2
    for run in runs:
        run.cancel(force=True)


def test_steps_that_wait_for_a_rate_all_start_in_time(three, trace):
    run = three.clients[0].start("fan_out", "paced", trace.folder, 7)
    run.result(PATIENCE)
    starts = sorted(step.started_at.timestamp() for step in run.steps())
    assert min(later - at for at, later in zip(starts, starts[2:], strict=False)) > 0.29


def test_a_workflows_concurrency_holds_across_hosts(three, new_trace):
    waiting = at_once(
        three.clients,
        6,
        lambda client, n: client.start("two_runs_at_once", f"seat{n}", id=f"seat{n}"),
    )

    def started():
        return [run for run in waiting if run.status() != "pending"]

    while waiting:
        eventually(lambda: len(started()) >= 2)
        visit_every_host(three, new_trace())
        seated = started()
        assert len(seated) == 2
        for run, client in zip(seated, three.clients, strict=False):
            holder(client, run.id)
            client.resume(run.id, "go")
            assert run.result(PATIENCE) == "go"
            waiting.remove(run)


def test_of_racing_claims_on_a_token_one_wins(three):
    runs = at_once(three.clients, 12, lambda client, _: client.start("claim", "prize"))
    winner = holder(three.clients[0], "prize")
    losers = [run for run in runs if run.id != winner]
    assert [run.result(PATIENCE) for run in losers] == [["refused", winner]] * 11
    three.clients[1].resume("prize", 1)
    assert three.clients[2].get(winner).result(PATIENCE) == ["received", 1]


def test_of_racing_forced_claims_one_is_left(three):
    runs = at_once(three.clients, 9, lambda client, _: client.start("claim", "crown", True))
    eventually(lambda: sum(run.status() == "completed" for run in runs) >= 8)
    last = three.clients[0].resume("crown", 1).run_id
    results = {run.id: run.result(PATIENCE) for run in runs}
    assert results.pop(last) == ["received", 1]
    assert {how for how, _ in results.values()} == {"taken"}
    assert len({by for _, by in results.values()}) == 8


def test_a_stream_session_excludes_writers_on_other_hosts(three, trace):
    run = three.clients[0].start("fan_out", "in_session", trace.folder, 3)
    trace.wait(3)
    (first,) = trace.wait(1, "open")
    reader = three.others(first.host)[0].client.get(run.id).stream()
    assert next(reader) == first.label
    trace.open_gate()
    stretches = [(label, len(list(same))) for label, same in groupby([first.label, *reader])]
    assert sorted(stretches) == [("0", 5), ("1", 5), ("2", 5)]


def test_a_clients_session_excludes_writers_through_other_hosts(three, trace):
    run = three.clients[0].start("sleeper", trace.folder, 3600)
    config = lw.Config(store=three.store)
    with lw.World.open(config, None) as one, lw.World.open(config, None) as other:
        session = one.streams.open_session(run.id)
        with pytest.raises(lw.Refused, match="another writer"):
            other.streams.open_session(run.id, timeout=0)
        session = other.streams.write_session(session, ["through either"])
        one.streams.release_session(session)
        other.streams.write(run.id, "after")
    run.cancel(force=True)
    assert list(run.stream()) == ["through either", "after"]


def test_a_forced_cancel_frees_its_steps_place_in_a_limit(cluster, new_trace):
    first, second = new_trace(), new_trace()
    (a,) = cluster.add("a", workers=2)
    doomed = a.start("fan_out", "one_at_once", first.folder)
    first.wait(1)
    waiting = a.start("fan_out", "one_at_once", second.folder)
    eventually(lambda: "step_created" in types(waiting))
    doomed.cancel(force=True)
    second.open_gate()
    waiting.result(PATIENCE)


def test_a_step_keeps_its_place_in_a_limit_until_it_has_died(cluster, new_trace):
    first, second = new_trace(), new_trace()
    (a,) = cluster.add("a")
    doomed = a.start("fan_out", "stubborn", first.folder)
    worker = first.wait(1)[0].worker
    (b,) = cluster.add("b")
    waiting = b.start("fan_out", "stubborn", second.folder)
    eventually(lambda: "step_created" in types(waiting))
    b.get(doomed.id).cancel(force=True)
    second.wait(1)
    assert not alive(worker)
    second.open_gate()
    waiting.result(PATIENCE)


def test_a_limit_holds_whatever_the_database_defaults_to(cluster, postgres, trace):
    hostile = {"default_transaction_isolation": "repeatable read", "lock_timeout": "1ms"}
    with postgres.connect() as db:
        for name, value in hostile.items():
            db.execute(f"ALTER DATABASE {cluster.store.rpartition('/')[2]} SET {name} = '{value}'")
    trace.open_gate()
    runs = at_once(
        cluster.add("a", "b"),
        8,
        lambda client, _: client.start("fan_out", "one_at_once", trace.folder, 5),
    )
    for run in runs:
        run.result(PATIENCE)
    assert (len(trace.notes()), trace.most_at_once()) == (40, 1)
    assert not any("storage fails" in host.process.log for host in cluster.hosts.values())
