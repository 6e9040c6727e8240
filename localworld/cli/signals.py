"""Ctrl-C and SIGTERM mean the same to every command that owns a World."""

import signal
from collections.abc import Callable
from typing import NoReturn


def on_stop(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def interrupt_once() -> NoReturn:
    on_stop(lambda: None)  # a second one would break off the cleanup
    raise KeyboardInterrupt
