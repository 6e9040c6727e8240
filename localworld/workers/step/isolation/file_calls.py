"""Reports Python's calls that change files, under the names and shapes of their audit events.

A step worker has these wrappers in place of an audit hook, which slows every call of `id` tenfold
and so makes `copy.deepcopy` take over twice as long.
"""

import builtins
import functools
import io
import mmap
import os
from collections.abc import Callable
from typing import Any

from localworld.workers.step.isolation.audit import AuditListener

_TWO_PATHS = ("rename", "replace", "link", "symlink")
_ONE_PATH = ("mkdir", "rmdir", "remove", "unlink", "truncate", "ftruncate", "utime", "mkfifo")
_ATTRIBUTES = ("chmod", "fchmod", "chown", "fchown", "lchown", "setxattr", "removexattr")


class _Reported:
    """Wraps a builtin. Like one, it is not bound as a method, pickles and is in `os.supports_*`."""

    def __init__(self, holder: Any, name: str, report: Callable[..., None]) -> None:
        self._call, self._name, self._report = getattr(holder, name), name, report
        functools.update_wrapper(self, self._call)
        self.__module__ = holder.__name__
        setattr(holder, name, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._report(*args, **kwargs)
        return self._call(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._call

    def __hash__(self) -> int:
        return hash(self._call)

    def __reduce__(self) -> str:
        return self._name


def report_to(on_change: AuditListener, on_map: AuditListener) -> None:
    """Call it before the app is imported, which may bind these functions to names of its own."""

    def on_path(path: object = None, *_: object, **__: object) -> None:
        on_change("os.remove", (path,))

    def on_paths(src: object = None, dst: object = None, *_: object, **__: object) -> None:
        on_change("os.rename", (src, dst))

    def on_os_open(path: object = None, flags: object = 0, *_: object, **__: object) -> None:
        on_change("open", (path, None, flags if isinstance(flags, int) else 0))

    def on_open(file: object = None, mode: object = "r", *_: object, **__: object) -> None:
        if isinstance(mode, str) and mode.strip("rbt"):
            on_change("open", (file, mode, os.O_WRONLY))

    class Map(mmap.mmap):
        def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
            made = super().__new__(cls, *args, **kwargs)
            with memoryview(made) as view:
                access = mmap.ACCESS_READ if view.readonly else mmap.ACCESS_WRITE
            on_map("mmap.__new__", (args[0] if args else kwargs["fileno"], 0, access, 0))
            return made

    for name in (*_TWO_PATHS, *_ONE_PATH, *_ATTRIBUTES):
        if hasattr(os, name):
            _Reported(os, name, on_paths if name in _TWO_PATHS else on_path)
    _Reported(os, "open", on_os_open)
    builtins.open = _Reported(io, "open", on_open)
    Map.__name__ = Map.__qualname__ = Map.__module__ = "mmap"
    mmap.mmap = Map  # type: ignore[misc]
