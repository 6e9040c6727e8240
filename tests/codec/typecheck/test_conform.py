from __future__ import annotations

import datetime as dt
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NotRequired,
    TypedDict,
    TypeVar,
)

import numpy as np
import numpy.typing as npt
import pydantic
import pytest

from localworld.codec.typecheck.arguments import by_name
from localworld.codec.typecheck.conform import conform, conform_arguments
from localworld.errors import InvalidInput

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")
Size = enum.Enum("Size", {"SMALL": 1, "WIDE": (2, 1)})
Positive = Annotated[int, pydantic.Field(gt=0)]


@dataclass
class Tree:
    path: Path
    children: tuple[Tree, ...] = ()
    share: Fraction | None = None


@dataclass
class Crate(Generic[T]):
    item: T


class Span(NamedTuple):
    start: dt.date
    days: int = 1


class Options(TypedDict):
    out: Path
    limit: NotRequired[int]


class Visit(pydantic.BaseModel, strict=True):
    on: dt.date


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, 1),
        (list[float], [1, 2.5]),
        (Path | str, "a"),
        (Sequence[int], (1, 2)),
        (dict[str, set[int]], {"a": {1}}),
        (list[Tree], [Tree(Path("a"))]),
        (Options, {"out": Path("a")}),
        (np.ndarray, np.zeros(2)),
        (npt.NDArray[np.float64], np.zeros(2)),
        (Visit, Visit(on=dt.date.min)),
        (Positive, 1000),
        (Any, {"a": 1}),
        ("missing.Name", [1]),
    ],
)
def test_a_value_that_fits_is_untouched(annotation, value):
    assert conform(annotation, value, "it") is value


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Tree, {"path": "a", "children": [{"path": "b"}]}, Tree(Path("a"), (Tree(Path("b")),))),
        (Crate[Path] | None, {"item": "a"}, Crate(Path("a"))),
        (Span, ["2030-01-02"], Span(dt.date(2030, 1, 2))),
        (Options, {"out": "a"}, {"out": Path("a")}),
        (Visit, {"on": "2030-01-02"}, Visit(on=dt.date(2030, 1, 2))),
        (dt.datetime, "2030-01-02T00:00:00Z", dt.datetime(2030, 1, 2, tzinfo=dt.UTC)),
        (list[dt.timedelta], [60, "1m", "PT1M"], [dt.timedelta(minutes=1)] * 3),
        (tuple[Decimal, bytes], [1.1, "é"], (Decimal("1.1"), "é".encode())),
        (dict[int, frozenset[int]], {"5": [1]}, {5: frozenset({1})}),
        (list[Size], [1, "SMALL", [2, 1]], [Size.SMALL, Size.SMALL, Size.WIDE]),
        (npt.NDArray[np.float32], [1, 2], np.array([1, 2], np.float32)),
    ],
)
def test_plain_json_is_converted(annotation, value, expected):
    assert repr(conform(annotation, value, "it")) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, "5", "it: expected int, got str '5'"),
        (int | None, True, "it: expected int, got bool True"),
        (list[str], "abc", "it: expected list[str], got str 'abc'"),
        (Literal[1, "a"], True, "it: expected 1 or 'a', got bool True"),
        (Size, True, "it: expected Size (1, [2, 1]), got bool True"),
        (tuple[int, int], [1], "it: expected 2 items, got list [1]"),
        (Tree, {}, "it: Tree needs the field 'path'"),
        (Tree, {"path": "a", "pth": 1}, "it: Tree has no field 'pth'"),
        (list[Tree] | str, [{"path": 1}], "it, at [0].path: expected Path, got int 1"),
        (Visit, {}, "it, at .on: Field required"),
        (Positive, 0, "it: Input should be greater than 0, got 0"),
        (dt.date, "soon", "it: expected date such as '2030-01-31', got str 'soon'"),
        (npt.NDArray[np.int8], [1.5], "it: expected an array of int8, got list [1.5]"),
    ],
)
def test_a_misfit_is_explained(annotation, value, message):
    with pytest.raises(InvalidInput) as caught:
        conform(annotation, value, "it")
    assert str(caught.value) == message


def job(bare, unknown: Fraction, /, *paths: Path, **days: dt.date):
    return bare, unknown, paths, days


def test_each_argument_is_conformed_by_its_own_annotation():
    named = by_name(job, ([1], "x", "a"), {"paths": "2030-01-02"})
    assert conform_arguments(job, named) == {
        "bare": [1],
        "unknown": "x",
        "*paths": [Path("a")],
        "paths": dt.date(2030, 1, 2),
    }
    with pytest.raises(InvalidInput, match=r"argument '\*paths' of job, at \*paths\[1\]: expected"):
        conform_arguments(job, by_name(job, (0, 0, "a", 5), {}))
