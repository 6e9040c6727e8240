"""Catches a step's changes to a shared process, where no snapshot can tell who made them."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from localworld.sdk import in_step
from localworld.workers.step.isolation import audit

_EVENTS = ("os.chdir", "os.putenv", "os.unsetenv")


def before_changes(then: Callable[[in_step.Attempt, str], None]) -> None:
    """`then` is told what an attempt is about to change, and may raise to prevent it."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if attempt := _changer(event, arguments):
            then(attempt, event)

    audit.listen([*_EVENTS, "resource.setrlimit"], on_event)


def undo_changes() -> None:
    """With `workers=0`: undo only the changes of steps, not those of the user's other threads."""
    audit.listen(_EVENTS, _plan_undo)


def _changer(event: str, arguments: tuple[Any, ...]) -> in_step.Attempt | None:
    attempt = in_step.current_attempt.get()
    if attempt is None or id(attempt) not in in_step.running:
        return None
    if event == "os.putenv" and os.environb.get(arguments[0]) == arguments[1]:
        return None
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_find_and_load":  # what an import does has to stay
            return None
        frame = frame.f_back
    return attempt


def _plan_undo(event: str, arguments: tuple[Any, ...]) -> None:
    if attempt := _changer(event, arguments):
        if event != "os.chdir":
            name = arguments[0]
            attempt.undo.setdefault(name, partial(_put_back, name, os.environb.get(name)))
        elif event not in attempt.undo:
            with suppress(OSError):
                held = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
                attempt.undo[event] = partial(_go_back, held)


def _put_back(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.environb.pop(name, None)
        os.unsetenv(name)
    else:
        os.environb[name] = value


def _go_back(folder: int) -> None:
    try:
        os.fchdir(folder)
    finally:
        os.close(folder)
