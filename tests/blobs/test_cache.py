import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from localworld.blobs.cache import BlobCache, host_cache, open_to_read
from localworld.blobs.store import hashed
from localworld.errors import InvalidInput, Unavailable
from tests.harness import eventually


class Fetching:
    def __init__(self, folder, bound):
        self.cache, self.folder, self.fetched = BlobCache(str(folder), bound), folder, []

    def open(self, data, opening=open_to_read, keep_seconds=0):
        def fill(file):
            self.fetched.append(data)
            file.write(data)

        return self.cache.use(hashed([data]), fill, opening, keep_seconds)

    def read(self, data):
        with self.open(data) as file:
            return file.read()

    def copies(self):
        return {path.read_bytes() for path in self.folder.glob("?" * 64)}


def test_the_least_recently_used_go_but_no_reader_loses_its_copy(tmp_path):
    host = Fetching(tmp_path, 4500)
    promised, opened, old, often, new = (bytes([n]) * 1000 for n in range(5))
    path = host.open(promised, str, 30)
    with host.open(opened) as reader:
        for data in (often, old, often, new):
            assert host.read(data) == data
        assert host.copies() == {promised, old, often, new}
        large = bytes(10_000)
        assert host.read(large) == host.read(large) == large
        assert host.copies() == {promised, large}
        assert reader.read() == opened
    assert Path(path).read_bytes() == promised
    assert host.fetched == [promised, opened, often, old, new, large]
    host.read(old)
    assert host.copies() == {promised, old}


def test_readers_that_evict_each_other_all_get_their_bytes(tmp_path):
    host, values = Fetching(tmp_path, 1500), [bytes([n % 5]) * 1000 for n in range(400)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(host.read, values)) == values


def test_a_damaged_copy_is_fetched_again(tmp_path):
    host = Fetching(tmp_path, 1000)
    path = Path(host.open(b"good", str))
    path.chmod(0o600)
    path.write_bytes(b"evil")
    assert host.read(b"good") == host.read(b"good") == b"good"
    assert len(host.fetched) == 2


def test_a_fetch_that_is_killed_is_taken_over(project, tmp_path):
    source = """
        import sys, time
        from localworld.blobs.cache import BlobCache
        from localworld.blobs.store import hashed

        def fill(file):
            file.write(b"wh")
            file.flush()
            print("fetching", flush=True)
            time.sleep(100)

        BlobCache(sys.argv[1], 1000).use(hashed([b"whole"]), fill, str)
    """
    first = project.spawn(sys.executable, project.write(source, "fetch.py"), tmp_path)
    eventually(lambda: first.stdout)
    host, got = Fetching(tmp_path, 1000), []
    waiter = threading.Thread(target=lambda: got.append(host.read(b"whole")))
    waiter.start()
    first.kill()
    waiter.join()
    assert got == [b"whole"]
    assert not os.listdir(tmp_path / "tmp")


def test_a_cache_that_cannot_be_used_says_why(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=r"in the cache .*/file/cache: Not a directory"):
        Fetching(tmp_path / "file/cache", 1000).read(b"x")
    monkeypatch.setenv("LOCALWORLD_CACHE", str(tmp_path))
    os.chmod(folder := host_cache().disk.folder, 0o777)
    assert host_cache().disk.folder != folder
    monkeypatch.setenv("LOCALWORLD_CACHE_SIZE", "plenty")
    with pytest.raises(InvalidInput, match="LOCALWORLD_CACHE_SIZE must be a size"):
        host_cache()
