"""Users' values as readable JSON, and back. The format is described in docs/reference/values.md."""

from localworld.codec.comparing import same
from localworld.codec.context import ValueContext
from localworld.codec.decoding import decode
from localworld.codec.encoding import encode
from localworld.codec.plain import to_plain
from localworld.codec.tags import MAX_BYTES, MAX_DEPTH

__all__ = ["MAX_BYTES", "MAX_DEPTH", "ValueContext", "decode", "encode", "same", "to_plain"]
