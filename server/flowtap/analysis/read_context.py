"""How a caller sees the store: raw or masked, and for how long it may search."""

from collections.abc import Iterator
from dataclasses import dataclass

from flowtap_store.db.queries import LARGEST_PAGE, Entry, Order, Query, Scan
from flowtap_store.db.store import Store
from flowtap_store.filter.filter import Filter
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.masking import Mask, NoMask

_FRAMES_FOR_MASKING = 1000


@dataclass(frozen=True)
class Coverage:
    """A search ran out of time, having looked at this many of the flows that could match."""

    searched: int
    candidates: int


@dataclass(frozen=True)
class ReadContext:
    store: Store
    masked: bool = False
    seconds: float | None = None

    def mask(self, flow: Flow | None = None) -> Mask:
        """For text taken from `flow` or, without one, for text that belongs to no flow."""
        stop_if_cancelled()
        return (Mask if self.masked else NoMask)(self.store.vault, flow)

    def catch_up(self) -> None:
        """Call after reading flows and before masking them, so that their neighbours' secrets are known."""
        if self.masked:
            self.store.vault.catch_up()

    def flow(self, flow_id: int) -> Flow:
        flow = self.store.get(flow_id)
        self.catch_up()
        return self.mask(flow).flow()

    def flows(self, filter: str | Filter = "", order: Order = Order.OLDEST) -> Iterator[Flow]:
        """Every match, however long that takes, in flat memory."""
        flows = self.store.flows(filter, order)
        self.catch_up()
        return (self.mask(flow).flow() for flow in flows)

    def glance(self, ids: list[int]) -> dict[int, Flow]:
        """Raw flows with only their first frames: enough to mask a URL without loading a day of WebSocket."""
        return self.store.load(ids, _FRAMES_FOR_MASKING)

    def entries(self, query: Query) -> "Entries":
        return Entries(query, query.scan(seconds=self.seconds) if query.needs_scan else None)


@dataclass(frozen=True)
class Entries:
    """The matches of a query. Flows are loaded only if its filter needs them."""

    query: Query
    scan: Scan | None

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entry, _ in self.scan) if self.scan else self.query.entries(first_page=LARGEST_PAGE)

    @property
    def coverage(self) -> Coverage | None:
        """After iterating: None if every flow was searched."""
        return Coverage(self.scan.examined, self.query.count()) if self.scan and self.scan.timed_out else None
