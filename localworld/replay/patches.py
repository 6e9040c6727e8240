"""Patches: whether a run takes the old or the new branch of a change to its workflow's code."""

from collections.abc import Sequence

from localworld.replay.commands import Command, Commands


class Patches:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._answers: dict[str, bool] = {}
        self.logged: Sequence[
            str
        ] = ()  # the patches in the whole log, events yet to be applied included

    def patched(self, name: str) -> bool:
        if name not in self._answers:
            # A recorded command past this point, and no marker: older code has been here.
            self._answers[name] = name in self.logged or not self._commands.next_is_logged
            if self._answers[name]:
                self._mark(name)
        return self._answers[name]

    def deprecate(self, name: str) -> None:
        """New runs get no marker, so that the call can go once the marked runs have ended."""
        if name not in self._answers:
            self._answers[name] = True
            if name in self.logged:
                self._mark(name)

    def _mark(self, name: str) -> None:
        self._commands.issue(Command("patch_recorded", {"name": name}))
