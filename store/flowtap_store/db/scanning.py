"""Testing the part of a filter that SQL cannot answer. A scan holds only one batch of flows at a time.

A flow is judged by the text index or, if that does not cover it, by its stored bytes. What they leave open is loaded.
"""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

from flowtap_store.db.loading import BATCH_FLOWS, in_batches, load_flows
from flowtap_store.db.text_index.needles import Verdict
from flowtap_store.db.text_index.unindexed import StoredBytes
from flowtap_store.decoders import with_decoders
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow

if TYPE_CHECKING:
    from flowtap_store.db.queries import FlowEntry, Position, Query

_INDEX_SHARE = 0.8
"""Of a scan's time. In the rest it loads flows, so that it gets on even if a regex is too slow for one segment."""
_FIRST_PAGE_OF_SHORTLIST = 10_000
"""The database sorts the whole shortlist for each page."""

type _Judged = tuple[FlowEntry, Verdict]


class Scan:
    """Yields the flows that match, until there are no more or the time is up."""

    def __init__(self, query: "Query", after: "Position | None", seconds: float | None) -> None:
        self.examined = 0
        self.timed_out = False
        self.unsearched: list[int] = []
        """Flows that did not match, but whose bodies were not all there to be searched."""
        self._query = query
        self._after = after
        self._seconds = math.inf if seconds is None else seconds
        self._last: FlowEntry | None = None
        self._stored_bytes = StoredBytes(query.needles, query.searched_parts)

    @property
    def position(self) -> "Position | None":
        """The position of the last flow that was examined."""
        if self._last is None:
            return self._after
        return self._last.position

    def __iter__(self) -> Iterator[tuple["FlowEntry", Flow]]:
        return ((entry, flow) for entry, flow in self._matches(loads_matches=True) if flow)

    def all_matches(self) -> Iterator[tuple["FlowEntry", Flow | None]]:
        """Yield each match, with its flow only if that had to be loaded. It is for callers that read to the end."""
        return self._matches(loads_matches=False)

    def _matches(self, *, loads_matches: bool) -> Iterator[tuple["FlowEntry", Flow | None]]:
        query = self._query
        deadline = time.monotonic() + self._seconds
        index_deadline = time.monotonic() + _INDEX_SHARE * self._seconds
        shortlist = []
        if query.candidates:
            shortlist = query.candidates.shortlist(index_deadline, reads_all=not loads_matches)
        first_page = _FIRST_PAGE_OF_SHORTLIST if shortlist else BATCH_FLOWS
        for page in batched(query.entries(self.position, first_page, shortlist=shortlist), BATCH_FLOWS):
            if self._stops_at(deadline):
                return
            judged = self._judge(page, index_deadline, deadline)
            for entry, verdict, flow in self._with_flows(judged, loads_matches=loads_matches):
                if self._stops_at(deadline):
                    return
                self.examined += 1
                self._last = entry
                if verdict is Verdict.MATCH or (flow and query.remainder.matches(flow)):
                    if not query.has_scanned_a_match.is_set():
                        query.has_scanned_a_match.set()
                    yield entry, flow
                elif flow is None or any(search.may_have_missed(flow) for search in query.searches):
                    self.unsearched.append(entry.id)
            self.examined += len(page) - len(judged)
            self._last = page[-1]

    def _stops_at(self, deadline: float) -> bool:
        """Whether the time is up. At least one flow is examined, however short the time."""
        stop_if_cancelled()
        if self._last is None or time.monotonic() <= deadline:
            return False
        self.timed_out = True
        if self._query.needles.are_of_use:  # The flows that were ruled out were searched too.
            self.examined = self._query.count(self._after) - self._query.count(self.position)
        return True

    def _judge(self, page: Sequence["FlowEntry"], index_deadline: float, deadline: float) -> list[_Judged]:
        """Return the flows that are not ruled out."""
        verdicts: dict[int, Verdict | None] = {}
        candidates = self._query.candidates
        if candidates:
            verdicts = {entry.id: candidates.verdict(entry.id, entry.change, index_deadline) for entry in page}
        verdicts.update(self._by_stored_bytes([entry for entry in page if not verdicts.get(entry.id)], deadline))
        judged = [(entry, verdicts.get(entry.id) or Verdict.MAY_MATCH) for entry in page]
        return [(entry, verdict) for entry, verdict in judged if verdict is not Verdict.NO_MATCH]

    def _by_stored_bytes(self, entries: list["FlowEntry"], deadline: float) -> Iterator[tuple[int, Verdict]]:
        if not self._stored_bytes.is_of_use:
            return
        for batch in in_batches(entries, lambda entry: entry.weight):
            with self._query.database.read() as connection:
                rows = self._stored_bytes.read(connection, [entry.id for entry in batch])
            for row in rows:
                stop_if_cancelled()
                if time.monotonic() > deadline:
                    return
                yield row[0], self._stored_bytes.verdict(row)

    def _with_flows(
        self, judged: list[_Judged], *, loads_matches: bool
    ) -> Iterator[tuple["FlowEntry", Verdict, Flow | None]]:
        """Load the flows that may match and, with `loads_matches`, those that do."""
        loaded = [Verdict.MAY_MATCH]
        if loads_matches:
            loaded.append(Verdict.MATCH)
        for batch in in_batches(judged, lambda item: item[0].weight):
            ids = [entry.id for entry, verdict in batch if verdict in loaded]
            flows: Iterator[Flow] = iter(())
            if ids:
                with self._query.database.read() as connection:
                    flows = with_decoders(load_flows(connection, ids))
            flow = None
            for entry, verdict in batch:
                if verdict not in loaded:
                    yield entry, verdict, None
                    continue
                flow = flow or next(flows, None)
                if flow and flow.id == entry.id:  # Otherwise it was deleted meanwhile.
                    yield entry, verdict, flow
                    flow = None
