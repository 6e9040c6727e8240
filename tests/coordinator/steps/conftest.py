import pytest

from tests.coordinator.steps.driving import opened


@pytest.fixture(scope="package")
def shared_pool(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("pool"), workers=2, memory="1GB") as pool:
        yield pool


@pytest.fixture
def pool(shared_pool):
    """Two slots and 1 GB. What a failing test leaves running is cancelled."""
    yield shared_pool
    for run in list(shared_pool.client.runs(status=["pending", "running", "stalled"])):
        run.cancel(force=True)


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace"


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"
