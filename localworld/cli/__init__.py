"""The `localworld` command."""

import atexit
import gc


def main() -> None:
    # Nearly all that a command allocates is its imports, and looking for garbage among them takes
    # a fifth of its time, much of that at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        from localworld.cli.group import localworld

        localworld()
    except KeyboardInterrupt:  # before click could catch it
        raise SystemExit(1) from None
