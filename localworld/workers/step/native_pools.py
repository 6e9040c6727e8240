"""Sizes the thread pools of BLAS and OpenMP libraries to the slots that a step has."""

import os
from collections.abc import Mapping

# OpenBLAS, MKL, BLIS and numexpr prefer their own variables to these, so a user's setting wins.
_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def defaults(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to a worker's environment, so that a step with one slot needs nothing more."""
    if environment.get("OMP_NUM_THREADS"):
        return {}
    return {name: "1" for name in _VARIABLES if not environment.get(name)}


class NativePools:
    def __init__(self, variables: list[str]) -> None:
        """`variables` are those that `defaults` gave this process."""
        self._variables = variables
        self.threads = 1

    def resize(self, threads: int) -> None:
        ours = [name for name in self._variables if os.environ.get(name) == str(self.threads)]
        self.threads = threads
        if "OMP_NUM_THREADS" not in ours:  # the user set it, or the app has since
            self._variables = []
            return
        # For libraries that are not loaded yet, and for subprocesses.
        os.environ.update(dict.fromkeys(ours, str(threads)))
        from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

        for library in ThreadpoolController().lib_controllers:
            if not os.environ.get(f"{library.internal_api.upper()}_NUM_THREADS"):
                library.set_num_threads(threads)
