"""Where the values in a test's requests came from: from the client itself, or from an earlier response."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from flowtap_addon.rules.matching.generated import GeneratedKind
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import leaves
from flowtap_store.model.sides import Side
from flowtap_store.model.text import LABEL

type LabelKey = Callable[[Flow, str], Hashable]
"""Identifies a label that occurs in a flow. Two parts of one recording may use one label for different secrets."""

_EXPIRES = re.compile(r";\s*expires=([^;]*)", re.IGNORECASE)


class GeneratedValue(NamedTuple):
    """A value that looks generated, as it was recorded and as it was sent."""

    kind: GeneratedKind
    recorded: str
    sent: str


class _SearchableFlow:
    """A flow's request and response as decoded text in lower case, for finding values in."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    @cached_property
    def request(self) -> str:
        return f"{unquote(self.flow.url).lower()}\n{_searchable_text(self.flow.request)}"

    @cached_property
    def response(self) -> str:
        if not self.flow.response:
            return ""
        return _searchable_text(self.flow.response)


class _Supplier(NamedTuple):
    flow: Flow
    is_of_fixture: bool


class ValueHistory:
    """The history of one test or fixture. It continues those of the fixtures that it uses.

    `expects_all` says that the flows were recorded for this test, which should request all of them.
    """

    def __init__(self, recorded: Iterable[Flow], label_key: LabelKey, *, expects_all: bool) -> None:
        self.played: list[Flow] = []
        self._recorded = [_SearchableFlow(flow) for flow in recorded]
        self._label_key = label_key
        self._expects_all = expects_all
        self._sent: list[_SearchableFlow] = []
        self._mocked: list[_SearchableFlow] = []
        self._played_endpoints: set[tuple[str, str]] = set()
        self._mocked_endpoints: set[tuple[str, str]] = set()
        self._replacements: dict[str, str] = {}
        """For each recorded UUID and nonce, the one that the client has made in its place."""
        self._fixtures: Sequence[ValueHistory] = ()
        self._played_to_fixtures: list[_SearchableFlow] = []
        self._suppliers: dict[Hashable, _Supplier | None] | None = None

    def continue_from(self, fixtures: Sequence["ValueHistory"]) -> None:
        self._fixtures = fixtures
        self._played_to_fixtures = []
        self._suppliers = None
        for fixture in fixtures:
            self._played_to_fixtures += map(_SearchableFlow, fixture.played)
            self._replacements = fixture._replacements | self._replacements

    def add_played(self, recorded: Flow, sent: Flow, values: Iterable[GeneratedValue] = ()) -> None:
        self.played.append(recorded)
        self._played_endpoints.add(_endpoint(recorded))
        self._sent.append(_SearchableFlow(sent))
        for value in values:
            if value.kind == GeneratedKind.UNIQUE:
                self._replacements[value.recorded] = value.sent

    def add_mocked(self, flow: Flow) -> None:
        self._mocked.append(_SearchableFlow(flow))
        self._mocked_endpoints.add(_endpoint(flow))

    def is_served(self, label: str, flow: Flow) -> bool:
        """Whether the client gets this label of a recorded request from playback, and so must send it back."""
        supplier = self._supplier(label, flow)
        if supplier is None:
            return False
        # By endpoint, since the token for page 3 must not match anything while only page 1 has been served.
        endpoint = _endpoint(supplier.flow)
        if supplier.is_of_fixture or endpoint in self._played_endpoints:
            return True
        return self._expects_all and endpoint not in self._mocked_endpoints

    def is_expired_cookie(self, label: str, flow: Flow, now: float) -> bool:
        """Whether this label of a recorded request was served as a cookie that clients no longer keep."""
        supplier = self._supplier(label, flow)
        if not supplier or not supplier.flow.response:
            return False
        for header in supplier.flow.response.headers.get_all("set-cookie"):
            _, _, attributes = header.partition(label)
            dates = [parsedate_tz(text) for text in _EXPIRES.findall(attributes)]
            if any(date and mktime_tz(date) <= now for date in dates):
                return True
        return False

    def is_supplied(self, value: str) -> bool:
        """Whether a recorded value came from a response, before the client had sent it."""
        if any(_occurs(value, flow_text.response) for flow_text in self._mocked):
            return True
        for flow_text in (*self._played_to_fixtures, *self._recorded):
            if _occurs(value, flow_text.request):
                return False
            if _occurs(value, flow_text.response):
                return True
        return False

    def allows(self, values: Iterable[GeneratedValue], sent: Flow) -> bool:
        """Whether these values of one request, which look generated, were really generated by the client."""
        replacements = dict(self._replacements)
        request = _SearchableFlow(sent)
        for value in values:
            if value.recorded in replacements:  # The recording uses one value twice, so the client must too.
                if replacements[value.recorded] != value.sent:
                    return False
            elif self.is_supplied(value.recorded):
                return False
            elif value.kind == GeneratedKind.UNIQUE:
                if value.sent in replacements.values() or self._is_constant(value, request):
                    return False
                replacements[value.recorded] = value.sent
        return True

    def _is_constant(self, value: GeneratedValue, request: _SearchableFlow) -> bool:
        """Whether either value occurs in both runs, as an id that is written in the code does."""
        sent = [request]
        for history in (*self._fixtures, self):
            sent += history._sent
        if any(_occurs(value.recorded, flow_text.request) for flow_text in sent):
            return True
        for flow_text in (*self._played_to_fixtures, *self._recorded):
            if _occurs(value.sent, flow_text.request) or _occurs(value.sent, flow_text.response):
                return True
        return False

    def _supplier(self, label: str, flow: Flow) -> _Supplier | None:
        if self._suppliers is None:
            self._suppliers = self._find_suppliers()
        return self._suppliers.get(self._label_key(flow, label))

    def _find_suppliers(self) -> dict[Hashable, _Supplier | None]:
        """Map each label to the response that had it first, or to None if a request had it first."""
        suppliers: dict[Hashable, _Supplier | None] = {}
        for flows, is_of_fixture in ((self._played_to_fixtures, True), (self._recorded, False)):
            for flow_text in flows:
                for label in LABEL.findall(flow_text.request):
                    suppliers.setdefault(self._label_key(flow_text.flow, label), None)
                for label in LABEL.findall(flow_text.response):
                    supplier = _Supplier(flow_text.flow, is_of_fixture)
                    suppliers.setdefault(self._label_key(flow_text.flow, label), supplier)
        return suppliers


def _endpoint(flow: Flow) -> tuple[str, str]:
    return flow.method, flow.request.path


def _searchable_text(side: Side) -> str:
    # The Date header is the time of the exchange, which a client's own clock would also give.
    values = [unquote(value) for _, value in side.headers.without("date")]
    member_names: set[str] = set()  # Servers also give out ids as the names of an object's members.
    for path, value in leaves(side.content.value):
        values.append(str(value))
        member_names.update(map(str, path))
    return "\n".join([*values, *member_names]).lower()


def _occurs(value: str, text: str) -> bool:
    """Whether the text has the value on its own, and not as the start or end of a longer one."""
    wanted = value.lower()
    if wanted not in text:
        return False
    return re.search(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9]|\.[0-9])", text) is not None
