"""A real disk whose calls can be made to fail, and write-outs that need no thread."""

import errno
from concurrent.futures import Executor, Future

from localworld.backends.files.disk import Disk

CHANGES = ("make_folder", "create", "write_at", "rename", "remove", "remove_tree")
SYNCS = ("sync", "sync_data", "sync_all")


class Killed(BaseException):
    pass


class Faults:
    """`before(call, args)` may raise. Syncs are skipped: with no power loss they change nothing."""

    def __init__(self, before=lambda call, args: None):
        self.before = before

    def fail(self, when):
        def before(call, args):
            if when(call, args):
                raise OSError(errno.ENOSPC, "No space left on device")

        self.before = before

    def heal(self):
        self.fail(lambda call, args: False)

    def kill(self, backend):
        def before(call, args):
            raise Killed

        self.before = before
        try:
            backend.close()
        except Killed:
            return
        raise AssertionError("it closed without touching the disk")

    def __call__(self, dir_fd, shown_as):
        def faulty(call):
            def method(disk, *args):
                self.before(call, args)
                return None if call in SYNCS else getattr(Disk, call)(disk, *args)

            return method

        methods = {call: faulty(call) for call in CHANGES + SYNCS}
        return type("FaultyDisk", (Disk,), methods)(dir_fd, shown_as)


class Inline(Executor):
    def submit(self, fn, /, *args):
        future = Future()
        try:
            future.set_result(fn(*args))
        except OSError as error:
            future.set_exception(error)
        return future


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
