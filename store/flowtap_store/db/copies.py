"""Copies: one recorded exchange that is in several captures, as in two exports of one browser session.

- A copy has the same start, request and response as a flow of another capture. An undated flow is never one.
- Every copy stays a whole flow of its own capture, so pruning one capture takes nothing from another.
- A query leaves a copy out only if an earlier one matches too.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from hashlib import sha256

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select, union, update

from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.tables import FLOW
from flowtap_store.filter.attributes import STARTED
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow, Source

_COPY = FLOW.alias("copy")
_OTHER = FLOW.alias("other")


def mark_copies_in(database: Database, capture_id: int) -> None:
    """Find and mark the copies among the flows of a capture that was imported."""
    same_start_elsewhere = select(_OTHER.c.id).where(
        _OTHER.c.started == FLOW.c.started, _OTHER.c.capture_id != capture_id
    )
    candidates = select(FLOW.c.id, FLOW.c.weight).where(FLOW.c.capture_id == capture_id, FLOW.c.started > 0)
    with database.read() as connection:
        rows = connection.execute(candidates.where(same_start_elsewhere.exists()).order_by(FLOW.c.id)).all()
    for batch in in_batches(rows, lambda row: row.weight):
        stop_if_cancelled()
        with database.read() as connection:
            flows = load_flows(connection, [row.id for row in batch])
        copies = find_copies(database, flows)
        with database.write() as connection:
            mark_copies(connection, copies)


def find_copies(database: Database, flows: Iterable[Flow]) -> dict[int, int]:
    """Return the id of the original for each imported flow that has one. Give flows in the order of their ids."""
    wanted = {flow.id: (flow.capture, _identity(flow)) for flow in flows if flow.source == Source.FILE and flow.started}
    if not wanted:
        return {}
    # For each exchange: the first flow of each set of its copies, and the captures that have one of that set.
    sets: dict[Hashable, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for flow, copy_of in _flows_alike(database, list(wanted)):
        if copy_of or flow.id not in wanted:
            sets[_identity(flow)][copy_of or flow.id].add(flow.capture)
        if copy_of:
            wanted.pop(flow.id, None)
    copies = {}
    for flow_id, (capture, identity) in wanted.items():
        # A capture may hold an exchange twice. Each of the two then belongs to a set of its own.
        free = (first for first, captures in sets[identity].items() if capture not in captures and first < flow_id)
        first = next(free, flow_id)
        sets[identity][first].add(capture)
        if first != flow_id:
            copies[flow_id] = first
    return copies


def _flows_alike(database: Database, ids: Sequence[int]) -> Iterable[tuple[Flow, int | None]]:
    """Yield the flows that have the start and the URL of one of these, each with its `copy_of`."""
    is_alike = (_OTHER.c.started == FLOW.c.started) & (_OTHER.c.folded_url == FLOW.c.folded_url)
    query = select(*_OTHER.c["id", "weight", "copy_of"]).join_from(FLOW, _OTHER, is_alike).where(FLOW.c.id.in_(ids))
    with database.read() as connection:
        rows = connection.execute(query.distinct().order_by(_OTHER.c.id)).all()
    for batch in in_batches(rows, lambda row: row.weight):
        originals = {row.id: row.copy_of for row in batch}
        with database.read() as connection:
            flows = load_flows(connection, list(originals))
        yield from ((flow, originals[flow.id]) for flow in flows)


def _identity(flow: Flow) -> Hashable:
    """Return what copies agree in, whichever format each came in."""
    sides = [
        (
            tuple(sorted((name.lower(), value) for name, value in side.headers.without_pseudo_headers())),
            sha256(side.content.data).digest(),
        )
        for side in flow.sides.values()
    ]
    frames = tuple((frame.sender, sha256(frame.body.data).digest()) for frame in flow.frames)
    return STARTED.read(flow), flow.method, flow.url, flow.status, flow.error, *sides, frames


def mark_copies(connection: Connection, originals: dict[int, int]) -> None:
    rows = [{"copy": flow_id, "copy_of": original} for flow_id, original in originals.items()]
    if rows:
        connection.execute(update(FLOW).where(FLOW.c.id == bindparam("copy")), rows)


def has_copies(connection: Connection) -> bool:
    return connection.execute(select(FLOW.c.id).where(FLOW.c.copy_of.is_not(None)).limit(1)).first() is not None


def later_copies(*conditions: ColumnElement[bool]) -> Select[int]:
    """Select the ids of the copies of which an earlier one meets the conditions."""
    copies = select(_COPY.c.id).where(_COPY.c.copy_of.is_not(None), *conditions).correlate(None)
    is_earlier_copy = FLOW.c.copy_of.is_not(None) & (FLOW.c.copy_of == _COPY.c.copy_of) & (FLOW.c.id < _COPY.c.id)
    found = union(copies.where(FLOW.c.id == _COPY.c.copy_of), copies.where(is_earlier_copy)).subquery()
    return select(found.c.id)


def count_shared(database: Database, capture_id: int) -> tuple[int, list[int]]:
    """Return how many of a capture's flows other captures have too, and the ids of those captures."""
    first = func.coalesce(FLOW.c.copy_of, FLOW.c.id)
    pairs = select(FLOW.c.id, _OTHER.c.capture_id).where(
        FLOW.c.capture_id == capture_id, _OTHER.c.capture_id != capture_id
    )
    shared = union(pairs.where(_OTHER.c.id == FLOW.c.copy_of), pairs.where(_OTHER.c.copy_of == first))
    with database.read() as connection:
        rows = connection.execute(shared).all() if has_copies(connection) else []
    return len({flow_id for flow_id, _ in rows}), sorted({capture for _, capture in rows})
