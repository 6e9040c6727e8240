"""A fingerprint of a World's contents that does not depend on its backend."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import orjson

from localworld.maintenance.contents import StoredItem


@dataclass(frozen=True)
class Fingerprint:
    """By kind of record: a count, and a sum of hashes, since backends list in different orders."""

    counts: Counter[str]
    sums: Counter[str]

    def differences(self, other: "Fingerprint") -> list[str]:
        kinds = self.counts.keys() | other.counts.keys()
        return sorted(kind for kind in kinds if self.sums[kind] != other.sums[kind])


def fingerprint(items: Iterable[StoredItem]) -> Fingerprint:
    found = Fingerprint(Counter(), Counter())
    for item in items:
        kind = type(item.stored).__name__
        found.counts[kind] += 1
        found.sums[kind] += _hash(item)
    return found


def _hash(item: StoredItem) -> int:
    fields = item.stored.__dict__.copy()
    payload = fields.pop("payload", None)
    fields.pop("blob", None)  # each backend names its own
    digest = hashlib.sha256(orjson.dumps([item.run_id, fields], option=orjson.OPT_SORT_KEYS))
    digest.update(payload or b"")
    return int.from_bytes(digest.digest())
