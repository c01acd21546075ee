"""What a front end needs to read the traffic a piece at a time, and to remember the pieces after a restart."""

from typing import Any

from flowtap_store.db.captures import Capture
from flowtap_store.db.store import Store
from flowtap_store.model.flow import Source


class Bookkeeping:
    """Reads the store as it is. Nothing here syncs Charles, so no call adds flows."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def last_flow_id(self) -> int:
        """Return an id that is lower than that of any flow saved from now on."""
        return self._store.last_id()

    def running_tap_ids(self) -> list[int]:
        """Return the capture id of each tap that is running."""
        return [capture.id for capture in self._store.captures.live() if capture.source == Source.TAP]

    def imported_files(self) -> dict[str, Capture]:
        """Return the latest import of each file, by the file's path."""
        imports = {}
        for capture in reversed(self._store.captures.all()):
            if capture.source == Source.FILE and "path" in capture.details:
                imports[capture.details["path"]] = capture
        return imports

    def read_memo(self, name: str) -> dict[str, Any]:
        """Return what `add_to_memo` has stored under this name on this machine."""
        return self._store.memos.read(name)

    def add_to_memo(self, name: str, key: str, value: Any) -> None:
        with self._store.memos.edit(name) as memo:
            memo[key] = value
