"""What tests and wider fixtures have in common: each owns the requests that are sent while its code runs."""

import itertools

from flowtap.testing.marker import RecordingMarker
from flowtap.testing.proxy import Proxy
from flowtap.testing.redirection import Redirection

_ADVICE = (
    "Record again with `pytest --flowtap-record`, or list the fields that vary in the marker's ignore=[...]. "
    "With match_body=False, a write may differ from the recording in its body and in how often it is sent."
)
_owner_ids = itertools.count(1)


class OwnerContext:
    """A test or a wider fixture, as pytest's process knows it. The tap's process has an `Owner` for it."""

    def __init__(self, proxy: Proxy, name: str, *, is_marked: bool) -> None:
        self.id = next(_owner_ids)
        self.name = name
        self.fixture_ids: list[int] = []
        """The wider fixtures whose traffic comes before this one's."""
        self._proxy = proxy
        self._redirection = Redirection(proxy, includes_children=is_marked)
        self._marker: RecordingMarker | None = None
        self._stopped: list[str] = []
        proxy.call("add_owner", owner_id=self.id, name=name)

    @property
    def plays_back(self) -> bool:
        return self._redirection.guarded_ports is not None

    def resume(self) -> None:
        """Make this the owner of the traffic."""
        self._proxy.stopped_log.take()  # Discard the requests that were stopped while there was no owner.
        self._proxy.tell("resume", owner_id=self.id, fixture_ids=self.fixture_ids, offline=self.plays_back)
        self._redirection.apply()

    def suspend(self) -> None:
        """Stop owning the traffic. After a playback the tap stays offline, since threads may still be running."""
        self._stopped += self._proxy.stopped_log.take()
        self._undo_redirection()
        self._proxy.tell("suspend")

    def take_misses(self) -> str | None:
        """Explain the requests that the recording could not answer, since the last call."""
        if not self.plays_back:
            return None
        stopped = self._stopped + self._proxy.stopped_log.take()
        self._stopped = []
        misses = self._proxy.call("take_misses", owner_id=self.id)
        return "\n".join([*dict.fromkeys(stopped), *self._with_advice(misses)]) or None

    def _unsent_writes(self, *, in_teardown: bool = False) -> str | None:
        unsent = self._proxy.call("unsent_writes", owner_id=self.id, in_teardown=in_teardown)
        return "\n".join(self._with_advice(unsent)) or None

    def _with_advice(self, lines: list[str]) -> list[str]:
        if not lines or not self._marker:
            return lines
        return [*lines, f"The recording is {self._marker.path}.", _ADVICE]

    def _undo_redirection(self) -> None:
        self._redirection.undo()
