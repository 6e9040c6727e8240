"""The gate for a payload that a caller has encoded. The token must not be a way to run code."""

import re

import orjson

from localworld.blobs.envelope import Blob, unwrap
from localworld.client.sending import Sending
from localworld.codec import MAX_BYTES
from localworld.errors import CorruptRecord, InvalidInput, TooLarge, UndecodableValue

# In JSON as orjson writes it, where no string can hold these bytes.
_FORBIDDEN_TAG = re.compile(rb'[{,]"\$lw":"(pickle|blobs)"')
_NO_PICKLE = "a value that comes over HTTP cannot hold a pickle, since loading one runs code"


def admit(payload: bytes, sending: Sending) -> None:
    """Check it here, where a large one does not hold up the coordinator, and pin its blobs."""
    if len(payload) > MAX_BYTES:
        raise TooLarge(f"a value is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        envelope, value = unwrap(payload)
    except UndecodableValue as error:
        raise InvalidInput(str(error)) from None
    if envelope.has_pickle:
        raise InvalidInput(_NO_PICKLE)
    # Storage may write JSON anew, and must not thereby make an envelope that was not seen here.
    forbidden = _FORBIDDEN_TAG.search(orjson.dumps(orjson.loads(value)))
    if forbidden and forbidden[1] == b"pickle":
        raise InvalidInput(_NO_PICKLE)
    if forbidden or envelope.around(value) != payload:
        raise InvalidInput("the value's list of blobs is malformed")
    try:
        sending.keep([*map(Blob._make, [*envelope.loaded.items(), *envelope.referenced.items()])])
    except CorruptRecord as error:
        raise InvalidInput(f"the value needs a blob that has not been uploaded: {error}") from None
