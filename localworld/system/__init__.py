"""Calls to the operating system. Each that only Linux has comes with a POSIX fallback.

Those that a reaper needs are in `workers/launch/parent_death.py`.
"""

import os
import re
import sys

LINUX = sys.platform == "linux"

KERNEL = tuple(map(int, re.findall("[0-9]+", os.uname().release)[:2])) if LINUX else ()
