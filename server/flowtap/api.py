"""The analysis API. Tools, CLI, terminal UI and pytest all ask their questions here.

The modules behind the less common questions are imported on first use, so that every command starts quickly.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from flowtap.analysis.bookkeeping import Bookkeeping
from flowtap.analysis.caveats import answer_caveats
from flowtap.analysis.listing import ListedFlow, Page, all_rows, read_page
from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.waiting import Waiters
from flowtap.capture.android_proxy import DeviceProxies
from flowtap.charles.control import Charles
from flowtap.charles.errors import CharlesError
from flowtap_store.db.captures import Capture
from flowtap_store.db.marks import Mark
from flowtap_store.db.name_resolver import StoreNameResolver
from flowtap_store.db.queries import Order
from flowtap_store.db.store import Store
from flowtap_store.errors import NoMatchError, RefusedError, UsageError, choose
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.name_resolver import NameResolver
from flowtap_store.folders import second_config_notes, second_store_notes
from flowtap_store.jobs import Progress, report_progress, stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.settings import settings

if TYPE_CHECKING:
    from flowtap.analysis.body_entropy import EntropyRanking
    from flowtap.analysis.compare import Comparison
    from flowtap.analysis.describe import Description
    from flowtap.analysis.detail import Detail
    from flowtap.analysis.mocking import Mocks
    from flowtap.analysis.problems.result import Problems
    from flowtap.analysis.protobuf_schemas import ProtobufSchemas
    from flowtap.analysis.replay import Replay
    from flowtap.analysis.rewriting import Resumed, Rewrites
    from flowtap.analysis.sessions import McpSession
    from flowtap.analysis.status import Status
    from flowtap.analysis.summary import Summary
    from flowtap.analysis.timeline import Timeline
    from flowtap.analysis.trace import Trace
    from flowtap.charles.throttling import ThrottleResult
    from flowtap.formats.importing import ImportReport
    from flowtap.rules_file import AllRules
    from flowtap.viewer.table import FlowTable
    from flowtap_addon.mcp.reverse import HttpRelay
    from flowtap_store.db.retention.pruning import PrunePlan, PruneReport


def open(db: str | os.PathLike[str] | None = None, *, must_exist: bool = False) -> "Traffic":
    """Open a store: a file, a `postgresql://` URL or, by default, the one that the tap writes to.

    With `must_exist`, a question raises instead of creating a store that is not there.
    """
    return Traffic(Store(db, must_exist=must_exist), sync_charles=True)


def open_recording(path: str | os.PathLike[str]) -> "Traffic":
    """Open a recording in any format that can be imported. It is read into a store that `close` deletes."""
    folder = TemporaryDirectory(prefix="flowtap-")
    traffic = Traffic(Store(Path(folder.name) / "recording.db"))
    traffic._cleanup.enter_context(folder)
    try:
        report = traffic.import_file(path)
        if not report.is_whole:
            raise UsageError(f"{path} is damaged: {report.broke or report.problems[0]}. Import it to get the rest.")
    except BaseException:
        traffic.close()
        raise
    return traffic


class Traffic:
    """Recorded traffic. Values are raw unless this object came from `masked`.

    Every method raises `FlowtapError` with a message that names the cause and the next step.
    """

    def __init__(self, store: Store, *, sync_charles: bool = False) -> None:
        self.store = store
        self.charles = Charles(store)
        self.devices = DeviceProxies(store)
        self.bookkeeping = Bookkeeping(store)
        self.names: NameResolver = StoreNameResolver(store)
        """Looks up labels, marks and captures, for building a filter's terms."""
        self.on_update_progress: Progress = report_progress
        """Receives the progress while flows of an earlier version are brought up to date."""
        self._sync_charles = sync_charles
        self._context = ReadContext(store, learns_from_decoders=True)
        self._waiters = Waiters(lambda: self._fresh().store.last_change())
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._waiters.close()
        self.store.close()
        self._cleanup.close()

    def keep_indexing(self) -> None:
        """Let the process that builds the text index finish after `close`. A search may have started it."""
        self.store.database.index_builder.outlives_store = True

    def masked(self, *, reveal: bool = False) -> Self:
        """Return the same traffic with labels for credentials, unless `reveal` or FLOWTAP_SECRETS says otherwise."""
        if reveal and settings().secrets == "locked":
            raise RefusedError("Secrets are locked (FLOWTAP_SECRETS=locked). Use their labels in place of the values.")
        is_raw = reveal or settings().secrets == "raw"
        return self._with_context(replace(self._context, masked=not is_raw))

    def within(self, seconds: float) -> Self:
        """Return the same traffic, in which a question stops searching after `seconds` and reports its `coverage`."""
        return self._with_context(replace(self._context, seconds=seconds))

    def as_stored(self) -> Self:
        """Return the same traffic without masking, time limit or syncing of Charles.

        Ids and counts are far cheaper this way. Its text is raw, so a front end must not show it.
        """
        guards_filters = self._context.hides_secrets_from_filters
        view = self._with_context(replace(self._context, masked=False, seconds=None, guards_filters=guards_filters))
        view._sync_charles = False
        return view

    def _with_context(self, context: ReadContext) -> Self:
        view = copy(self)
        view._context = context
        return view

    def _fresh(self) -> ReadContext:
        """Bring the store up to date, so that no query needs a set-up call."""
        context = self._context.starting_now()
        preparing = context.with_time_divided_by(2).starting_now()  # The other half is for the question itself.
        self.store.captures.end_abandoned()
        self.store.derivation.update(self.on_update_progress, preparing.seconds_left)
        if self._sync_charles:
            self.charles.sync_if_due()
        replace(context, deadline=preparing.deadline).learn_from_decoders()
        self.store.name_merging.update(preparing.seconds_left)
        stop_if_cancelled()  # A sync is never cut short, since the next call needs it too.
        return context

    def caveats(self, *filters: str | Filter) -> list[str]:
        """Say what an answer may be missing. Give the filters of its question, to learn what concerns those too."""
        of_charles = []
        if self._sync_charles:
            of_charles = self.charles.caveats()
        return answer_caveats(self._context, filters, of_charles)

    @property
    def location(self) -> str:
        """The store's path, or its URL without the password."""
        return str(self.store.database)

    def unused_file_notes(self) -> list[str]:
        """Name a second store or config file on this machine, which the user may believe to be in use."""
        return second_store_notes(self.store.database.path) + second_config_notes()

    @contextmanager
    def _with_caveats_if_empty(self, *filters: str | Filter) -> Iterator[None]:
        """Add the caveats to the error that nothing matches, which is an answer too."""
        try:
            yield
        except NoMatchError as error:
            raise NoMatchError(" ".join([str(error), *self.caveats(*filters)])) from None

    def parse_filter(self, text: str) -> Filter:
        """Turn a filter's text into an object that can be combined with `&`, `|` and `~`, and tested on a flow."""
        return self._fresh().store.parse(text)

    def flows(self, filter: str | Filter = "", *, sort: str = "oldest", limit: int | None = None) -> list[Flow]:
        """Return the flows that match, whole. `sort` is `oldest`, `newest`, `duration` or `size`."""
        return list(islice(self.iter_flows(filter, sort=sort), _checked_limit(limit)))

    def iter_flows(self, filter: str | Filter = "", *, sort: str = "oldest") -> Iterator[Flow]:
        """Yield what `flows` returns, holding only a few in memory."""
        return self._fresh().flows(filter, choose("sort", sort, Order))

    def flow(self, id: int) -> Flow:
        return self._fresh().flow(id)

    def detail(
        self, id: int, *, find: str | None = None, select: str | None = None, offset: int = 0, whole: bool = True
    ) -> "Detail":
        """Return a flow with those that are related to it, and what Charles saw differently or a rule changed.

        With `find`, it also has the text around each match: in the whole flow, or in `select` from `offset` on.
        Unless `whole`, a long WebSocket may have only the frames that `select` reads, or else those at both ends.
        """
        from flowtap.analysis.detail import read_detail

        return read_detail(self._fresh(), id, find, select, offset, whole=whole)

    def count(self, filter: str | Filter = "") -> int:
        return read_page(replace(self._fresh(), seconds=None), filter, Order.NEWEST, 0, None).total

    def page(
        self,
        filter: str | Filter = "",
        *,
        sort: str = "newest",
        limit: int = 20,
        cursor: str | None = None,
        wait: float = 0,
        select: str | None = None,
        most_values: int | None = None,
    ) -> Page:
        """Return the total and one page of rows. `wait` blocks for up to that many seconds while nothing matches.

        With `select`, a field path or JMESPath, each row has its `value`, and the page ends early if it has
        `most_values` of them.
        """
        order = choose("sort", sort, Order)
        deadline = time.monotonic() + wait
        page = read_page(self._fresh(), filter, order, _checked_limit(limit) or 0, cursor, select, most_values)
        if wait:  # Its caller expects more, and gets a cursor even if the first read took all the time.
            page = replace(page, is_final=False)
        read_changes = partial(read_page, self._context, filter, order, limit, select=select, most_values=most_values)
        return self._waiters.wait_for_match(page, read_changes, deadline)

    def rows(
        self, filter: str | Filter = "", *, sort: str = "newest", select: str | None = None
    ) -> Iterator[ListedFlow]:
        """Yield a row for every match, holding only a few in memory."""
        return all_rows(self._fresh(), filter, choose("sort", sort, Order), select)

    def summarize(
        self,
        filter: str | Filter = "",
        *,
        by: str = "endpoint",
        sort: str = "count",
        limit: int | None = None,
        measure: str | None = None,
    ) -> "Summary":
        """Return totals and groups. `by` lists groupings or fields with commas, and `measure` the fields to add up."""
        from flowtap.analysis.summary import summarize

        return summarize(self._fresh(), filter, by, sort, _checked_limit(limit), measure)

    def rank_by_entropy(self, filter: str | Filter = "") -> "EntropyRanking":
        """Measure how random the bodies of the matches are, and list the most random first."""
        from flowtap.analysis.body_entropy import rank_by_entropy

        return rank_by_entropy(self._fresh(), filter)

    def captures(self) -> list[Capture]:
        """Return the captures, newest first."""
        from flowtap.analysis.status import read_captures

        return read_captures(self._fresh())

    def sessions(self) -> "list[McpSession]":
        """Return the captures that hold MCP traffic, newest first."""
        from flowtap.analysis.sessions import read_sessions

        return read_sessions(self._fresh())

    def session(self, name: str) -> "McpSession":
        """Find an MCP session by its id, or the newest with this name, or `latest`."""
        from flowtap.analysis.sessions import find_session

        return find_session(self.sessions(), name)

    def marks(self) -> list[Mark]:
        """Return the marks, newest first."""
        return self.store.marks.all()

    def mark(self, name: str, details: Mapping[str, Any] | None = None) -> Mark:
        """Name this moment for `since:` and `until:`. A name that is taken moves here."""
        return self.store.marks.set(name, details)

    def note(self, id: int, text: str, *, replace: bool = False) -> Flow:
        """Add a note to a flow. With `replace`, those that were added before go, so an empty text removes them all."""
        from flowtap.analysis.notes import add_note

        return add_note(self._fresh(), id, text, replace=replace)

    def status(self) -> "Status":
        from flowtap.analysis.status import read_status

        context = self._fresh()
        charles = []
        if self._sync_charles:
            charles = self.charles.diagnose()
        return replace(read_status(context), charles=charles, devices=self.devices.describe())

    def relay_http(self, url: str, port: int, name: str | None = None) -> AbstractContextManager["HttpRelay"]:
        """Relay a Streamable HTTP MCP server on a loopback port, and record its calls until the block ends."""
        from flowtap_addon.mcp.reverse import http_relay

        return http_relay(url, port, self.store, name)

    def import_file(
        self, path: str | os.PathLike[str], progress: Callable[[int, int], None] | None = None
    ) -> "ImportReport":
        """Import a recording as a new capture. `progress` receives the bytes read so far, and the total."""
        from flowtap.formats.importing import import_file

        return import_file(self.store, Path(path), progress)

    def export(
        self,
        filter: str | Filter,
        format: str,
        out: BinaryIO,
        *,
        reveal: bool = False,
        note: str = "",
        on_withheld: Callable[[int], None] = lambda _: None,
        on_left_out: Callable[[str], None] = lambda _: None,
    ) -> int:
        """Write the matches as `har`, `html`, `chlsj`, `mitm`, `curl`, `python` or `openapi`. Return how many.

        They are masked unless `reveal`. `on_withheld` receives the id of each flow that loses an undecodable body.
        An `html` file opens with `note`. Its size is capped, and `on_left_out` receives each sentence on what it lacks.
        """
        from flowtap.formats.exporting import Export

        return Export(
            masking=self.masked(reveal=reveal)._context,
            context=self._fresh(),
            filter=filter,
            format=format,
            out=out,
            note=note,
            caveats=partial(self.caveats, filter),
            on_withheld=on_withheld,
            on_left_out=on_left_out,
        ).write()

    @property
    def table(self) -> "FlowTable":
        """What the viewer's table reads."""
        from flowtap.viewer.table import FlowTable

        return FlowTable(self._fresh())

    def problems(self, filter: str | Filter = "") -> "Problems":
        """Find what is wrong, worst first. The result is false if nothing is, and is always masked."""
        from flowtap.analysis.problems import find_problems

        return find_problems(self._fresh(), filter)

    def compare(self, a: str | Filter, b: str | Filter) -> "Comparison":
        """Rank the fields that separate the flows of two filters."""
        from flowtap.analysis.compare import compare

        with self._with_caveats_if_empty(a, b):
            return compare(self._fresh(), a, b)

    def trace(self, value: str, filter: str | Filter = "") -> "Trace":
        """Find where a value, or the secret behind a label, first appeared and where it is used."""
        from flowtap.analysis.trace import trace

        return trace(self._fresh(), value, filter)

    def describe(self, filter: str | Filter) -> "Description":
        """Work out an endpoint's schemas, and how each request field behaves."""
        from flowtap.analysis.describe import describe

        with self._with_caveats_if_empty(filter):
            return describe(self._fresh(), filter)

    def timeline(self, filter: str | Filter = "", *, limit: int = 10) -> "Timeline":
        """Find the chain that decided how long each page load or capture took. About `limit` flows are drawn."""
        from flowtap.analysis.timeline import timeline

        with self._with_caveats_if_empty(filter):
            return timeline(self._fresh(), filter, _checked_limit(limit) or 1)

    def replay(
        self,
        id: int,
        *,
        set: Mapping[str, Any] | None = None,
        remove: Collection[str] = (),
        confirm: bool = False,
        to: str | None = None,
        with_credentials: bool = False,
        preview: bool = False,
    ) -> "Replay":
        """Send a request again, with fields changed. Unsafe methods need `confirm`, and `preview` sends nothing.

        `to` is another origin. Unless it is loopback, the credentials that it has not carried need `with_credentials`.
        """
        from flowtap.analysis.replay import replay

        return replay(
            self._fresh(),
            id,
            set or {},
            remove,
            confirm=confirm,
            to=to,
            with_credentials=with_credentials,
            preview=preview,
        )

    @property
    def mocks(self) -> "Mocks":
        """The rules by which a running tap answers in place of the origin."""
        from flowtap.analysis.mocking import Mocks

        return Mocks(self._context)

    @property
    def rewrites(self) -> "Rewrites":
        """The rules by which a running tap edits, redirects or pauses real traffic."""
        from flowtap.analysis.rewriting import Rewrites

        return Rewrites(self._context)

    @property
    def rules(self) -> "AllRules":
        """The rules of every kind: mocks, rewrites and throttles. It also saves and loads them."""
        from flowtap.rules_file import AllRules

        return AllRules(self._context)

    def resume(
        self, id: int, *, set: Mapping[str, Any] | None = None, remove: Collection[str] = (), abort: bool = False
    ) -> "Resumed":
        """Send a paused flow on, with fields changed, or abort it."""
        return self.rewrites.resume(id, set or {}, remove, abort=abort)

    def throttle(
        self,
        preset: str | None = None,
        *,
        host: str | None = None,
        down: float | None = None,
        up: float | None = None,
        latency: float | None = None,
        jitter: float | None = None,
        fail: float | None = None,
        via: str | None = None,
        until_exit: bool = False,
    ) -> "ThrottleResult":
        """Slow the network, in Charles if it runs and can do it, and otherwise in the tap. The preset `off` ends that.

        Rates are in kbit/s, `latency` and `jitter` in milliseconds, and `fail` is the share of requests that break.
        With `until_exit`, a throttle in the tap ends with this process.
        """
        from flowtap.charles.throttling import set_throttling

        figures = {"down": down, "up": up, "latency": latency, "jitter": jitter, "fail": fail}
        return set_throttling(self.charles, self.rules, preset, figures, host=host, via=via, until_exit=until_exit)

    @property
    def schemas(self) -> "ProtobufSchemas":
        """The store's protobuf schemas, which give fields their names and types."""
        from flowtap.analysis.protobuf_schemas import ProtobufSchemas

        return ProtobufSchemas(self._context)

    def reset(self, *, confirm: bool = False) -> list[str]:
        """Undo what flowtap changed: the taps' rules, devices' proxies, and Charles's settings. Return a line for each.

        Restarting Charles's recording empties its session, so that needs `confirm`.
        """
        undone = self.rules.reset()
        undone += self.devices.restore().lines
        try:
            return undone + self.charles.reset(confirm=confirm)
        except CharlesError as error:
            raise CharlesError(" ".join([*undone, str(error)])) from error

    def plan_pruning(
        self, *, older_than: float | None = None, max_size: int | None = None, captures: Collection[int] = ()
    ) -> "PrunePlan":
        """Choose flows by age in seconds, by the store's size in bytes, or by capture. Nothing is deleted yet."""
        from flowtap_store.db.retention.pruning import plan_pruning

        return plan_pruning(self._fresh().store, older_than=older_than, max_size=max_size, captures=captures)

    def prune(self, plan: "PrunePlan") -> "PruneReport":
        """Delete what was planned, and give the space back to the disk."""
        from flowtap_store.db.retention.pruning import prune

        report = prune(self.store.database, plan)
        self.store.decoded_flows.start_again()
        return report


def _checked_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise UsageError("A limit cannot be negative. Use 0 for the totals alone.")
    return limit
