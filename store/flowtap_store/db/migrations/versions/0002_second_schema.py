"""The second schema."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_INT64 = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_chunk_table()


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
