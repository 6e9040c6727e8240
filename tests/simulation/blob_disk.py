"""The folder of blobs on the disk in memory, with the same faults and the same power losses."""

from contextlib import contextmanager

from blake3 import blake3

from localworld.blobs.disk import BlobDisk
from localworld.blobs.envelope import HASH

FOLDER = "blobs"


def stored(root):
    """The hashes of the blobs that can be read now."""
    folder = root.entries.get(FOLDER)
    return set(filter(HASH.fullmatch, folder.entries if folder else ()))


def survives(root, blob):
    """Whether it is there and whole, now and after any power loss."""
    folder = root.durable.get(FOLDER)
    file = folder and folder.durable.get(blob.hash)
    if not (file and blob.hash in folder.entries):
        return False
    later = [names[blob.hash] for names in folder.pending if blob.hash in names]
    return all(each and blake3(each.durable).hexdigest() == blob.hash for each in (file, *later))


class MemoryBlobDisk(BlobDisk):
    """One life's view. `trusted` stands for the files' times, and lasts until a power loss."""

    def __init__(self, disk, trusted, on_removal):
        super().__init__(FOLDER)
        self._disk, self._trusted, self._on_removal = disk, trusted, on_removal
        self._locked = set()

    def path(self, name):
        return {"": FOLDER, "..": "."}.get(name) or f"{FOLDER}/{name}"

    def _make_folder(self, name):
        self._disk.make_folder(self.path(name))

    def names(self, folder):
        # Most seeds have no blobs, and their faults are not to be spent here.
        return self._disk.names(self.path(folder)) if self._disk._find(FOLDER) else []

    def size(self, name):
        path = self.path(name)
        return len(getattr(self._disk._find(path), "data", "")) if self._disk.exists(path) else None

    def chunks(self, name):
        self._disk._require(self.path(name))
        yield self._disk.read(self.path(name))

    def map(self, name, blob, store):
        return memoryview(bytearray(*self.chunks(name)))

    def write(self, name, chunks):
        self._disk.write_at(self._disk.create(self.path(name)), 0, b"".join(chunks))

    def append(self, name, data, *, create=True):
        file = self._disk._find(path := self.path(name))
        if file or create:
            handle = (file, path) if file else self._disk.create(path)
            if data:
                self._disk.write_at(handle, len(handle[0].data), data)

    def sync(self, name):
        self._disk._sync("sync", self.path(name), lambda: [self._disk._require(self.path(name))])

    def rename(self, name, to):
        disk, path = self._disk, self.path(name)
        error = disk._attempt("rename", self.path(to), may_happen=True)
        file, (old, _), (new, new_name) = (
            disk._require(path),
            disk._place(path),
            disk._place(self.path(to)),
        )
        self._on_removal(name)
        new.change({new_name: file})
        old.change({name.rpartition("/")[2]: None})
        if error:
            raise error

    def remove(self, name):
        if self._disk._find(self.path(name)):
            self._on_removal(name)
            self._disk.remove(self.path(name))

    @contextmanager
    def lock(self, name, *, shared=False, wait=True):
        """All runs on one thread, so only a lock that is held over several turns is ever met."""
        if name in self._locked:
            yield False
            return
        self._locked.add(name)
        try:
            yield True
        finally:
            self._locked.discard(name)

    def hold(self, name):
        self.append(name, b"")
        self._locked.add(name)

    def let_go(self, name):
        self._locked.discard(name)

    def trust(self, name, blob):
        self._trusted.add(self._disk._find(self.path(name)))

    def distrust(self, name):
        self._trusted.discard(self._disk._find(self.path(name)))

    def is_trusted(self, name, blob):
        return self._disk._require(self.path(name)) in self._trusted
