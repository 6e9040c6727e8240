"""The records of a wide fan-out's waiting steps, kept after the checkpoint has written them.

Each is read when its step starts. From a disk that is busy with later checkpoints, those reads
would take most of the coordinator's time.
"""

from localworld.backends.files.records.layout import PER_RUN, Layer
from localworld.model.records import Step

LEAST_STEPS = 1000  # of one run in one layer
MOST_BYTES = 160 * 1024 * 1024
_ENTRY_BYTES = 200  # what Python adds to each record
_STEPS = f"{PER_RUN[Step]}/"


class Backlog:
    """It holds only what the files hold, so forgetting is always safe."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._records: dict[str, dict[str, bytes]] = {}
        self._bytes = 0

    def read(self, folder: str, name: str) -> bytes | None:
        """A record is given once: its step is starting."""
        records = self._records.get(folder)
        data = records.pop(name, None) if records else None
        if data:
            self._bytes -= len(data) + _ENTRY_BYTES
        return data

    def written(self, layer: Layer) -> None:
        """Call this with every layer, in order, once it is in the files."""
        for folder in self._records.keys() & layer.keys():
            for name in self._records[folder].keys() & layer[folder].keys():
                self.read(folder, name)
        for folder, steps in layer.items():
            if len(steps) >= LEAST_STEPS and folder.startswith(_STEPS):
                events = f"events/{folder.removeprefix(_STEPS)}"
                if _mostly_waiting(len(steps), len(layer.get(events, ()))):
                    self._keep(layer, folder)
                    self._keep(layer, events)

    def _keep(self, layer: Layer, folder: str) -> None:
        for name, data in layer.get(folder, {}).items():
            if data and self._bytes + len(data) < MOST_BYTES:
                self._records.setdefault(folder, {})[name] = data
                self._bytes += len(data) + _ENTRY_BYTES


def _mostly_waiting(steps: int, events: int) -> bool:
    """Creating a step is one event, and running it is two more."""
    return events < 1.5 * steps
