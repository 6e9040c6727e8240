"""Has a workflow worker fetch and verify blobs before their use, between other runs' questions."""

from collections.abc import Iterable

from localworld.blobs.envelope import envelope_of, has_envelope
from localworld.coordinator.workflows.worker_link import WorkflowLink
from localworld.errors import Unavailable


async def fetch_blobs(link: WorkflowLink, payloads: Iterable[bytes | None]) -> None:
    """Raises `WorkerLost`, or `Unavailable` if their store is. Damage is reported by their use."""
    enveloped = filter(has_envelope, payloads)
    blobs = {hash: size for each in enveloped for hash, size in envelope_of(each).loaded.items()}
    while blobs:
        answer = await link.ask({"op": "fetch", "blobs": blobs})
        if "problem" in answer:
            raise Unavailable(answer["problem"])
        blobs = {hash: blobs[hash] for hash in answer["left"] if hash in blobs}
