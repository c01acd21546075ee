"""Which origins have carried a secret. Without the user's consent, it is sent to no other."""

from collections.abc import Iterator

from flowtap_store.db.queries import Order
from flowtap_store.db.store import Store
from flowtap_store.filter import attributes
from flowtap_store.filter.attributes import as_attribute
from flowtap_store.filter.filter import Filter, TermValue
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.filter.text_search import TextSearch
from flowtap_store.http.outbound import HTTP_SCHEMES
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Request
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.known_values import MIN_LENGTH

_PARTS_ON_THE_WIRE = ("url", "request.header", "request.body", "response.header", "response.body", "message")
_MAX_SEARCHED_LENGTH = 2000
_MAX_REMEMBERED = 10_000
_SEARCH_SECONDS = 2


class CarriedSecrets:
    """Answers `has_carried` for a tap, which asks again with each request. No flow is searched twice for a secret."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._carried: set[tuple[str, str]] = set()
        self._searched_through: dict[tuple[str, str], int] = {}  # The change number.

    def is_known(self, origin: str, secret: str) -> bool:
        return (origin, secret) in self._carried

    def search(self, origin: str, secret: str) -> bool:
        """Search the flows that are new, newest first. A request waits for it, so the oldest may be left out."""
        key = (origin, secret)
        if len(self._carried) + len(self._searched_through) > _MAX_REMEMBERED:
            self._carried.clear()
            self._searched_through.clear()
        through = self._store.last_change()
        query = self._store.query(_at_host_of(origin) & _may_hold(secret), Order.NEWEST)
        scan = query.changed_between(self._searched_through.get(key, 0), through).scan(seconds=_SEARCH_SECONDS)
        if any(_origin_of(flow) == origin and _holds(flow, secret) for _, flow in scan):
            self._carried.add(key)
            return True
        self._searched_through[key] = through
        return False


def has_carried(store: Store, origin: str, secret: str) -> bool:
    """Whether any flow of this origin held the secret."""
    return origin in carrying_origins(store, secret, _at_host_of(origin))


def carrying_origins(store: Store, secret: str, among: Filter) -> Iterator[str]:
    """Yield the origin of each of some flows that held the secret, newest first."""
    for flow in store.flows(among & _may_hold(secret), Order.NEWEST):
        if _holds(flow, secret):
            yield _origin_of(flow)


def is_carried_by(flow: Flow, origin: str, secret: str) -> bool:
    """Whether this one flow shows that the origin has carried the secret. It finds encoded ones too."""
    return not flow.mocked and _origin_of(flow) == origin and secret in flow_secrets(flow)


def _at_host_of(origin: str) -> Filter:
    return attributes.HOST.one_of(as_attribute(Request(method="GET", url=origin).authority))


def _may_hold(secret: str) -> Filter:
    """Mocked flows do not count, because a mock can serve any recorded response under any origin."""
    pattern = TextPattern((TermValue(secret[:_MAX_SEARCHED_LENGTH]),))
    return ~attributes.MOCKED.is_true() & TextSearch(pattern, _PARTS_ON_THE_WIRE)


def _holds(flow: Flow, secret: str) -> bool:
    # Any text may hold a short secret by chance, and only the start of a very long one was searched for.
    return MIN_LENGTH <= len(secret) <= _MAX_SEARCHED_LENGTH or secret in flow_secrets(flow)


def _origin_of(flow: Flow) -> str:
    request = flow.request
    return f"{HTTP_SCHEMES.get(request.scheme)}://{request.authority}"
