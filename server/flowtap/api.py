"""The analysis API. Tools, CLI, terminal UI and pytest all ask their questions here."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Self

from flowtap.analysis.detail import Detail, read_detail
from flowtap.analysis.lens import Lens
from flowtap.analysis.listing import Page, Row, all_rows, read_page
from flowtap.analysis.status import Status, read_captures, read_status
from flowtap.analysis.summary import Summary, summarize
from flowtap_store.captures import Capture
from flowtap_store.errors import RefusedError, UsageError, choose
from flowtap_store.flow import Flow
from flowtap_store.marks import Mark
from flowtap_store.pruning import PrunePlan, plan_pruning, prune
from flowtap_store.queries import Order
from flowtap_store.settings import settings
from flowtap_store.store import Store
from flowtap_store.units import counted

_POLL_SECONDS = 0.05


def open(db: str | os.PathLike[str] | None = None) -> "Traffic":
    """Open a store: a file, a `postgresql://` URL or, by default, the one that the tap writes to."""
    return Traffic(Store(db))


class Traffic:
    """Recorded traffic. Values are raw unless this object came from `masked`.

    Every method raises `FlowtapError` with a message that names the cause and the next step.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._lens = Lens(store)
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        self.store.close()

    def masked(self, *, reveal: bool = False) -> Self:
        """The same traffic with labels for credentials, unless `reveal` or FLOWTAP_SECRETS says otherwise."""
        if reveal and settings().secrets == "locked":
            raise RefusedError("Secrets are locked (FLOWTAP_SECRETS=locked). Use their labels in place of the values.")
        return self._through(replace(self._lens, masked=not reveal and settings().secrets != "raw"))

    def within(self, seconds: float) -> Self:
        """The same traffic, but a search stops after `seconds` and reports its `coverage`."""
        return self._through(replace(self._lens, seconds=seconds))

    def _through(self, lens: Lens) -> Self:
        view = copy(self)
        view._lens = lens
        return view

    def _fresh(self) -> Lens:
        """Bring the store up to date, so that no query needs a set-up call."""
        self.store.captures.end_abandoned()
        return self._lens

    def caveats(self) -> list[str]:
        """What any answer may be missing."""
        dropped = self.store.captures.dropped()
        return [f"{counted(dropped, 'flow')} passed unrecorded; see status."] if dropped else []

    def flows(self, filter: str = "", *, sort: str = "oldest", limit: int | None = None) -> list[Flow]:
        """The flows that match, whole. `sort` is `oldest`, `newest`, `duration` or `size`."""
        return list(islice(self.iter_flows(filter, sort=sort), _checked(limit)))

    def iter_flows(self, filter: str = "", *, sort: str = "oldest") -> Iterator[Flow]:
        """Like `flows`, in flat memory."""
        return self._fresh().flows(filter, choose("sort", sort, Order))

    def flow(self, id: int) -> Flow:
        return self._fresh().flow(id)

    def detail(self, id: int) -> Detail:
        """A flow, how Charles saw it differently, and its MCP call or the requests that it caused."""
        return read_detail(self._fresh(), id)

    def count(self, filter: str = "") -> int:
        return read_page(replace(self._fresh(), seconds=None), filter, Order.NEWEST, 0, None).total

    def page(
        self, filter: str = "", *, sort: str = "newest", limit: int = 20, cursor: str | None = None, wait: float = 0
    ) -> Page:
        """The total and one page of rows. `wait` blocks for up to that many seconds while nothing matches."""
        order, deadline = choose("sort", sort, Order), time.monotonic() + wait
        page = read_page(self._fresh(), filter, order, _checked(limit) or 0, cursor)
        while not (page.total or page.more) and time.monotonic() < deadline and not self._closed.wait(_POLL_SECONDS):
            changed = read_page(self._fresh(), filter, order, limit, page.changes)
            page = replace(changed, changes_only=page.changes_only)
        return page

    def rows(self, filter: str = "", *, sort: str = "newest") -> Iterator[Row]:
        """A row for every match, in flat memory."""
        return all_rows(self._fresh(), filter, choose("sort", sort, Order))

    def summarize(
        self, filter: str = "", *, by: str = "endpoint", sort: str = "count", limit: int | None = None
    ) -> Summary:
        """Totals and groups. `by` names one grouping, or several with commas."""
        return summarize(self._fresh(), filter, by, sort, _checked(limit))

    def captures(self) -> list[Capture]:
        """Newest first."""
        return read_captures(self._fresh())

    def marks(self) -> list[Mark]:
        """Newest first."""
        return self.store.marks.all()

    def mark(self, name: str) -> Mark:
        """Name this moment for `since:` and `until:`. A name that is taken moves here."""
        return self.store.marks.set(name)

    def status(self) -> Status:
        return read_status(self._fresh())

    def plan_pruning(
        self, *, older_than: float | None = None, max_size: int | None = None, captures: Collection[int] = ()
    ) -> PrunePlan:
        """Choose flows by age in seconds, by the store's size in bytes, or by capture. Nothing is deleted yet."""
        if older_than is None and max_size is None and not captures:
            raise UsageError("Say what to prune: by age, by size or by capture.")
        before = None if older_than is None else max(0, time.time() - older_than)
        known = [self._fresh().store.captures.get(capture).id for capture in captures]
        return plan_pruning(self._fresh().store.database, before=before, max_size=max_size, captures=known)

    def prune(self, plan: PrunePlan) -> None:
        """Delete what was planned, and give the space back to the disk."""
        prune(self.store.database, plan)


def _checked(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise UsageError("A limit cannot be negative. Use 0 for the totals alone.")
    return limit
