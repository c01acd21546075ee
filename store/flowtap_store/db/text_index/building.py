"""Indexing the flows that no segment covers. All the work is done outside the store's lock."""

import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
from sqlalchemy import Connection, exists, func, insert, select, update

from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.saving import read_last_change
from flowtap_store.db.secrets import StoredSecrets
from flowtap_store.db.tables import FLOW, INDEX_PIECE, INDEX_SEGMENT
from flowtap_store.db.text_index.bits import COLUMN_BYTES, column_texts, make_pages
from flowtap_store.db.text_index.segments import (
    Checksums,
    SegmentBounds,
    SegmentSummary,
    delete_segments,
    gaps,
    masking_settings,
    pack_block,
    read_segments,
)
from flowtap_store.db.text_index.texts import TextKind, TextPlace, incomplete_parts, indexed_texts
from flowtap_store.filter.readable import readable_parts
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.vault import Vault
from flowtap_store.settings import settings
from flowtap_store.units import KB, MB

SEGMENT_FLOWS = 8000
_BLOCK_BYTES = COLUMN_BYTES
_SEGMENT_BYTES = 15 * MB
_LARGEST_FLOW_BYTES = 32 * MB
_LARGEST_MASKED_BYTES = 256 * KB
"""A bigger flow gets no readable ranges. Most are bundles, which would be masked again for each download."""
_BYTES_PER_REFERENCE = 8
_BYTES_PER_WRITE = 1 * MB
_DISK_RESERVE_BYTES = 512 * MB


class _OvertakenError(Exception):
    """A prune or another machine's builder has changed what was being indexed. A later search starts it again."""


def build_index(database: Database, damaged: Collection[int] = ()) -> None:
    """Replace the segments that are of no use, the `damaged` ones among them, and index the flows saved until now."""
    with database.read() as connection:
        checksums = Checksums(connection)
        through = read_last_change(connection)
        segments = [segment for segment in read_segments(connection, checksums) if segment.bounds.id not in damaged]
    with database.write():  # If this user may not write, stop before the work.
        pass
    delete_segments(database, keep=[segment.bounds.id for segment in segments])
    for first, last in gaps(segments):
        while first <= min(last, through) and _has_room(database):
            draft, covered = _read_flows(database, first, min(last, through))
            if draft.flow_ids:
                bounds = SegmentBounds(secrets.randbits(63), first, covered, min(draft.flow_ids), max(draft.flow_ids))
                try:
                    _write(database, checksums, bounds, draft)
                except _OvertakenError:
                    return
            first = covered + 1


def _has_room(database: Database) -> bool:
    """Whether the disk and FLOWTAP_MAX_STORE leave room for a segment. Recordings need it more."""
    max_store = settings().max_store
    if max_store and database.used_size() + _SEGMENT_BYTES > max_store:
        return False
    return database.path is None or shutil.disk_usage(database.path).free > _DISK_RESERVE_BYTES


class _Draft:
    """The distinct texts of some flows."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self.flow_ids: list[int] = []
        self.size = 0
        self._owners: dict[TextKind, dict[bytes, dict[TextPlace, list[int]]]] = {kind: {} for kind in TextKind}
        self._unindexed: list[int] = []
        self._incomplete: dict[str, list[int]] = defaultdict(list)

    def leave_unindexed(self, flow_id: int) -> None:
        self.flow_ids.append(flow_id)
        self._unindexed.append(flow_id)

    def add(self, flow: Flow, weight: int) -> None:
        if flow.pending:
            self.leave_unindexed(flow.id)
            return
        readable = {}
        unpacked_size = sum(len(side.content.data) for side in flow.sides.values())
        if max(weight, unpacked_size) <= _LARGEST_MASKED_BYTES:
            readable = readable_parts(flow, self._vault)
        texts = dict.fromkeys(indexed_texts(flow, readable))
        if sum(len(text) for _, text, _ in texts) > _LARGEST_FLOW_BYTES:
            self.leave_unindexed(flow.id)
            return
        self.flow_ids.append(flow.id)
        for kind, text, place in texts:
            owners = self._owners[kind].setdefault(text, {})
            if not owners:
                self.size += len(text)
            owners.setdefault(place, []).append(flow.id)
            self.size += _BYTES_PER_REFERENCE
        for part in incomplete_parts(flow):
            self._incomplete[part].append(flow.id)

    def finish(self) -> tuple[SegmentSummary, list[bytes]]:
        """Return the segment's summary and its pieces."""
        blocks = []
        columns: list[bytes] = []
        kind_starts = []
        block_starts = []
        for owners in self._owners.values():
            kind_starts.append(len(columns))
            for texts in in_batches(owners, len, most=len(owners), most_bytes=_BLOCK_BYTES):
                block_starts.append(len(columns))
                columns += column_texts(b"\n".join(texts))
                blocks.append(pack_block({text: owners[text] for text in texts}))
        summary = SegmentSummary(
            kind_starts=[*kind_starts, len(columns)],
            block_starts=block_starts,
            masking=masking_settings(),
            unindexed=self._unindexed,
            binary=sorted(
                {flow_id for owners in self._owners[TextKind.BINARY].values() for flow_id in owners[TextPlace()]}
            ),
            incomplete=dict(self._incomplete),
        )
        return summary, make_pages(columns) + blocks


def _read_flows(database: Database, first: int, last: int) -> tuple[_Draft, int]:
    """Read one segment's worth of flows from a range of change numbers. Also return up to which number that is."""
    in_range = select(*FLOW.c["id", "change", "weight"]).where(FLOW.c.change.between(first, last))
    with database.read() as connection:
        rows: list[Any] = list(connection.execute(in_range.order_by(FLOW.c.change).limit(SEGMENT_FLOWS)))
    if len(rows) == SEGMENT_FLOWS:
        last = rows[-1].change
    # This vault never catches up, so masking hides only each flow's own secrets.
    draft = _Draft(Vault(StoredSecrets(database, flows=list)))
    for batch in in_batches(rows, lambda row: row.weight):
        wanted = {}
        for row in batch:
            if row.weight > _LARGEST_FLOW_BYTES:
                draft.leave_unindexed(row.id)
            else:
                wanted[row.id] = row
        with database.read() as connection:
            flows = load_flows(connection, list(wanted))
        for flow in flows:
            draft.add(flow, wanted[flow.id].weight)
            if draft.size >= _SEGMENT_BYTES:
                return draft, wanted[flow.id].change
    return draft, last


def _write(database: Database, checksums: Checksums, bounds: SegmentBounds, draft: _Draft) -> None:
    """Write a segment. Its row comes first, so that a prune finds it, and its summary last, which makes it count."""
    summary, pieces = draft.finish()
    rows: list[dict[str, Any]] = [
        {"segment_id": bounds.id, "number": number, "data": checksums.pack((bounds.id, number), piece)}
        for number, piece in enumerate(pieces)
    ]
    columns = INDEX_SEGMENT.c
    overlaps = exists().where(columns.first_change <= bounds.last_change, columns.last_change >= bounds.first_change)
    remaining = select(func.count()).where(FLOW.c.id.in_(draft.flow_ids)).scalar_subquery()
    with _short_write(database) as connection:
        if connection.execute(select(overlaps | (remaining < len(draft.flow_ids)))).scalar():
            raise _OvertakenError
        if Checksums(connection).version != checksums.version:  # A new store may have taken the place of this one.
            raise _OvertakenError
        connection.execute(insert(INDEX_SEGMENT).values(**bounds._asdict(), summary=b""))
    is_this_segment = columns.id == bounds.id
    for batch in in_batches(rows, lambda row: len(row["data"]), most_bytes=_BYTES_PER_WRITE):
        with _short_write(database) as connection:
            if not connection.execute(select(exists().where(is_this_segment))).scalar():
                raise _OvertakenError
            connection.execute(insert(INDEX_PIECE), batch)
    packed_summary = checksums.pack(bounds, msgpack.packb(summary))
    with _short_write(database) as connection:
        connection.execute(update(INDEX_SEGMENT).where(is_this_segment).values(summary=packed_summary))


@contextmanager
def _short_write(database: Database) -> Iterator[Connection]:
    with database.write() as connection:
        began = time.monotonic()
        yield connection
    time.sleep(time.monotonic() - began)  # SQLite's writers do not queue, so give a tap as long to write.
