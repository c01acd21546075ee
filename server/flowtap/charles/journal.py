"""What flowtap changed in Charles. A change is written down before it is made, so it outlives a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import reduce

from flowtap_store.db.memos import Memos

SESSION = "session"
"""The subject of a clear, which is no switch and cannot be undone."""

_MEMO = "charles journal"


@dataclass(frozen=True, kw_only=True)
class Change:
    address: str
    switch: str
    was_on: bool
    is_on: bool
    preset: str | None = None
    owner: str
    """The server or command that made it."""

    @property
    def subject(self) -> tuple[str, str]:
        return self.address, self.switch

    @property
    def lasts(self) -> bool:
        """Whether it leaves anything to undo."""
        return self.was_on != self.is_on or (self.was_on and self.preset is not None)

    def then(self, later: "Change") -> "Change":
        """This change and the next, as one."""
        return replace(later, was_on=self.was_on, preset=later.preset or self.preset)


class Journal:
    def __init__(self, memos: Memos) -> None:
        self._memos = memos

    def histories(self) -> dict[tuple[str, str], list[Change]]:
        """The changes to each switch of each Charles, oldest first."""
        found: dict[tuple[str, str], list[Change]] = {}
        for saved in self._memos.read(_MEMO).get("changes", []):
            change = Change(**saved)
            found.setdefault(change.subject, []).append(change)
        return found

    def net_changes(self) -> list[Change]:
        """Each switch's changes, as one."""
        return [reduce(Change.then, history) for history in self.histories().values()]

    def record(self, change: Change) -> None:
        with self.editing(change.subject) as history:
            if history and history[-1].is_on != change.was_on:
                history.clear()  # The user has switched it since, and that is the state to go back to.
            if history and history[-1].owner == change.owner:
                history[-1] = history[-1].then(change)
            else:
                history.append(change)

    def forget(self, subject: tuple[str, str]) -> None:
        with self.editing(subject) as history:
            history.clear()

    @contextmanager
    def editing(self, subject: tuple[str, str]) -> Iterator[list[Change]]:
        with self._memos.edit(_MEMO) as memo:
            changes = [Change(**saved) for saved in memo.get("changes", [])]
            history = [change for change in changes if change.subject == subject]
            others = [change for change in changes if change.subject != subject]
            yield history
            memo["changes"] = [asdict(change) for change in others + history]


def without_owner(history: list[Change], owner: str) -> tuple[list[Change], Change | None]:
    """Take one owner's changes out. Those that others overrode merge into theirs; the last is left to undo."""
    kept: list[Change] = []
    own: Change | None = None
    for change in history:
        merged = own.then(change) if own else change
        if change.owner == owner:
            own = merged
        else:
            own = None
            kept.append(merged)
    return kept, own
