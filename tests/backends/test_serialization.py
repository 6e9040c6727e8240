import json
from contextlib import suppress

import pytest

from localworld.backends import serialization
from localworld.errors import CorruptRecord
from localworld.model.events import Event
from localworld.model.records import Run, Stream, StreamSession
from tests.backends.story import step_created

RUN = Run("a", "w", 1, "a", 0.0, 0.0)
STREAM = Stream("a", "s", session=StreamSession("x", "h"))


@pytest.mark.parametrize(
    ("stored", "edit", "named"),
    [
        (RUN, lambda it: it.update(colour=1), "unknown field 'colour'"),
        (RUN, lambda it: it.pop("event_count"), "missing field 'event_count'"),
        (RUN, lambda it: it.update(number="1"), "field 'number'"),
        (RUN, lambda it: it.update(status="odd"), "field 'status'"),
        (STREAM, lambda it: it["session"].update(colour=1), "unknown field 'session.colour'"),
        (step_created("s"), lambda it: it.update(colour=1), "unknown field 'colour'"),
        (step_created("s"), lambda it: it.update(type="odd"), "unknown event type 'odd'"),
        (step_created("s"), lambda it: it["data"]["options"].update(x=1), "'data.options.x'"),
    ],
)
def test_a_bad_field_is_named(stored, edit, named):
    fields = json.loads(serialization.dump(stored))
    edit(fields)
    with pytest.raises(CorruptRecord, match=f"^here is malformed: .*{named}"):
        serialization.load(type(stored), json.dumps(fields).encode(), "here")


def test_no_part_of_an_event_passes_for_the_whole():
    data = serialization.dump(step_created("s", b'{"a":{"b":1}\n}'))
    for length in range(len(data) - 1):
        with pytest.raises(CorruptRecord):
            serialization.load(Event, data[:length], "here")


def test_a_reformatted_event_keeps_its_value():
    event = step_created("s", b'{"n":123456789012345678901234567890}')
    pretty = json.dumps(json.loads(serialization.dump(event)), indent=2)
    assert serialization.load(Event, pretty.encode(), "here") == event


@pytest.mark.parametrize("stored", [RUN, STREAM, step_created("s", b'{"a":[15,"b"]}')])
def test_no_change_of_one_character_gives_another_record(stored):
    data = serialization.dump(stored)
    for at in range(len(data)):
        for other in (b"", b"0", b"7", b"x", b'"', b" ", b"\n", b"\\", bytes([data[at] ^ 1])):
            for rest in (data[at + 1 :], data[at:]):
                with suppress(CorruptRecord):
                    assert (
                        serialization.load(type(stored), data[:at] + other + rest, "here") == stored
                    )


def test_damage_to_the_checksums_name_does_not_make_an_old_record():
    with pytest.raises(CorruptRecord, match="unknown field 'crc33'"):
        serialization.load(Run, serialization.dump(RUN).replace(b"crc32", b"crc33"), "here")


def test_a_record_without_a_checksum_is_read():
    fields = json.loads(serialization.dump(RUN))
    del fields["crc32"]
    assert serialization.load(Run, json.dumps(fields).encode(), "here") == RUN
