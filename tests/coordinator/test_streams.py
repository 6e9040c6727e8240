"""The stream operations, with steps as threads so that storage can be watched and broken."""

import gc
import threading
from types import SimpleNamespace

import pytest

import localworld as lw
from localworld import codec
from localworld.backends import serialization
from localworld.backends.files.backend import FilesBackend
from localworld.coordinator import streams
from localworld.model.records import Chunk, Step, Stream, evolve
from localworld.offline import Offline
from tests.harness import PATIENCE, eventually

script = SimpleNamespace()


@lw.step(retries=0)
def scripted():
    return script.step()


@lw.workflow
async def one_step():
    return await scripted()


@lw.workflow
async def idle():
    await lw.sleep(3600)


class Rig:
    def __init__(self, world):
        self.world = world
        self.client = lw.Client(world)

    def start(self, step=None):
        script.step = step
        return self.client.start(one_step if step else idle, id="r")

    def send(self, method, **input):
        return self.world.request(f"streams.{method}", {"run_id": "r"} | input)

    def call(self, method, **input):
        return self.send(method, **input).result(PATIENCE)

    def values(self, **input):
        page = self.call("get_chunks", **{"limit": 1000} | input)
        return [codec.decode(item["payload"]) for item in page["items"]]

    def settle(self):
        """Return once the requests sent so far have got as far as they can."""
        self.call("write", name="elsewhere", value=b"0")


def open_world(folder, commit="journal"):
    return lw.World.open(
        lw.Config(dir=folder, workers=0, commit=commit), lw.Runners(one_step, idle)
    )


@pytest.fixture
def rig(request, tmp_path):
    with open_world(tmp_path, getattr(request, "param", "journal")) as world:
        yield Rig(world)


both_modes = pytest.mark.parametrize("rig", ["journal", "files"], indirect=True)


def test_a_tail_reads_only_its_chunks_and_an_idle_reader_nothing(rig, monkeypatch):
    rig.start()
    rig.call("write_many", values=[b"%d" % n for n in range(500)])
    reads, get = [], FilesBackend.get

    def counted(self, kind, *key):
        if key[:2] == ("r", ""):
            reads.append(kind)
        return get(self, kind, *key)

    monkeypatch.setattr(FilesBackend, "get", counted)
    assert rig.values(start=-10) == list(range(490, 500))
    assert len(reads) == 11
    waiting = rig.send("get_chunks", start=500, timeout=3600)
    for _ in range(3):
        rig.settle()
    assert len(reads) == 12 and not waiting.done()
    rig.call("write", value=b"500")
    assert [item["index"] for item in waiting.result(PATIENCE)["items"]] == [500]


def test_waiting_for_the_end_of_a_run_reads_nothing_meanwhile(rig, monkeypatch):
    run = rig.start()
    eventually(lambda: len(run.events()) == 3)
    reads, read = [], FilesBackend.run
    monkeypatch.setattr(FilesBackend, "run", lambda *args: reads.append(args) or read(*args))
    waited = rig.world.request("runs.wait", {"id": "r", "timeout": 0.3}).result(PATIENCE)
    assert waited["status"] == "running"
    assert 1 <= len(reads) <= 2  # at the start and at the deadline


def test_a_chunk_past_the_count_is_ignored_and_overwritten(tmp_path):
    with open_world(tmp_path) as world:
        Rig(world).start()
        Rig(world).call("write_many", values=[b"0", b"1", b"2"])
    (meta,) = tmp_path.glob("streams/*/*/meta.json")
    meta.write_bytes(
        serialization.dump(evolve(serialization.load(Stream, meta.read_bytes(), ""), count=1))
    )
    with open_world(tmp_path) as world:
        assert Rig(world).values() == [0]
        Rig(world).call("write", value=b"7")
    with open_world(tmp_path) as world:
        assert Rig(world).values() == [0, 7]


@pytest.mark.parametrize("end", ["close", "cancel"])
def test_an_end_wakes_readers_and_refuses_writers(rig, end):
    run = rig.start()
    rig.call("write", value=b"1")
    waiting = rig.send("get_chunks", start=7, timeout=3600)
    rig.call("close") if end == "close" else run.cancel(force=True)
    assert waiting.result(PATIENCE) == {"items": [], "next": 7, "done": True, "continued_as": None}
    for method, input in (("write", {"value": b"2"}), ("open_session", {})):
        with pytest.raises(lw.Refused, match="closed" if end == "close" else "ended"):
            rig.call(method, **input)
    assert rig.values() == [1]


def test_a_page_is_bounded_in_bytes_and_is_not_done_early(rig, monkeypatch):
    monkeypatch.setattr("localworld.queries.streams.PAGE_BYTES", 250)
    rig.start()
    rig.call("write_many", values=[b'"%s"' % (b"x" * 100)] * 5)
    rig.call("close")
    first = rig.call("get_chunks")
    rest = rig.call("get_chunks", start=first["next"])
    assert [(page["next"], page["done"]) for page in (first, rest)] == [(3, False), (5, True)]


def test_bad_input_stores_nothing(rig):
    rig.start()
    for bad in ({"name": "a\0"}, {"name": "x" * 10_000}, {"key": ""}, {"values": [b"1", b"{"]}):
        with pytest.raises(lw.InvalidInput):
            rig.call("write_many", **{"values": [b"1"]} | bad)
    with pytest.raises(lw.TooLarge):
        rig.call("write_many", values=[b"1"] * 10_001)
    for method, input in (("write", {"value": b"1"}), ("get_chunks", {}), ("list", {})):
        with pytest.raises(lw.RunNotFound):
            rig.call(method, run_id="nobody", **input)
    assert rig.call("list")["items"] == []


@pytest.mark.parametrize("commit", ["journal", "files"])
def test_names_and_keys_outlast_a_restart_and_sessions_do_not(tmp_path, commit):
    names = ["", "a", "A", "../a", "流", "x" * 1000]
    with open_world(tmp_path, commit) as world:
        rig = Rig(world)
        rig.start()
        for name in names:
            rig.call("write", name=name, value=codec.encode(name), key="once")
        session = rig.call("open_session")
    with Offline(tmp_path) as offline:
        page = offline.request("streams.get_chunks", {"run_id": "r", "timeout": 3600}).result()
        assert (page["next"], page["done"]) == (1, False)
    with open_world(tmp_path, commit) as world:
        rig = Rig(world)
        with pytest.raises(lw.Refused, match="has ended"):
            rig.call("write_session", values=[b"1"], **session)
        rig.call("open_session", timeout=0)
        for name in names:
            rig.call("write", name=name, value=b"0", key="once")
            assert rig.values(name=name) == [name]
        first = rig.call("list", limit=4)
        listed = first["items"] + rig.call("list", cursor=first["cursor"])["items"]
        assert sorted(item["name"] for item in listed) == sorted(names)


def test_a_session_numbers_its_writes_and_makes_others_wait(rig):
    rig.start()
    opened = rig.call("open_session")
    session = opened["session"]
    waiting = rig.send("write", value=b'"other"')
    with pytest.raises(lw.Refused, match="another writer"):
        rig.call("open_session", timeout=0)
    for _ in range(2):  # as after a lost answer
        assert rig.call("write_session", values=[b"1", b"2"], **opened)["sequence"] == 1
    for sequence in (0, 2):
        with pytest.raises(lw.Refused, match="number 1"):
            rig.call("write_session", session=session, sequence=sequence, values=[b"9"])
    rig.call("write_session", session=session, sequence=1, values=[b"3"])
    rig.call("release_session", session=session)
    waiting.result(PATIENCE)
    assert rig.values() == [1, 2, 3, "other"]


def test_a_vanished_client_loses_its_session(rig, monkeypatch):
    monkeypatch.setattr(streams, "CLIENT_LEASE_SECONDS", 0.05)
    rig.start()
    vanished = rig.call("open_session")
    rig.call("open_session")
    with pytest.raises(lw.Refused, match="has ended"):
        rig.call("write_session", values=[b"1"], **vanished)


def test_emit_goes_on_without_waiting_up_to_a_bound(rig):
    go, emitted = threading.Event(), []

    def step():
        go.wait(PATIENCE)
        for n in range(600):
            lw.emit(n)
            emitted.append(n)

    run = rig.start(step)
    session = rig.call("open_session")["session"]
    go.set()
    eventually(lambda: len(emitted) >= 64)
    rig.settle()
    assert len(emitted) == 64 and rig.values() == []
    rig.call("release_session", session=session)
    run.result(PATIENCE)
    assert rig.values() == list(range(600))


def test_a_refused_chunk_fails_a_step_that_has_returned(rig):
    go, emitted = threading.Event(), threading.Event()
    run = rig.start(lambda: (go.wait(PATIENCE), lw.emit(1), emitted.set()))
    session = rig.call("open_session")["session"]
    go.set()
    assert emitted.wait(PATIENCE)
    rig.call("close", session=session)
    with pytest.raises(lw.RunFailed, match="is closed"):
        run.result(PATIENCE)


@both_modes
@pytest.mark.parametrize("stored", [False, True])
def test_failing_storage_neither_loses_nor_repeats_a_chunk(rig, monkeypatch, stored):
    commit, failures = FilesBackend.commit, []

    def flaky(self, changes):
        kinds = {kind for change in changes for each in change for kind, _ in each.records}
        if Chunk not in kinds or len(failures) == 2:
            return commit(self, changes)
        if stored:
            commit(self, changes)
        failures.append(changes)
        raise lw.Unavailable("the disk failed")

    def step():
        for n in range(20):
            lw.emit(n % 2)
        with lw.stream() as out:
            out.write("last")

    monkeypatch.setattr(FilesBackend, "commit", flaky)
    rig.start(step).result(PATIENCE)
    assert failures and rig.values() == [0, 1] * 10 + ["last"]


def test_a_stale_execution_cannot_write(rig, monkeypatch):
    get = streams.RunTransaction.get

    def replaced(self, kind, *key):
        found = get(self, kind, *key)
        return evolve(found, execution=found.execution + 1) if kind is Step else found

    def step():
        with monkeypatch.context() as patch, pytest.raises(lw.Refused, match="execution 1"):
            patch.setattr(streams.RunTransaction, "get", replaced)
            with lw.stream():
                pass

    rig.start(step).result(PATIENCE)


def test_threads_of_a_step_share_its_streams(rig):
    def write(letter):
        with lw.stream("turns") as out:
            for _ in range(20):
                out.write(letter)
        for n in range(100):
            lw.emit([letter, n])

    def step():
        threads = [threading.Thread(target=write, args=[letter]) for letter in "abc"]
        [thread.start() for thread in threads], [thread.join() for thread in threads]

    rig.start(step).result(PATIENCE)
    turns, emitted = "".join(rig.values(name="turns")), rig.values()
    for letter in "abc":
        assert letter * 20 in turns
        assert [n for who, n in emitted if who == letter] == list(range(100))


def test_misuse_is_refused_where_it_happens(rig):
    def step():
        with lw.stream() as out:
            out.write(1), lw.emit(2), out.write(3)
            with pytest.raises(lw.UsageError, match="wait for itself"), lw.stream():
                pass
        with pytest.raises(lw.UsageError, match="has ended"):
            out.write(0)
        with pytest.raises(lw.UnsupportedValue):
            lw.emit(threading.Lock())
        with pytest.raises(lw.InvalidInput):
            lw.emit(0, stream="\0")
        with lw.stream() as out:
            out.close()
            for write in (out.write, lw.emit):
                with pytest.raises(lw.Refused, match="closed"):
                    write(0)

    rig.start(step).result(PATIENCE)
    assert rig.values() == [1, 2, 3]


def test_stored_chunks_do_not_stay_in_memory(rig):
    rig.start()
    rig.call("write_many", name="big", values=[b"1"] * 50)
    rig.settle()
    assert not [each for each in gc.get_objects() if type(each) is Chunk and each.stream == "big"]
