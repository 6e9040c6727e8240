from types import SimpleNamespace

from localworld.coordinator.metrics.queue_depth import MOST_SAMPLES, DepthHistory


def test_the_history_is_an_hour_of_changes_and_is_bounded():
    now, depth = 0.0, 0
    clock = SimpleNamespace(now=lambda: now + 1e9, monotonic=lambda: now)
    history = DepthHistory(SimpleNamespace(counts=lambda: {"ready": depth}), clock)
    for depth in range(14_400):
        now = depth / 2
        history.sample()
    samples = history.read()
    assert 700 < len(samples) <= MOST_SAMPLES
    assert samples[0]["at"] == 1e9 + now - 3600
    assert samples[-1] == {"at": 1e9 + now, "ready": depth}

    now += 7200
    history.sample()
    assert history.read() == [{"at": 1e9 + now - 3600, "ready": depth}]
