"""The tables. Rows never leave this package, since table classes skip validation.

Captures, marks, rules, schemas and Charles's journal are read and written as rows, through `row_session`. Flows are
many, so they use the plain tables at the end of this file.

Written for SQLite and PostgreSQL alike: times are 64-bit microseconds, text columns hold no NUL, and
what a filter compares without case is folded before it is stored. The migrations give PostgreSQL the conditions of
partial indexes too. Naming them here would load its dialect in every process, which is slow.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import JSON, BigInteger, Connection, Index, Integer, LargeBinary, MetaData, Table, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, Session, SQLModel

METADATA = MetaData()

# SQLite clusters a table by its key only if that key's type is spelled INTEGER.
Int64 = BigInteger().with_variant(Integer, "sqlite")
# The C collation makes PostgreSQL order and lower-case text as SQLite does, whatever the database's locale.
_BYTEWISE_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def _number(**options: Any) -> Any:
    return Field(sa_type=Int64, sa_column_kwargs={"autoincrement": False}, **options)


def _text(**options: Any) -> Any:
    return Field(sa_type=_BYTEWISE_TEXT, **options)


class _Row(SQLModel, registry=registry(metadata=METADATA)):
    """Has a registry of its own, so that a user's `flow` table does not collide with ours."""

    metadata = METADATA
    model_config = {"defer_build": True}  # Rows are never validated, and validators are slow to build.


class _SessionRow(_Row, registry=registry(metadata=METADATA)):
    """A row that goes through `row_session`. The first query sets up all classes of its registry, which is slow."""


class MetaRow(_Row, table=True):
    """One row, which every write locks first. So changes commit in the order of their numbers."""

    __tablename__ = "meta"

    id: int = _number(primary_key=True)
    label_key: str = _text()
    last_id: int = _number()
    last_change: int = _number()
    last_capture: int = _number()
    last_rule: int = _number()
    last_schema: int = _number()


class CaptureRow(_SessionRow, table=True):
    __tablename__ = "capture"

    id: int = _number(primary_key=True)
    key: str = _text(unique=True)
    source: str = _text()
    name: str = _text()
    started: int = _number()
    ended: int | None = _number()
    machine: str = _text()
    hostname: str = _text()
    pid: int | None = _number()
    heartbeat: int | None = _number()
    dropped: int = _number()
    dropped_parts: int = _number()
    details: dict[str, Any] = Field(sa_type=JSON)
    """The state of a tap, which each heartbeat replaces."""
    # An imported file.
    path: str | None = _text(default=None)
    format: str | None = _text(default=None)
    incomplete: bool | None = None
    flows: int | None = _number(default=None)
    # An MCP session.
    command: str | None = _text(default=None)
    url: str | None = _text(default=None)
    server: str | None = _text(default=None)
    client: str | None = _text(default=None)
    protocol: str | None = _text(default=None)
    exit_code: int | None = _number(default=None)


class BucketRow(_Row, table=True):
    """Flows that agree in all of these columns, and how many there are.

    Most filters test only these, so they are counted without touching a flow. The id is their hash.
    """

    __tablename__ = "bucket"

    id: int = _number(primary_key=True)
    flows: int = _number()
    judged: bool = Field(default=False)
    """Its endpoint has been searched for names. Like `flows`, this is no part of the id."""
    capture_id: int = _number()
    source: str = _text()
    client: str = _text()
    host: str = _text()
    method: str = _text()
    endpoint: str = _text()
    names: int = _number()
    """A bit for each segment of the endpoint that stands for names. See `name_merging.py`."""
    plain_ids: bool
    """Their paths differ only in hex ids, so most `path:` terms can be answered from the endpoint."""
    status: int = _number()
    """0 when there is none."""
    resource_class: str = _text()
    media_type: str = _text()
    version: str = _text()
    rpc: str = _text()
    tool: str = _text()
    operations: str = _text()
    failed: bool
    pending: bool
    truncated: bool
    mocked: bool
    replayed: bool
    websocket: bool
    sse: bool
    llm: bool
    undecrypted: bool
    background: bool
    """Open streams, and requests after `onLoad`. They do not count as slow."""
    rewritten: bool
    throttled: bool
    paused: bool
    derived_version: int = _number()
    """The `DERIVED_VERSION` under which these columns, and the rest that follows from the bytes, were worked out."""
    twin_capture_id: int = _number()
    """The Charles capture that saw these exchanges too, or 0."""
    hidden: bool
    """These are Charles's views of exchanges that are counted under the tap."""


class FlowRow(_Row, table=True):
    """What filters and summaries read of a flow. It is narrow, so that scanning it is quick."""

    __tablename__ = "flow"
    __table_args__ = (
        Index("flow_by_key", "key", "capture_id", unique=True),
        Index("flow_by_bucket", "bucket_id", "started", "id", "duration", "request_size", "response_size"),
        Index("flow_by_start", "started"),
        Index("flow_by_duration", "duration"),
        Index("flow_by_change", "change"),
        Index("flow_by_original", "copy_of", sqlite_where=text("copy_of IS NOT NULL")),
        Index("flow_by_parent", "parent_key", sqlite_where=text("parent_key IS NOT NULL")),
    )

    id: int = _number(primary_key=True)
    change: int = _number()
    capture_id: int = _number()
    bucket_id: int = _number()
    started: int = _number()
    duration: int = _number()
    """-1 when it is unknown."""
    request_size: int = _number()
    response_size: int = _number()
    weight: int = _number()
    """The bytes that loading it takes."""
    frames: int = _number()
    page: int = _number()
    """The number of its page load, or 0."""
    twin_id: int | None = _number()
    copy_of: int | None = _number()
    """The id of the first flow of another capture that is the same recorded exchange. That flow may be gone."""
    key: str = _text()
    parent_key: str | None = _text()
    path: str = _text()
    folded_path: str = _text()
    folded_url: str = _text()
    user_notes: str | None = _text(default=None)
    """One on each line. See `user_notes.py`."""


class DetailRow(_Row, table=True):
    __tablename__ = "detail"

    flow_id: int = _number(primary_key=True)
    url: str = _text()
    error: str | None = _text()
    request_body: bytes | None = Field(sa_type=LargeBinary)
    response_body: bytes | None = Field(sa_type=LargeBinary)
    head: bytes = Field(sa_type=LargeBinary)
    """The whole flow but for its bodies and frames, exactly, as MessagePack."""


class BodyRow(_Row, table=True):
    __tablename__ = "body"

    address: bytes = Field(sa_type=LargeBinary, primary_key=True)
    """The SHA-256 of the bytes. Schema 0001 gave the body of a pending flow an address of that flow's own."""
    data: bytes = Field(sa_type=LargeBinary)
    """Zstandard."""


class ChunkRow(_Row, table=True):
    """A piece of a body of a flow in flight. When the flow ends, its pieces are joined into a `body` row.

    A flow whose recorder was killed keeps its pieces. They belong to that flow alone, and are deleted with it.
    """

    __tablename__ = "chunk"

    flow_id: int = _number(primary_key=True)
    side: str = _text(primary_key=True)
    """`request` or `response`."""
    position: int = _number(primary_key=True)
    """The offset in the body at which this piece starts."""
    data: bytes = Field(sa_type=LargeBinary)
    """Zstandard."""
    arrivals: bytes = Field(sa_type=LargeBinary)
    """When these bytes arrived, packed as in `model/arrivals.py`."""


class FrameRow(_Row, table=True):
    __tablename__ = "frame"
    __table_args__ = (Index("frame_notable", "flow_id", "position", sqlite_where=text("notable")),)

    flow_id: int = _number(primary_key=True)
    position: int = _number(primary_key=True)
    head: bytes = Field(sa_type=LargeBinary)
    data: bytes = Field(sa_type=LargeBinary)
    """Zstandard."""
    notable: bool = Field(default=True)
    """It may change how the rest of its flow is shown. See `notable_frames.py`."""


class SecretRow(_Row, table=True):
    """A secret that a flow of this capture carried in a header, cookie or query, or that a response issued."""

    __tablename__ = "secret"
    __table_args__ = (Index("secret_by_change", "change"), Index("secret_by_anchor", "anchor", "change"))

    digest: str = _text(primary_key=True)
    capture_id: int = _number(primary_key=True)
    change: int = _number()
    value: bytes = Field(sa_type=LargeBinary)
    anchor: str | None = _text(default=None)
    """A piece of the value, by which a text finds this row. See `secrets/anchors.py`."""


class IndexSegmentRow(_Row, table=True):
    """The text index of the flows that were last saved within a range of change numbers. See `text_index`."""

    __tablename__ = "index_segment"

    id: int = _number(primary_key=True)
    first_change: int = _number()
    last_change: int = _number()
    lowest_flow: int = _number()
    highest_flow: int = _number()
    summary: bytes = Field(sa_type=LargeBinary)
    """Empty until all of its pieces are written."""


class IndexPieceRow(_Row, table=True):
    """A block of a segment's texts, or a page of its bits."""

    __tablename__ = "index_piece"

    segment_id: int = _number(primary_key=True)
    number: int = _number(primary_key=True)
    data: bytes = Field(sa_type=LargeBinary)


class MarkRow(_SessionRow, table=True):
    __tablename__ = "mark"

    folded_name: str = _text(primary_key=True)
    name: str = _text()
    time: int = _number()
    details: dict[str, Any] = Field(sa_type=JSON)


class RuleRow(_SessionRow, table=True):
    """A row is never updated, and its id is never used again."""

    __tablename__ = "rule"

    machine: str = _text(primary_key=True)
    id: int = _number(primary_key=True)
    filter: str = _text()
    times: int | None = _number()
    created: int = _number()
    last_capture: int = _number()
    """The newest capture when it was made."""
    for_next_tap: bool
    """No tap was running when it was made. Otherwise it is for those that were."""
    only_tap: int | None = _number(default=None)
    """The capture of the one tap that it is for."""
    owner_pid: int | None = _number(default=None)
    """The process with which it ends."""
    masked: bool
    action: str = _text()
    arguments: dict[str, Any] = Field(sa_type=JSON)
    """The fields of the action."""
    body: bytes | None = Field(sa_type=LargeBinary, default=None)
    """The body of a mock's response."""


class SchemaRow(_SessionRow, table=True):
    """A protobuf schema. A row is never updated, and its id is never used again."""

    __tablename__ = "protobuf_schema"

    id: int = _number(primary_key=True)
    name: str = _text()
    added: int = _number()
    descriptors: bytes = Field(sa_type=LargeBinary)
    """A FileDescriptorSet, with every file that it imports."""
    # For flows whose URL names no method: which they are, and the full names of their message types.
    filter: str | None = _text(default=None)
    request_type: str | None = _text(default=None)
    response_type: str | None = _text(default=None)


class JournalRow(_SessionRow, table=True):
    __tablename__ = "journal"

    machine: str = _text(primary_key=True)
    position: int = _number(primary_key=True)
    address: str = _text()
    switch: str = _text()
    was_on: bool
    is_on: bool
    preset: str | None = _text()
    earlier_preset: str | None = _text()
    owner: str = _text()


class MemoRow(_Row, table=True):
    """A note that the processes of one machine share, such as how far Charles's session has been read."""

    __tablename__ = "memo"

    machine: str = _text(primary_key=True)
    name: str = _text(primary_key=True)
    value: dict[str, Any] = Field(sa_type=JSON)


META: Table = METADATA.tables["meta"]
CAPTURE: Table = METADATA.tables["capture"]
BUCKET: Table = METADATA.tables["bucket"]
FLOW: Table = METADATA.tables["flow"]
DETAIL: Table = METADATA.tables["detail"]
BODY: Table = METADATA.tables["body"]
CHUNK: Table = METADATA.tables["chunk"]
FRAME: Table = METADATA.tables["frame"]
SECRET: Table = METADATA.tables["secret"]
INDEX_SEGMENT: Table = METADATA.tables["index_segment"]
INDEX_PIECE: Table = METADATA.tables["index_piece"]
MARK: Table = METADATA.tables["mark"]
RULE: Table = METADATA.tables["rule"]
MEMO: Table = METADATA.tables["memo"]
SCHEMA: Table = METADATA.tables["protobuf_schema"]


@contextmanager
def row_session(connection: Connection) -> Iterator[Session]:
    """Read and write rows within the connection's transaction, which the caller ends."""
    with Session(connection) as session:
        yield session
        session.flush()


def storable_key(key: str) -> str:
    """Shorten a long key. Keys are indexed, and PostgreSQL limits the length of what is."""
    if len(key) <= 64 and key.isascii() and key.isprintable():
        return key
    return hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:32]
