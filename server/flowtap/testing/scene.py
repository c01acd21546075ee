"""One test under the tap: its environment, its recording, and what becomes of both when it ends."""

import hashlib
import os
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from flowtap.testing.fence import Fence
from flowtap.testing.proxy import Proxy
from flowtap.testing.traffic import ScopedStore, TestTraffic
from flowtap_store.errors import FlowtapError, UsageError

_CA_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_USAGE = 'Write the marker like @pytest.mark.recording("checkout.har", ignore=["request.query.ts"], match_body=True).'
_ADVICE = "Record again with `pytest --flowtap-record`, or list the fields that vary in the marker's ignore=[...]."


@dataclass(frozen=True)
class Marker:
    path: Path
    test: str
    ignore: list[str]
    match_body: bool

    @staticmethod
    def read(item: pytest.Item, mark: pytest.Mark) -> "Marker":
        def parse(path: str | os.PathLike[str], *, ignore: Iterable[str] = (), match_body: bool = False) -> Marker:
            ignored = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
            return Marker(item.path.parent / path, _name_of(item), ignored, bool(match_body))

        try:
            return parse(*mark.args, **mark.kwargs)
        except TypeError:
            raise UsageError(_USAGE) from None


class Scene:
    def __init__(self, item: pytest.Item, proxy: Proxy, store: ScopedStore, *, records: bool) -> None:
        self.traffic = TestTraffic(proxy, store)
        self.reports: list[pytest.TestReport] = []
        self.problem: str | None = None
        """Why the test cannot run."""
        self._marker: Marker | None = None
        self._fence: Fence | None = None
        """Only during a playback."""
        self._proxy = proxy
        self._patch = pytest.MonkeyPatch()
        self._trusted: str | None = None
        if mark := item.get_closest_marker("recording"):
            try:
                self._marker = Marker.read(item, mark)
                if not records:
                    self._play(self._marker)
            except FlowtapError as error:
                self.problem = str(error)
                proxy.call("stay_offline")
        self.point_at_tap()

    def _play(self, marker: Marker) -> None:
        ports = self._proxy.call(
            "play", path=str(marker.path), test=marker.test, ignore=marker.ignore, match_body=marker.match_body
        )
        self._fence = Fence(urlsplit(self.traffic.proxy_url).port or 0, ports)
        self._fence.put_up(self._patch)

    @property
    def passed(self) -> bool:
        """Subtests have reports of their own, which may fail while the last one passes."""
        was_called = any(report.when == "call" for report in self.reports)
        return was_called and all(report.passed for report in self.reports)

    def point_at_tap(self) -> None:
        """Set the variables. The tap takes over the authorities that they named, to verify origins with."""
        named = [Path(os.environ[name]).absolute() for name in _CA_BUNDLES if name in os.environ]
        bundles = (str(file) for file in named if file != self.traffic.ca_file and file.is_file())
        self._trusted = next(bundles, self._trusted)
        self._proxy.call("trust", ca_file=self._trusted)
        if changed := {name: value for name, value in self.traffic.environment.items() if os.getenv(name) != value}:
            for name, value in changed.items():
                self._patch.setenv(name, value)
            self._patch.setattr(urllib.request, "_opener", None)  # urlopen's keeps the proxy and CA that it first saw.

    def take_misses(self) -> str | None:
        """The requests that the recording could not answer, since the last call."""
        if not (self._marker and self._fence):
            return None
        lines = self._fence.take_stopped()
        if misses := self._proxy.call("take_misses"):
            lines += [*misses, f"The recording is {self._marker.path}.", _ADVICE]
        return "\n".join(lines) or None

    def account(self) -> str:
        """What the report of a failure shows."""
        try:
            return "\n".join(filter(None, [self.take_misses(), self.traffic.listing()]))
        except FlowtapError as error:  # Raised from a report's hook, it would end the whole run.
            return str(error)

    def end(self) -> None:
        """After a playback the tap stays offline until the next test, for the sake of threads left running.

        Raises:
            FlowtapError: A request went unanswered during teardown, or the recording cannot be written.
        """
        self._patch.undo()
        self._proxy.call("drop_mocks")
        if self._fence:
            misses = self.take_misses()
            self._proxy.call("stay_offline")
            if misses and self.passed:
                raise FlowtapError(misses)
        elif self._marker and self.passed:
            self._proxy.call("record", path=str(self._marker.path), test=self._marker.test)


def _name_of(item: pytest.Item) -> str:
    """Like the node id, but the same from any root folder, and without parameters, which may be credentials."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name, _, parameters = item.name.partition("[")
    digest = f"[{hashlib.sha256(ascii(parameters).encode()).hexdigest()[:6]}]" if parameters else ""
    return "::".join([item.path.name, *classes, name + digest])
