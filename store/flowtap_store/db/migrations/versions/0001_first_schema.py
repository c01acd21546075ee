"""The first schema."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INT64 = sa.BigInteger().with_variant(sa.Integer, "sqlite")
# Text compares and folds as in SQLite, whatever the database's language. In Turkish, lower("I") is not "i".
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _columns(kind: Any, names: str) -> list[sa.Column[Any]]:
    """A name that ends in `?` may be null."""
    return [
        sa.Column(name.removesuffix("?"), kind, nullable=name.endswith("?"), autoincrement=False)
        for name in names.split()
    ]


def upgrade() -> None:
    meta = op.create_table(
        "meta",
        *_columns(_INT64, "id last_id last_change last_capture"),
        *_columns(_TEXT, "label_key"),
        sa.PrimaryKeyConstraint("id"),
    )
    counters = {"last_id": 0, "last_change": 0, "last_capture": 0}
    op.bulk_insert(meta, [{"id": 1, "label_key": secrets.token_hex(32), **counters}])
    op.create_table(
        "capture",
        *_columns(_INT64, "id started ended? pid? heartbeat? dropped dropped_parts"),
        *_columns(_TEXT, "key source name machine hostname"),
        *_columns(sa.JSON, "details"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
    )
    op.create_table(
        "bucket",
        *_columns(_INT64, "id flows capture_id twin_capture_id status"),
        *_columns(sa.Boolean, "plain_ids hidden failed pending truncated mocked replayed websocket sse"),
        *_columns(_TEXT, "source client host method endpoint resource_class media_type rpc tool"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "flow",
        *_columns(_INT64, "id change capture_id bucket_id started duration request_size response_size"),
        *_columns(_INT64, "weight frames twin_id?"),
        *_columns(_TEXT, "key parent_key? path folded_path folded_url"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("flow_by_key", "flow", ["key", "capture_id"], unique=True)
    op.create_index(
        "flow_by_bucket", "flow", ["bucket_id", "started", "id", "duration", "request_size", "response_size"]
    )
    op.create_index("flow_by_start", "flow", ["started"])
    op.create_index("flow_by_duration", "flow", ["duration"])
    op.create_index("flow_by_change", "flow", ["change"])
    has_parent = sa.text("parent_key IS NOT NULL")
    op.create_index("flow_by_parent", "flow", ["parent_key"], sqlite_where=has_parent, postgresql_where=has_parent)
    op.create_table(
        "detail",
        *_columns(_INT64, "flow_id"),
        *_columns(_TEXT, "url error?"),
        *_columns(sa.LargeBinary, "request_body? response_body? head"),
        sa.PrimaryKeyConstraint("flow_id"),
    )
    op.create_table("body", *_columns(sa.LargeBinary, "address data"), sa.PrimaryKeyConstraint("address"))
    op.create_table(
        "frame",
        *_columns(_INT64, "flow_id position"),
        *_columns(sa.LargeBinary, "head data"),
        sa.PrimaryKeyConstraint("flow_id", "position"),
    )
    op.create_table(
        "secret",
        *_columns(_TEXT, "digest"),
        *_columns(_INT64, "capture_id change"),
        *_columns(sa.LargeBinary, "value"),
        sa.PrimaryKeyConstraint("digest", "capture_id"),
    )
    op.create_index("secret_by_change", "secret", ["change"])
    op.create_table(
        "mark",
        *_columns(_TEXT, "folded_name name"),
        *_columns(_INT64, "time"),
        *_columns(sa.JSON, "details"),
        sa.PrimaryKeyConstraint("folded_name"),
    )
    op.create_table(
        "memo",
        *_columns(_TEXT, "machine name"),
        *_columns(sa.JSON, "value"),
        sa.PrimaryKeyConstraint("machine", "name"),
    )
    op.execute(
        """
        CREATE VIEW traffic AS
        SELECT flow.id, flow.capture_id AS capture, bucket.source, NULLIF(bucket.client, '') AS client,
               flow.started / 1000000.0 AS started, NULLIF(flow.duration, -1) / 1000.0 AS duration_ms,
               bucket.method, detail.url, bucket.host, flow.path, bucket.endpoint,
               NULLIF(bucket.status, 0) AS status, NULLIF(bucket.media_type, '') AS type,
               bucket.resource_class AS class, flow.request_size, flow.response_size,
               bucket.failed, bucket.pending, detail.error,
               NULLIF(bucket.rpc, '') AS rpc, NULLIF(bucket.tool, '') AS tool,
               (SELECT MAX(parent.id) FROM flow AS parent WHERE parent.key = flow.parent_key) AS parent
        FROM flow
        JOIN bucket ON bucket.id = flow.bucket_id
        JOIN detail ON detail.flow_id = flow.id
        WHERE NOT bucket.hidden
        """
    )
