"""How a caller sees the store: raw or masked, and for how long it may search."""

import time
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from flowtap_store.db.guarded_query import guarded_query
from flowtap_store.db.queries import LARGEST_PAGE, FlowEntry, Order, Query
from flowtap_store.db.scanning import Scan
from flowtap_store.db.store import Store
from flowtap_store.filter.filter import Filter
from flowtap_store.jobs import stop_if_cancelled, time_limit
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.masking import Mask, NoMask

_FIRST_FRAMES = 1000


@dataclass(frozen=True)
class Coverage:
    """A search ran out of time, having looked at this many of the flows that could match."""

    searched: int
    candidates: int


@dataclass(frozen=True)
class MatchingEntries:
    """The matches of a query. Flows are loaded only if its filter needs them."""

    query: Query
    scan: Scan | None

    def __iter__(self) -> Iterator[FlowEntry]:
        if self.scan:
            return (entry for entry, _ in self.scan.all_matches())
        return self.query.entries(first_page=LARGEST_PAGE)

    @property
    def coverage(self) -> Coverage | None:
        """How far the search came, or None if it searched every flow. Read it after iterating."""
        if self.scan and self.scan.timed_out:
            return Coverage(self.scan.examined, self.query.count())
        return None

    @property
    def unsearched(self) -> list[int]:
        """The flows that might match in a part that could not be read. Read it after iterating."""
        if self.scan:
            return self.scan.unsearched
        return []


@dataclass(frozen=True)
class ReadContext:
    store: Store
    masked: bool = False
    seconds: float | None = None
    """The time limit of each search. None means no limit, and no deadline either."""
    deadline: float | None = None
    """When the whole question must end, on the monotonic clock."""
    guards_filters: bool = False
    """Whether filters treat secrets as under masking, even though the text is raw."""
    learns_from_decoders: bool = False
    """Whether users' decoders are run on new flows before a question. The tap's context never does that."""
    recent_queries: deque[Query] = field(default_factory=lambda: deque(maxlen=32), compare=False, repr=False)
    """The caveats look here to learn, without searching again, that a search found nothing."""
    light_flows: dict[Hashable, Flow] = field(default_factory=dict, compare=False, repr=False)
    """Big flows without their bodies, which were seen to make the same rows. See `listing.py`."""

    @property
    def seconds_left(self) -> float | None:
        """How long a search that starts now may take. None means no limit."""
        if self.seconds is None or self.deadline is None:
            return self.seconds
        return max(0, min(self.seconds, self.deadline - time.monotonic()))

    @property
    def hides_secrets_from_filters(self) -> bool:
        return self.masked or self.guards_filters

    def query(self, filter: str | Filter = "", order: Order = Order.NEWEST) -> Query:
        """Return the query for a caller's filter. Under masking, a secret matches only by its whole value or label."""
        with time_limit(self.seconds_left):  # For looking up its labels.
            query = self.store.query(filter, order)
            if self.hides_secrets_from_filters:
                query = guarded_query(query, self.store.vault)
        self.recent_queries.append(query)
        return query

    def resolve(self, text: str) -> str:
        """Replace each label in a text with its secret."""
        with time_limit(self.seconds_left):
            return self.store.vault.resolve(text)

    def mask(self, flow: Flow | None = None) -> Mask:
        """Return the mask for text taken from `flow` or, without one, for text that belongs to no flow."""
        stop_if_cancelled()
        if self.masked:
            return Mask(self.store.vault, flow)
        return NoMask(self.store.vault, flow)

    def catch_up(self) -> None:
        """Learn the secrets that were stored meanwhile. Call it after reading flows and before masking them."""
        if not self.masked:
            return
        if not self.store.decoded_flows.is_behind:  # Otherwise this question has used up its time for that.
            self.learn_from_decoders()
        self.store.vault.catch_up(lazily=True)

    def learn_from_decoders(self) -> None:
        """Learn the secrets, operations and failures that only users' decoders can read, in a part of the time."""
        if self.learns_from_decoders:
            self.store.decoded_flows.learn(self.with_time_divided_by(2).seconds_left)

    def flow(self, flow_id: int) -> Flow:
        flow = self.store.get(flow_id)
        self.catch_up()
        return self.mask(flow).flow()

    def flows(self, filter: str | Filter = "", order: Order = Order.OLDEST) -> Iterator[Flow]:
        """Yield every match, with no time limit and in constant memory."""
        scan = self.query(filter, order).scan()
        self.catch_up()
        return (self.mask(flow).flow() for _, flow in scan)

    def load_with_first_frames(self, ids: list[int]) -> dict[int, Flow]:
        """Load raw flows with only their first frames. A WebSocket that was open for a day has too many."""
        return self.store.load(ids, _FIRST_FRAMES)

    def entries(self, query: Query) -> MatchingEntries:
        if query.needs_scan:
            return MatchingEntries(query, query.scan(seconds=self.seconds_left))
        return MatchingEntries(query, None)

    def starting_now(self) -> Self:
        """Return the context for a question that starts now. Its searches together take no longer than one may."""
        if self.seconds_left is None:
            return self
        return replace(self, deadline=time.monotonic() + self.seconds_left)

    def with_time_divided_by(self, steps: int) -> Self:
        """Return the context for one of several steps that share the time that is left."""
        if self.seconds_left is None:
            return self
        return replace(self, seconds=self.seconds_left / steps)
