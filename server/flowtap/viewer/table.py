"""What the viewer's table reads from a store.

The page holds a few numbers for every match, from which it sorts and draws the chart. It asks for the text of only
those rows that are on the screen.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from flowtap.analysis.cursors import Cursor
from flowtap.analysis.listing import flags_of
from flowtap.analysis.matches import find_matches
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.loading import in_batches
from flowtap_store.db.queries import FlowEntry, Order, Query
from flowtap_store.filter import attributes
from flowtap_store.filter.text_search import text_searches
from flowtap_store.model.flow import Flow
from flowtap_store.protocols.background import is_background
from flowtap_store.protocols.resource_class import resource_class
from flowtap_store.secrets.masking import Mask

type Record = dict[str, Any]

_ENTRIES_PER_STEP = 25_000
_SECONDS_PER_STEP = 1
_LONGEST_TEXT = 2000


class FlowTable:
    def __init__(self, context: ReadContext) -> None:
        self._context = context

    def step(self, filter: str, cursor: str | None = None, last_id: int = 0) -> Record:
        """Return the next matches, in the order in which they were saved, and the cursor for the next step.

        Each step is short. When `left` is 0, the next one returns what has arrived or changed meanwhile.
        `last_id` is the `lastId` of the step before.
        """
        store = self._context.store
        start = Cursor.parse(cursor, filter)
        through = store.last_change() if start.through is None else start.through
        step: Record = {"entries": [], "kinds": [], "changed": [], "unsearched": [], "searched": 0, "left": 0}
        step |= {"cursor": Cursor(after=through).format(), "stored": store.query().count()}
        step |= self._counts(last_id)
        if start.after == through:
            return step
        after = start.after or 0
        if start.position:
            after = start.position.rank - 1
        query = self._context.query(filter, Order.CHANGED).changed_between(after, through)
        if query.needs_scan:
            scan = query.scan(start.position, _SECONDS_PER_STEP)
            entries = [entry for entry, _ in scan]
            end = scan.position if scan.timed_out else None
            step |= {"searched": scan.examined, "unsearched": scan.unsearched}
        else:
            entries = list(islice(query.entries(start.position, _ENTRIES_PER_STEP), _ENTRIES_PER_STEP))
            end = entries[-1].position if len(entries) == _ENTRIES_PER_STEP else None
            step["searched"] = len(entries)
        step |= self._entry_records(query, entries)
        if end:
            step["left"] = query.count(end)
        if step["left"]:
            step["cursor"] = replace(start, through=through, order=Order.CHANGED, position=end).format(filter)
        elif start.after is not None:  # Those of them that no step has listed have stopped matching.
            changed = store.query(order=Order.CHANGED).changed_between(start.after, through)
            step["changed"] = [entry.id for entry in changed.entries()]
        return step

    def _counts(self, earlier_id: int) -> Record:
        """Count the flows up to an earlier step's last id (`kept`), and up to the present one (`held`).

        If `kept` is below that step's `held`, flows were pruned. The total would hide that while others arrive.
        """
        store = self._context.store
        total = store.query().with_copies().count()
        last_id = store.last_id()
        if last_id == earlier_id:
            return {"kept": total, "held": total, "lastId": last_id}
        kept = store.query(attributes.ID.between(None, earlier_id)).with_copies().count()
        added = store.query(attributes.ID.between(earlier_id + 1, last_id)).with_copies().count()
        return {"kept": kept, "held": kept + added, "lastId": last_id}

    def _entry_records(self, query: Query, entries: list[FlowEntry]) -> Record:
        """Return the entries, and what each bucket's flows have in common. The page calls that their kind."""
        if not entries:
            return {}
        buckets = query.buckets()
        numbers: dict[int, int] = {}
        records = []
        for entry in entries:
            if entry.bucket_id in buckets:  # Otherwise it has changed meanwhile, and a later step has it.
                kind = numbers.setdefault(entry.bucket_id, len(numbers))
                size = entry.request_size + entry.response_size
                records.append((entry.id, entry.started, entry.duration, size, entry.page, kind))
        shared = ("capture_id", "method", "status", "resource_class", "failed", "pending", "background")
        kinds = [{"key": str(key), **{name: getattr(buckets[key], name) for name in shared}} for key in numbers]
        return {"entries": records, "kinds": kinds}

    def ranks(self) -> dict[str, Record]:
        """Return each kind's place by host and by endpoint. Their text stays here: only a flow can mask it."""
        buckets = self._context.store.query().with_copies().buckets()
        hosts = _ranked({key: bucket.host for key, bucket in buckets.items()})
        names = _ranked({key: (bucket.rpc, bucket.tool, bucket.endpoint) for key, bucket in buckets.items()})
        return {str(key): {"host": hosts[key], "name": names[key]} for key in buckets}

    def rows(self, ids: Sequence[int], filter: str = "") -> list[Record]:
        """Return the rows of those flows that still exist. Each says where the filter's text was found."""
        context = self._context
        wanted = attributes.ID.one_of(*ids)
        load = context.load_with_first_frames
        parsed = context.store.parse(filter)
        if text_searches(parsed):
            wanted &= parsed
            load = context.store.load
        query = context.query(wanted).with_copies()
        rows = []
        for batch in in_batches(replace(context, seconds=None).entries(query), lambda entry: entry.weight):
            flows = load([entry.id for entry in batch])
            context.catch_up()
            for flow in flows.values():
                mask = context.mask(flow)
                matches, _ = find_matches(context, flow, query.searches)
                rows.append({**row_record(flow, mask), "matches": [asdict(match) for match in matches]})
        return rows


def _ranked(values: dict[int, Any]) -> dict[int, int]:
    ranks = {value: rank for rank, value in enumerate(sorted(set(values.values())))}
    return {key: ranks[value] for key, value in values.items()}


def row_record(flow: Flow, mask: Mask | None = None) -> Record:
    """Return what the table shows of a flow, which needs no `mask` if it is masked already. Times are in ms."""
    mask_text = mask.text if mask else str
    mask_url = mask.url if mask else str
    page = None
    if flow.page:
        page = {
            "number": flow.page.number,
            "title": mask_url(flow.page.title)[:_LONGEST_TEXT],
            "start": flow.page.started and flow.page.started * 1000,
            "contentLoad": flow.page.content_load_ms,
            "load": flow.page.load_ms,
        }
    return {
        "id": flow.id,
        "capture": flow.capture,
        "start": flow.started * 1000,
        "duration": flow.duration_ms,
        "size": flow.sent_bytes("client") + flow.sent_bytes("server"),
        "method": mask_text(flow.method),
        "url": mask_url(flow.url)[:_LONGEST_TEXT],
        "status": flow.status,
        "type": resource_class(flow).value,
        "operation": mask_text(flow.operation or ""),
        "isRpc": flow.rpc is not None,
        "failed": flow.failed,
        "error": mask_text(flow.failure or "")[:_LONGEST_TEXT],
        "flags": flags_of(flow),
        "background": is_background(flow),
        "notes": [mask_text(note) for note in flow.notes],
        "timings": dict(flow.timings),
        "page": page,
        "matches": [],
    }
