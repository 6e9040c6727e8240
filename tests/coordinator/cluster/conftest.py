from contextlib import closing

import pytest

from localworld.backends.sql.postgres import lease
from tests.coordinator.cluster.cluster import Cluster, Trace
from tests.harness import Project


@pytest.fixture(scope="module")
def three_hosts(postgres, tmp_path_factory):
    """Hosts that nothing harms. They renew too seldom for any poll to hide a lost notification."""
    with closing(Project(*map(tmp_path_factory.mktemp, ("project", "logs")))) as project:
        cluster = Cluster(project, postgres.new_database(), lease_scale=100)
        cluster.add("a", "b", "c")
        yield cluster
        for host in cluster.hosts.values():
            assert "Traceback" not in host.process.log
            assert "storage fails" not in host.process.log  # as it does after a deadlock


@pytest.fixture
def three(three_hosts, monkeypatch):
    """A client in this process must go by their long lease too, or it takes them for dead."""
    monkeypatch.setattr(lease, "LEASE_SECONDS", lease.LEASE_SECONDS * 100)
    return three_hosts


@pytest.fixture
def cluster(project, postgres_url):
    """No hosts yet. Their leases are short."""
    return Cluster(project, postgres_url, lease_scale=0.4)


@pytest.fixture
def new_trace(tmp_path):
    traces = []

    def new():
        traces.append(Trace(tmp_path / str(len(traces))))
        return traces[-1]

    yield new
    for trace in traces:
        trace.open_gate()  # or a failed test would leave the next one without workers


@pytest.fixture
def trace(new_trace):
    return new_trace()
