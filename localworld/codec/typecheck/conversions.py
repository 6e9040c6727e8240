"""From plain JSON to one value of a richer type. pydantic is imported only for its own types."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath
from typing import Any
from uuid import UUID

from localworld.codec.encoding import encode
from localworld.codec.plain import to_plain
from localworld.codec.tags import MARKER, ValueFault, brief
from localworld.codec.typecheck.annotations import show
from localworld.errors import InvalidInput
from localworld.units import seconds


def _duration(text: str) -> timedelta:
    if text.startswith(("P", "-P")):
        span: timedelta = validate(timedelta, text)
        return span
    return timedelta(seconds=seconds("it", text))


_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    bytes: str.encode,
    complex: complex,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    timedelta: _duration,
    Decimal: Decimal,
    UUID: UUID,
}
_FROM_NUMBER: dict[type, Callable[[float], Any]] = {
    timedelta: lambda number: timedelta(seconds=number),
    Decimal: lambda number: Decimal(str(number)),
}
_EXACT_BELOW = 2**53  # a larger float may have lost digits
_EXAMPLES = {
    date: "2030-01-31",
    datetime: "2030-01-31T09:00:00Z",
    time: "09:00",
    timedelta: "15m",
}


def misfit(expected: str, value: object) -> ValueFault:
    given = "None" if value is None else f"{type(value).__name__} {brief(value)}"
    return ValueFault(f"expected {expected}, got {given}")


def is_whole(value: object) -> bool:
    """JSON has one kind of number, and pandas writes 3 as 3.0."""
    return isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_BELOW


def convert_scalar(cls: type, value: Any) -> Any:
    if issubclass(cls, Enum):
        return _member(cls, value)
    if cls is int and is_whole(value):
        return int(value)
    with suppress(ValueError, ArithmeticError, NotImplementedError):
        if type(value) is str and issubclass(cls, PurePath):
            return cls(value)
        if type(value) is str and cls in _FROM_TEXT:
            return _FROM_TEXT[cls](value)
        if type(value) in (int, float) and cls in _FROM_NUMBER:
            return _FROM_NUMBER[cls](value)
    example = f" such as {_EXAMPLES[cls]!r}" if cls in _EXAMPLES else ""
    raise misfit(show(cls) + example, value)


def _member(cls: type[Enum], value: Any) -> Enum:
    with suppress(ValueError, TypeError):
        member = cls(value)
        if (type(value) is bool) == (type(member.value) is bool):
            return member
    if type(value) is str and value in cls.__members__:
        return cls[value]
    choices = [to_plain(encode(member)) for member in cls]
    for member, choice in zip(cls, choices, strict=True):
        if type(choice) is type(value) and choice == value:  # such as a list for a tuple
            return member
    joined = " | " if issubclass(cls, Flag) else ", "
    raise misfit(f"{cls.__name__} ({joined.join(map(brief, choices[:12]))})", value)


def convert_array(element: Any, value: list[Any]) -> Any:
    import numpy

    with suppress(ValueError, TypeError, OverflowError):
        array = numpy.asarray(value)
        if element not in numpy.sctypeDict.values():
            if not array.dtype.hasobject:
                return array
        else:
            whole = issubclass(element, numpy.integer) and (
                array.dtype.kind in "iu" or all(map(is_whole, array.flat))
            )
            if whole and array.dtype.kind == "f":
                value = array.astype(numpy.int64).tolist()  # so that the range is checked
            if whole or not array.size or numpy.can_cast(array.dtype, element, "same_kind"):
                return numpy.asarray(value, element)
    raise misfit("an array" if element is Any else f"an array of {show(element)}", value)


def validate(annotation: Any, value: Any) -> Any:
    """Leave it to pydantic, under the rules that the user's model or constraint sets."""
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter[Any](annotation)
    except PydanticUserError:
        adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        text = _as_json(value)  # from JSON, even a strict model takes text for a date
        return adapter.validate_python(value) if text is None else adapter.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        given = "" if first["type"] == "missing" else f", got {brief(first['input'])}"
        fault = ValueFault(first["msg"][:300] + given)
        fault.steps = [f"[{at}]" if isinstance(at, int) else f".{at[:40]}" for at in first["loc"]]
        raise fault from None
    except Exception as error:  # from one of the user's validators
        raise ValueFault(f"validation raised {type(error).__name__}: {error}"[:300]) from error


def _as_json(value: object) -> bytes | None:
    with suppress(InvalidInput):
        if MARKER not in (text := encode(value)):
            return text
    return None
