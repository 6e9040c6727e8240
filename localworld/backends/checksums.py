"""The CRC-32 that every stored record and large payload carries.

A record's checksum is its first field, and covers the bytes after it. Records from before there
were checksums lack the field. A damaged field name reads as an unknown field, not as an old record.
"""

import re
import zlib

from localworld.model.names import new_id

FIELD = "crc32"
MISMATCH = "does not match its checksum"

_OPENING = b'{"crc32":"%08x",'
_OPENING_BYTES = len(_OPENING % 0)
_BLOB_WITHOUT_CHECKSUM = re.compile(r"blob_[0-9A-Z]{26}")


def sealed(text: bytes) -> bytes:
    """The text of a JSON object that has fields, as a line that starts with its checksum."""
    rest = text[1:]
    return b"".join((_OPENING % zlib.crc32(rest), rest, b"\n"))


def is_untouched(data: bytes) -> bool:
    """Whether the data is exactly what `sealed` gave, with or without the final newline."""
    rest = memoryview(data)[_OPENING_BYTES : len(data) - data.endswith(b"\n")]
    return data.startswith(_OPENING % zlib.crc32(rest))


def matches(text: bytes, stated: object) -> bool:
    """Whether `sealed(text)` states this checksum."""
    return stated == f"{zlib.crc32(text[1:]):08x}"


def blob_name(payload: bytes) -> str:
    """The name holds the payload's checksum, and the event's checksum covers the name."""
    return f"{new_id('blob')}-{zlib.crc32(payload):08x}"


def blob_matches(name: str, payload: bytes) -> bool:
    if _BLOB_WITHOUT_CHECKSUM.fullmatch(name):
        return True
    return name.endswith(f"-{zlib.crc32(payload):08x}")
