"""The index's rows. Each value has a checksum, which also covers where it belongs and what it was derived under."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import zstandard
from sqlalchemy import Connection, bindparam, delete, select, union

from flowtap_store.db.buckets import DERIVED_VERSION
from flowtap_store.db.database import Database
from flowtap_store.db.tables import INDEX_PIECE, INDEX_SEGMENT, META, SCHEMA
from flowtap_store.db.text_index.texts import TextPlace
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.settings import settings

_FORMAT = 2
"""Raise it when the index's layout changes, the texts that a search reads in a flow, or what masking hides in them."""
LAST_POSSIBLE_CHANGE = 2**63 - 1
_CHECKSUM_BYTES = 4
_PIECES = select(INDEX_PIECE).where(
    INDEX_PIECE.c.segment_id.in_(bindparam("segments", expanding=True)),
    INDEX_PIECE.c.number.in_(bindparam("numbers", expanding=True)),
)


class SegmentBounds(NamedTuple):
    """A segment's row, without its summary."""

    id: int
    first_change: int
    last_change: int
    lowest_flow: int
    highest_flow: int


class SegmentSummary(NamedTuple):
    """What every search reads of a segment."""

    kind_starts: Sequence[int]
    """The first column of each `TextKind`, and then the number of columns."""
    block_starts: Sequence[int]
    """The first column of each block. The blocks are the pieces after the pages of bits."""
    masking: str
    """The `masking_settings` under which the readable ranges of its texts hold."""
    unindexed: Sequence[int]
    """The flows that are always scanned: those in flight, and huge ones."""
    binary: Sequence[int]
    """The flows with a binary body or message."""
    incomplete: dict[str, Sequence[int]]
    """For each part of a flow, those in which it is not all there."""

    def columns_of(self, kinds: Iterable[int]) -> int:
        """Return a bit for each column of these kinds."""
        return sum(2 ** self.kind_starts[kind + 1] - 2 ** self.kind_starts[kind] for kind in kinds)

    def block_of(self, column: int) -> int:
        return bisect_right(self.block_starts, column) - 1


class Segment(NamedTuple):
    bounds: SegmentBounds
    summary: SegmentSummary


class Checksums:
    """Packs and unpacks the values of one store's index. Those of another store or version count as damaged."""

    def __init__(self, connection: Connection) -> None:
        store_key = connection.execute(select(META.c.label_key)).scalar_one()
        schemas = sorted(connection.execute(select(SCHEMA.c.id)).scalars())
        limits = settings().max_decompressed, settings().max_nesting
        self.version = zlib.crc32(ascii((_FORMAT, DERIVED_VERSION, store_key, schemas, limits)).encode())
        self._compressor = zstandard.ZstdCompressor(level=1)

    def pack(self, place: tuple[Any, ...], data: bytes) -> bytes:
        compressed = self._compressor.compress(data)
        return self._checksum(place, compressed) + compressed

    def unpack(self, values: Iterable[tuple[tuple[Any, ...], object]]) -> Iterator[tuple[tuple[Any, ...], bytes]]:
        """Yield the place and the data of each value that is sound."""
        decompress = zstandard.ZstdDecompressor().decompress
        for place, value in values:
            if isinstance(value, bytes):  # SQLite lets a column hold anything.
                compressed = value[_CHECKSUM_BYTES:]
                if value[:_CHECKSUM_BYTES] == self._checksum(place, compressed):
                    yield place, decompress(compressed)

    def _checksum(self, place: tuple[Any, ...], data: bytes) -> bytes:
        start = zlib.crc32(ascii(tuple(place)).encode(), self.version)
        return zlib.crc32(data, start).to_bytes(_CHECKSUM_BYTES)


def masking_settings() -> str:
    """Return the settings that say what is a secret. Each process may have others, so no checksum covers them."""
    return ascii((settings().mask_names, settings().spare_names, settings().mask_personal))


def read_segments(connection: Connection, checksums: Checksums) -> list[Segment]:
    """Return the segments that are complete and sound, in the order of their changes."""
    rows = connection.execute(select(INDEX_SEGMENT).order_by(INDEX_SEGMENT.c.first_change)).all()
    sound = checksums.unpack((row[:-1], row[-1]) for row in rows)
    return [
        Segment(SegmentBounds(*place), SegmentSummary(*msgpack.unpackb(data, use_list=False))) for place, data in sound
    ]


def read_pieces(
    connection: Connection, checksums: Checksums, segment_ids: Collection[int], numbers: Collection[int]
) -> Iterator[tuple[tuple[Any, ...], bytes]]:
    """Read some pieces of some segments. The sound ones are unpacked on demand, each with its segment and number."""
    rows = connection.execute(_PIECES, {"segments": list(segment_ids), "numbers": list(numbers)}).all()
    return checksums.unpack(((segment_id, number), data) for segment_id, number, data in rows)


def pack_block(texts: Mapping[bytes, Mapping[TextPlace, list[int]]]) -> bytes:
    """Pack texts, each with the ids of the flows that have it in each place. Most searches read only the text."""
    owners = [(len(text), [(*place, ids) for place, ids in places.items()]) for text, places in texts.items()]
    packed: bytes = msgpack.packb((b"\n".join(texts), msgpack.packb(owners)))
    return packed


def texts_in_block(packed: bytes, pattern: TextPattern) -> Iterator[tuple[bytes, Iterable[tuple[Any, ...]]]]:
    """Yield the texts that have a pattern, each with its owners: the fields of a `TextPlace`, and the ids of flows."""
    joined, owners = msgpack.unpackb(packed)
    first = pattern.find(joined)
    if first is None:
        return
    start = 0
    for length, places in msgpack.unpackb(owners, use_list=False):
        end = start + length
        if end >= first[0] and pattern.occurs_in(joined[start:end]):
            yield joined[start:end], places
        start = end + 1


def gaps(segments: Iterable[Segment]) -> list[tuple[int, int]]:
    """Return the first and the last of each range of change numbers that no segment covers."""
    found = []
    first = 0
    for bounds, _ in segments:
        if bounds.first_change > first:
            found.append((first, bounds.first_change - 1))
        first = bounds.last_change + 1
    return [*found, (first, LAST_POSSIBLE_CHANGE)]


def _delete_segment(connection: Connection, segment_id: int) -> None:
    connection.execute(delete(INDEX_SEGMENT).where(INDEX_SEGMENT.c.id == segment_id))
    connection.execute(delete(INDEX_PIECE).where(INDEX_PIECE.c.segment_id == segment_id))


def delete_segments(database: Database, keep: Collection[int] = ()) -> None:
    """Delete the index, but for the segments to `keep`."""
    with database.read() as connection:
        stored = set(connection.execute(union(select(INDEX_SEGMENT.c.id), select(INDEX_PIECE.c.segment_id))).scalars())
    for segment_id in stored.difference(keep):
        with database.write_to_free_space() as connection:
            _delete_segment(connection, segment_id)


def forget_flows(connection: Connection, flow_ids: Collection[int]) -> None:
    """Delete the segments that may hold text of these flows. Call it in the transaction that deletes the flows."""
    ordered = sorted(flow_ids)
    if not ordered:
        return
    columns = INDEX_SEGMENT.c
    overlapping = select(*columns["id", "lowest_flow", "highest_flow"]).where(
        columns.lowest_flow <= ordered[-1], columns.highest_flow >= ordered[0]
    )
    for segment_id, lowest, highest in connection.execute(overlapping).all():
        if ordered[bisect_left(ordered, lowest)] <= highest:
            _delete_segment(connection, segment_id)
