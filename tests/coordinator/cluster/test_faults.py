"""Hosts that die, freeze, lose the database or leave."""

import signal
from contextlib import closing

import localworld as lw
from localworld.backends.sql.postgres import lease
from tests import postgres
from tests.coordinator.cluster.cluster import Cluster, holder, types
from tests.coordinator.cluster.proxy import Proxy
from tests.harness import PATIENCE, alive, eventually


def serves_again(cluster, trace):
    count = len(cluster.hosts)
    run = cluster.clients[-1].start("fan_out", "held", trace.folder, count)
    eventually(lambda: {note.host for note in trace.notes()} == cluster.hosts.keys())
    trace.open_gate()
    assert len(run.result(PATIENCE)) == count


def test_the_lease_times_allow_a_safe_takeover_within_15_seconds():
    assert lease.LEASE_SECONDS + 2 * lease.RENEW_SECONDS < 15
    assert 2 * lease.RENEW_SECONDS < lease.CUT_OFF_SECONDS < lease.LEASE_SECONDS
    assert lease.IDLE_IN_TRANSACTION_SECONDS < lease.LEASE_SECONDS


def test_a_killed_hosts_step_limit_and_sleep_pass_to_the_others(cluster, new_trace):
    limited, slept = new_trace(), new_trace()
    (a,) = cluster.add("a")
    sleeper = a.start("sleeper", slept.folder, 2)
    eventually(lambda: "wait_created" in types(sleeper))
    run = a.start("fan_out", "one_at_once", limited.folder, 3)
    worker = limited.wait(1)[0].worker
    b, _ = cluster.add("b", "c")
    cluster.hosts["a"].process.kill()
    assert limited.wait(2)[1].host != "a"
    assert not alive(worker)
    limited.open_gate()
    run = b.get(run.id)
    run.result(PATIENCE)
    assert limited.labels() == ["0", "0", "1", "2"]
    assert [step.attempt for step in run.steps()] == [1, 1, 1]
    assert b.get(sleeper.id).result(PATIENCE) in ("a", "b", "c")


def test_a_frozen_host_is_replaced_has_its_late_result_refused_and_serves_again(
    cluster, trace, new_trace
):
    run = cluster.add("a", "b", "c")[0].start("fan_out", "held", trace.folder)
    frozen = cluster.hosts[trace.wait(1)[0].host]
    reaper = trace.wait(1)[0].worker.parent()  # as in a paused machine, it cannot act either
    reaper.suspend()
    frozen.process.signal(signal.SIGSTOP)
    heir = cluster.hosts[trace.wait(2)[1].host]
    trace.open_gate(frozen.name)
    assert [note.host for note in trace.wait(1, "end")] == [frozen.name]
    frozen.process.signal(signal.SIGCONT)
    reaper.resume()

    # Once it has run another step, it has dealt with the result that was waiting in its pipe.
    probe = new_trace()
    probing = heir.client.start("fan_out", "held", probe.folder, 2)
    eventually(lambda: frozen.name in {note.host for note in probe.notes()})
    run = heir.client.get(run.id)
    assert "step_completed" not in types(run)
    probe.open_gate()
    probing.result(PATIENCE)
    trace.open_gate()
    assert frozen.client.get(run.id).result(PATIENCE) == [heir.name]
    assert len(trace.notes()) == 2


def test_the_steps_of_a_stopped_host_die_before_another_takes_over(cluster, trace):
    run = cluster.add("a", "b")[0].start("fan_out", "held", trace.folder)
    first = trace.wait(1)[0]
    worker = first.worker
    cluster.hosts[first.host].process.signal(signal.SIGSTOP)
    heir = cluster.hosts[trace.wait(2)[1].host]
    assert not alive(worker)
    trace.open_gate()
    assert heir.client.get(run.id).result(PATIENCE) == [heir.name]


def test_a_host_cut_off_kills_its_step_before_another_takes_over(cluster, trace, new_trace):
    with closing(Proxy(cluster.store)) as proxy:
        (a,) = cluster.add("a", store=proxy.url)
        run = a.start("fan_out", "resumable", trace.folder)
        worker = trace.wait(1)[0].worker
        (b,) = cluster.add("b")
        proxy.freeze()
        assert trace.wait(2)[1].host == "b"
        assert not alive(worker)
        proxy.thaw()
        trace.open_gate()
        run = b.get(run.id)
        assert run.result(PATIENCE) == [["a", "b"]]
        assert list(run.stream()) == ["b"]
        assert [step.attempt for step in run.steps()] == [1]
        serves_again(cluster, new_trace())


def test_a_restart_of_postgres_loses_nothing_and_needs_no_operator(project, new_trace):
    postgres.require()
    held, chained = new_trace(), new_trace()
    with postgres.Server() as server:
        cluster = Cluster(project, server.new_database(), lease_scale=1)
        a, b, c = cluster.add("a", "b", "c")
        hooked = a.start("collect", "box", 2)
        holder(b, "box")
        b.resume("box", "before")
        long = b.start("fan_out", "held", held.folder)
        held.wait(1)
        chains = [c.start("chain", chained.folder, f"{number}-", 15) for number in range(4)]
        chained.wait(8)
        server.restart()

        def resumed():
            try:
                return c.resume("box", "after", key="after")
            except lw.Unavailable:
                return None

        eventually(resumed)
        held.open_gate()
        assert hooked.result(PATIENCE) == ["before", "after"]
        assert long.result(PATIENCE) == [held.notes()[-1].host]
        assert [run.result(PATIENCE) for run in chains] == [15] * 4
        assert [types(run).count("step_completed") for run in chains] == [15] * 4
        assert len(set(chained.labels())) == 60
        serves_again(cluster, new_trace())


def test_a_host_that_stops_hands_over_its_step_and_its_sleep_at_once(
    project, postgres_url, trace, new_trace
):
    cluster = Cluster(project, postgres_url, lease_scale=100)  # so that no lease runs out
    (a,) = cluster.add("a")
    run = a.start("fan_out", "held", trace.folder)
    trace.wait(1)
    (b,) = cluster.add("b")
    sleeper = a.start("sleeper", new_trace().folder, 1)
    eventually(lambda: "wait_created" in types(sleeper))
    leaving = cluster.hosts["a"].process
    leaving.signal(signal.SIGTERM)
    eventually(lambda: "stopping" in leaving.log)
    assert leaving.stop() == 0
    trace.open_gate()
    assert b.get(run.id).result(PATIENCE) == ["b"]
    assert b.get(sleeper.id).result(PATIENCE) == "b"
