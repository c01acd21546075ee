"""Schema versions. Alembic is imported only when there is something to migrate, since it loads slowly."""

import logging
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from flowtap_store.errors import StoreError
from flowtap_store.tables import METADATA

REVISIONS = ("0001",)
"""Oldest first. A test keeps it equal to the scripts in `versions`."""


def is_current(connection: Connection, location: str) -> bool:
    """
    Raises:
        StoreError: The database is from a newer flowtap, or some other program's.
    """
    tables = set(inspect(connection).get_table_names())
    if "alembic_version" not in tables:
        if tables and (connection.dialect.name == "sqlite" or tables & METADATA.tables.keys()):
            raise StoreError(f"{location} is another program's database. Choose a new one with --db.")
        return False
    revision = connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
    if revision not in REVISIONS:
        raise StoreError(
            f"The store at {location} is from a newer flowtap (schema {revision}; this one reads up to "
            f"{REVISIONS[-1]}) and was left untouched. Upgrade flowtap, or choose another store with --db."
        )
    return bool(revision == REVISIONS[-1])


def upgrade(connection: Connection, location: str) -> None:
    """Migrate within the caller's transaction, which must hold the lock."""
    if is_current(connection, location):
        return
    from alembic import command
    from alembic.config import Config

    logging.getLogger("alembic").setLevel(logging.WARNING)  # mitmdump would print its chatter.
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
