"""One audit hook for all listeners, since each hook slows every audited call, even `id`."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

AuditListener = Callable[[str, tuple[Any, ...]], None]

_listeners: dict[str, list[AuditListener]] = {}


def listen(events: Iterable[str], listener: AuditListener) -> None:
    """The listener is called before the event takes effect, for the rest of the process's life."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        if listener not in _listeners.setdefault(event, []):
            _listeners[event].append(listener)


def _hook(event: str, arguments: tuple[Any, ...], listeners: Any = _listeners) -> None:
    if event in listeners:  # an argument, since globals are gone while the interpreter exits
        for listener in listeners[event]:
            listener(event, arguments)
