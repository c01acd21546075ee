"""Loading whole flows, a bounded number of bytes at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import zstandard
from sqlalchemy import Connection, bindparam, exists, select

from flowtap_store.db.message_types import read_schemas, with_message_types
from flowtap_store.db.packing import unpack_flow, unpack_frame
from flowtap_store.db.tables import BODY, BUCKET, CHUNK, DETAIL, FLOW, FRAME
from flowtap_store.model.arrivals import PackedArrivals
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.snapshots import earlier_bytes, whole_body, with_bodies
from flowtap_store.units import MB

BATCH_FLOWS = 500
BATCH_BYTES = 16 * MB

type _Chunk = tuple[str, int, bytes, bytes]
"""Its side, position, data and arrivals."""
type _Frame = tuple[bytes, bytes]
"""Its head and its data."""

REQUEST_BODY = BODY.alias("request")
RESPONSE_BODY = BODY.alias("response")
_FLOWS = (
    select(*FLOW.c["id", "capture_id", "twin_id", "frames"], DETAIL.c.head)
    .add_columns(REQUEST_BODY.c.data, RESPONSE_BODY.c.data)
    .add_columns(BUCKET.c.names, FLOW.c.user_notes, exists().where(CHUNK.c.flow_id == FLOW.c.id))
    .join_from(FLOW, DETAIL, DETAIL.c.flow_id == FLOW.c.id)
    .outerjoin(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    .outerjoin(REQUEST_BODY, REQUEST_BODY.c.address == DETAIL.c.request_body)
    .outerjoin(RESPONSE_BODY, RESPONSE_BODY.c.address == DETAIL.c.response_body)
    .where(FLOW.c.id.in_(bindparam("ids", expanding=True)))
)


def in_batches[Item](
    items: Iterable[Item], weigh: Callable[[Item], int], *, most: int = BATCH_FLOWS, most_bytes: int = BATCH_BYTES
) -> Iterator[list[Item]]:
    """Split items into batches. A batch ends when it has `most` items, or weighs `most_bytes`."""
    batch: list[Item] = []
    weight = 0
    for item in items:
        batch.append(item)
        weight += weigh(item)
        if len(batch) >= most or weight >= most_bytes:
            yield batch
            batch = []
            weight = 0
    if batch:
        yield batch


def load_flows(connection: Connection, ids: Sequence[int], max_frames: int | None = None) -> Iterator[Flow]:
    """Return flows in the order of `ids`, without those that no longer exist.

    The rows are read at once, but each is unpacked only when it is asked for. That may be after the transaction.
    """
    rows: dict[int, Any] = {row[0]: row for row in connection.execute(_FLOWS, {"ids": ids}).all()}
    with_twins = []
    with_frames = []
    with_chunks = []
    for flow_id, _, twin_id, frame_count, *_, has_chunks in rows.values():
        if twin_id:
            with_twins.append(flow_id)
        if frame_count:
            with_frames.append(flow_id)
        if has_chunks:
            with_chunks.append(flow_id)
    frames = _read_frames(connection, with_frames, max_frames)
    chunks = _read_chunks(connection, with_chunks)
    pairings = _read_pairings(connection, with_twins)
    ordered_rows = (rows.pop(flow_id) for flow_id in ids if flow_id in rows)  # Popping frees each row after its use.
    flows = _unpacked(ordered_rows, frames, chunks, pairings)
    schemas = read_schemas(connection)
    if not schemas:
        return flows
    return (with_message_types(flow, schemas) for flow in flows)


def _read_frames(connection: Connection, ids: list[int], max_frames: int | None) -> dict[int, list[_Frame]]:
    frames: dict[int, list[_Frame]] = defaultdict(list)
    if ids:
        query = select(*FRAME.c["flow_id", "head", "data"]).where(FRAME.c.flow_id.in_(ids))
        if max_frames is not None:
            query = query.where(FRAME.c.position < max_frames)
        for flow_id, head, data in connection.execute(query.order_by(FRAME.c.flow_id, FRAME.c.position)):
            frames[flow_id].append((head, data))
    return frames


def _read_pairings(connection: Connection, ids: list[int]) -> dict[int, dict[str, Any]]:
    """Return the fields that flows have from their twins in a Charles capture."""
    if not ids:
        return {}
    query = select(FLOW.c.id, BUCKET.c.twin_capture_id, BUCKET.c.client).join_from(
        FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id
    )
    rows = connection.execute(query.where(FLOW.c.id.in_(ids), BUCKET.c.twin_capture_id != 0))
    return {flow_id: {"twin_capture": capture, "client_behind_charles": client} for flow_id, capture, client in rows}


def _read_chunks(connection: Connection, ids: list[int]) -> dict[int, list[_Chunk]]:
    chunks: dict[int, list[_Chunk]] = defaultdict(list)
    if ids:
        query = select(*CHUNK.c["flow_id", "side", "position", "data", "arrivals"]).where(CHUNK.c.flow_id.in_(ids))
        query = query.order_by(CHUNK.c.flow_id, CHUNK.c.side, CHUNK.c.position)
        for flow_id, side, position, data, arrivals in connection.execute(query):
            chunks[flow_id].append((side, position, data, arrivals))
    return chunks


def _unpacked(
    rows: Iterable[Any],
    frames: dict[int, list[_Frame]],
    chunks: dict[int, list[_Chunk]],
    pairings: dict[int, dict[str, Any]],
) -> Iterator[Flow]:
    decompress = zstandard.ZstdDecompressor().decompress
    for flow_id, capture_id, twin_id, _, head, request, response, path_names, user_notes, _ in rows:
        flow = unpack_flow(
            head,
            decompress(request) if request else b"",
            decompress(response) if response else b"",
            id=flow_id,
            capture=capture_id,
            twin=twin_id,
            path_names=path_names or 0,
            frames=tuple([unpack_frame(head, decompress(data)) for head, data in frames.pop(flow_id, ())]),
            **pairings.get(flow_id, {}),
        )
        if earlier_bytes(flow):
            flow = _with_chunks(flow, chunks.pop(flow_id, []), decompress)
        if user_notes is not None:
            flow = flow.with_user_notes(user_notes.splitlines())
        yield flow


def _with_chunks(flow: Flow, chunks: list[_Chunk], decompress: Callable[[bytes], bytes]) -> Flow:
    """Put together the bodies of a flow that was saved in flight. Its head says where each of them ends."""

    def joined_body(side: str, end: Body) -> Body:
        pieces = [
            Body(decompress(data), offset=position, arrivals=PackedArrivals(arrivals))
            for chunk_side, position, data, arrivals in chunks
            if chunk_side == side
        ]
        return whole_body([*pieces, end])

    return with_bodies(flow, joined_body)
