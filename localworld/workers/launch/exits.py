"""Puts a worker's death into words."""

import os
import signal

from localworld.workers.runtime.app import PACKAGE_FOLDER

_LONGEST_STACK = 1 << 14  # characters
_NOISE = (f'  File "{PACKAGE_FOLDER}{os.sep}', '  File "<string>", line 1 ', "Extension modules:")
_FIRST = ("Fatal Python error", "Awaiting", "Current thread")


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"killed by signal {-code}"


def users_frames(dump: bytes) -> str:
    """faulthandler's dump without our frames. The main thread goes first, to survive a cut."""
    lines = dump.decode(errors="replace").splitlines()
    text = "\n".join(line for line in lines if not line.startswith(_NOISE))
    parts = [part.strip() for part in text.split("\n\n")]
    parts = [part for part in parts if part and not part.endswith("call first):")]
    parts.sort(key=lambda part: not part.startswith(_FIRST))
    return "\n\n".join(parts)[:_LONGEST_STACK]
