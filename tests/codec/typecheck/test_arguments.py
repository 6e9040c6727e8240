import pytest

from localworld.codec.typecheck.arguments import by_name, spread
from localworld.errors import InvalidInput


def simple(a, b=2, c=3, *, d=4):
    return a, b, c, d


def gathering(a, /, b=2, *rest, c=3, **options):
    return a, b, rest, c, options


def test_arguments_are_named_as_passed_in_the_order_of_the_signature():
    assert list(by_name(simple, (), {"d": 0, "a": 1}).items()) == [("a", 1), ("d", 0)]
    assert by_name(simple, (1, 5), {}) == by_name(simple, (1,), {"b": 5}) == {"a": 1, "b": 5}


@pytest.mark.parametrize(
    ("fn", "args", "kwargs"),
    [
        (simple, (1,), {"c": 9}),
        (gathering, (1,), {}),
        (gathering, (1, 5, 6, 7), {"c": 8, "e": 9}),
        (gathering, (1,), {"a": 5, "rest": 6, "options": 7, "*rest": 8}),
    ],
)
def test_spread_is_the_inverse(fn, args, kwargs):
    back, keywords = spread(fn, by_name(fn, args, kwargs))
    assert fn(*back, **keywords) == fn(*args, **kwargs)


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((), {}, "missing a required argument: 'a'"),
        ((1, 2, 3, 4), {}, "too many"),
        ((1,), {"a": 1}, "given twice"),
        ((1,), {"e": 1}, "unexpected keyword argument 'e'"),
    ],
)
def test_a_call_that_does_not_fit(args, kwargs, problem):
    with pytest.raises(InvalidInput, match=rf"^simple\(a, b, c, \*, d\): .*{problem}"):
        by_name(simple, args, kwargs)


@pytest.mark.parametrize("named", [{"b": 1}, {"a": 1, "gone": 2}, {"a": 1, "*rest": [2]}])
def test_stored_arguments_that_no_longer_fit(named):
    with pytest.raises(InvalidInput):
        spread(simple, named)
