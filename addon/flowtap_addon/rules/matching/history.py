"""Where the values in a test's requests came from: from the client itself, or from an earlier response."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from flowtap_addon.rules.matching.generated import Generated
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import leaves
from flowtap_store.model.sides import Side
from flowtap_store.model.text import LABEL

type LabelKey = Callable[[Flow, str], Hashable]
"""Identifies a label that occurs in a flow. Two parts of one recording may use one label for different secrets."""


class Change(NamedTuple):
    """A value that looks generated, as it was recorded and as it was sent."""

    kind: Generated
    recorded: str
    sent: str


class _Texts:
    """All that a flow's request and response say, decoded and in lower case, for finding values in."""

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
    """The history of one test or fixture. It continues those of the fixtures that it uses."""

    def __init__(self, recorded: Iterable[Flow], label_key: LabelKey, *, expects_all: bool) -> None:
        """`expects_all` says that the flows were recorded for this very test, which should ask for all of them."""
        self.played: list[Flow] = []
        self._recorded = [_Texts(flow) for flow in recorded]
        self._label_key = label_key
        self._expects_all = expects_all
        self._sent: list[_Texts] = []
        self._mocked: list[_Texts] = []
        self._played_endpoints: set[tuple[str, str]] = set()
        self._mocked_endpoints: set[tuple[str, str]] = set()
        self._sent_for: dict[str, str] = {}
        """For each recorded UUID and nonce, the one that the client has made in its place."""
        self._fixtures: Sequence[ValueHistory] = ()
        self._played_to_fixtures: list[_Texts] = []
        self._suppliers: dict[Hashable, _Supplier | None] | None = None

    def continue_from(self, fixtures: Sequence["ValueHistory"]) -> None:
        self._fixtures = fixtures
        self._played_to_fixtures = [_Texts(flow) for fixture in fixtures for flow in fixture.played]
        self._suppliers = None
        for fixture in fixtures:
            self._sent_for = fixture._sent_for | self._sent_for

    def add_played(self, recorded: Flow, sent: Flow, changes: Iterable[Change] = ()) -> None:
        self.played.append(recorded)
        self._played_endpoints.add(_endpoint(recorded))
        self._sent.append(_Texts(sent))
        for change in changes:
            if change.kind == Generated.UNIQUE:
                self._sent_for[change.recorded] = change.sent

    def add_mocked(self, flow: Flow) -> None:
        self._mocked.append(_Texts(flow))
        self._mocked_endpoints.add(_endpoint(flow))

    def is_served(self, label: str, flow: Flow) -> bool:
        """Whether the client gets this label of a recorded request from playback, and so must send it back."""
        if self._suppliers is None:
            self._suppliers = self._find_suppliers()
        supplier = self._suppliers.get(self._label_key(flow, label))
        if supplier is None:
            return False
        # By endpoint, since the token for page 3 must not match anything while only page 1 has been served.
        endpoint = _endpoint(supplier.flow)
        if supplier.is_of_fixture or endpoint in self._played_endpoints:
            return True
        return self._expects_all and endpoint not in self._mocked_endpoints

    def is_supplied(self, value: str) -> bool:
        """Whether a recorded value came from a response, before the client had sent it."""
        if any(_occurs(value, texts.response) for texts in self._mocked):
            return True
        for texts in (*self._played_to_fixtures, *self._recorded):
            if _occurs(value, texts.request):
                return False
            if _occurs(value, texts.response):
                return True
        return False

    def allows(self, changes: Iterable[Change], sent: Flow) -> bool:
        """Whether these values of one request, which look generated, were also made anew by the client."""
        sent_for = dict(self._sent_for)
        request = _Texts(sent)
        for change in changes:
            if change.recorded in sent_for:  # The recording uses one value twice, so the client must too.
                if sent_for[change.recorded] != change.sent:
                    return False
            elif self.is_supplied(change.recorded):
                return False
            elif change.kind == Generated.UNIQUE:
                if change.sent in sent_for.values() or self._is_constant(change, request):
                    return False
                sent_for[change.recorded] = change.sent
        return True

    def _is_constant(self, change: Change, request: _Texts) -> bool:
        """Whether either value occurs in both runs, as an id that is written in the code does."""
        sent = [texts for history in (*self._fixtures, self) for texts in history._sent]
        if any(_occurs(change.recorded, texts.request) for texts in (*sent, request)):
            return True
        recorded = (*self._played_to_fixtures, *self._recorded)
        return any(_occurs(change.sent, texts.request) or _occurs(change.sent, texts.response) for texts in recorded)

    def _find_suppliers(self) -> dict[Hashable, _Supplier | None]:
        """For each label, the response that had it first. None if a request did: it is the client's own secret."""
        suppliers: dict[Hashable, _Supplier | None] = {}
        for all_texts, is_of_fixture in ((self._played_to_fixtures, True), (self._recorded, False)):
            for texts in all_texts:
                for label in LABEL.findall(texts.request):
                    suppliers.setdefault(self._label_key(texts.flow, label), None)
                for label in LABEL.findall(texts.response):
                    suppliers.setdefault(self._label_key(texts.flow, label), _Supplier(texts.flow, is_of_fixture))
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
