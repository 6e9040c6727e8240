"""Values that a person typed, on the command line or into a form."""

import json
import re
from contextlib import suppress
from typing import Any

from localworld.codec.tags import MAX_DEPTH
from localworld.errors import InvalidInput, TooLarge

_OPTIONAL = re.compile(r"\b(None|Optional)\b")
DECIMAL = re.compile(r"(Optional\[)?(decimal\.)?Decimal(]| \| None)?")  # a float would lose digits


def load_json(document: str | bytes, source: str) -> Any:
    """`source` names the document in errors."""
    try:
        return json.loads(document, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{source} is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg.removesuffix(' at')}"
        ) from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not JSON text: {error}; save it as UTF-8") from None
    except RecursionError:
        raise TooLarge(f"{source} is nested too deeply; the limit is {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InvalidInput(f"{source} cannot be used: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has the key {key[:60]!r} twice")
        found[key] = value
    return found


def json_or_text(typed: str, source: str) -> Any:
    """JSON, or else the text itself: a path, a date or an enum's value needs no quotes."""
    try:
        return load_json(typed, source)
    except InvalidInput as error:
        meant_as_json = typed.lstrip().startswith(("{", "[", '"'))
        if meant_as_json or not isinstance(error.__cause__, json.JSONDecodeError):
            raise
        return typed


def as_text(typed: str, annotation: str) -> Any:
    """For a parameter that takes text. Quotes are optional, and null is None if None fits."""
    if typed == "null" and _OPTIONAL.search(annotation):
        return None
    if typed.startswith('"'):
        with suppress(ValueError):
            return json.loads(typed)
    return typed
