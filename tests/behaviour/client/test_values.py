"""A value goes from client to workflow to step and all the way back, unchanged."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy
import pytest

from tests.behaviour import flows

VALUES = {
    "json": [None, True, 1, -0.0, 1.5, "é雪", [], {"a": [{}]}],
    "numbers": [2**200, -(2**63) - 1, float("nan"), float("-inf"), 1 + 2j, Decimal("1.10")],
    "text": ["a\0b", "\ud800", b"", b"\xff\0"],
    "containers": [(), (1, (2,)), {1}, frozenset({"a"}), {1: "a", (2, 3): "b", None: "c"}],
    "times": [
        datetime(2024, 2, 29, 1, 2, 3, 4),
        datetime(2024, 1, 1, tzinfo=UTC),
        date(2024, 2, 29),
        time(1, 2, 3),
        timedelta(days=-1, microseconds=1),
    ],
    "names": [UUID(int=7), Path("a/b c")],
    "classes": [flows.Box(flows.Point(1, 2), flows.Colour.RED), flows.Order(item="tea")],
    "numpy": [numpy.arange(6, dtype="int16").reshape(2, 3), numpy.float32(1.5)],
}


@pytest.mark.parametrize("kind", VALUES)
def test_values_come_back_equal_and_of_the_same_type(client, kind):
    # Unlike ==, repr tells 1 from True and a tuple from a named one, and finds NaN the same.
    assert repr(client.start(flows.echo, VALUES[kind]).result()) == repr(VALUES[kind])


def test_a_value_larger_than_any_pipe_buffer(client):
    value = bytes(range(256)) * 12_000
    assert client.start(flows.echo, value).result() == value
