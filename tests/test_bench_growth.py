"""The usual growth workloads are run with the rest of the benchmark, in test_bench.py."""

import pytest

from bench.growth import LARGE
from bench.measure import Settings


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.slow
def test_a_large_workload_gives_its_figures_and_leaves_nothing(name, tmp_path):
    figures = LARGE[name](Settings(tmp_path, workers=2, rounds=1, scale=0.0002))
    assert any(figure.verdict for figure in figures)
    assert all(len(figure.samples) == 1 and figure.median >= 0 for figure in figures)
    assert list(tmp_path.iterdir()) == []
