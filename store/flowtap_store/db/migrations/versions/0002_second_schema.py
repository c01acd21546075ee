"""The second schema."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_INT64 = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_chunk_table()
    _add_derived_columns()


def _add_derived_columns() -> None:
    """Their values are worked out afterwards, a few flows at a time, since that needs the flows' bytes."""
    op.add_column("bucket", sa.Column("derived_version", _INT64, nullable=False, server_default="1"))
    op.add_column("bucket", sa.Column("undecrypted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("flow", sa.Column("copy_of", _INT64))
    is_copy = sa.text("copy_of IS NOT NULL")
    op.create_index("flow_by_original", "flow", ["copy_of"], sqlite_where=is_copy, postgresql_where=is_copy)


def _create_chunk_table() -> None:
    op.create_table(
        "chunk",
        sa.Column("flow_id", _INT64, nullable=False, autoincrement=False),
        sa.Column("side", _TEXT, nullable=False),
        sa.Column("position", _INT64, nullable=False, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("arrivals", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("flow_id", "side", "position"),
    )
