"""Schema versions. Alembic is imported only when there is something to migrate, since it loads slowly."""

import logging
import re
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from flowtap_store.db.tables import METADATA
from flowtap_store.errors import StoreError

REVISIONS = ("0001", "0002")
"""Oldest first. A test keeps it equal to the scripts in `versions`."""


def version_table(connection: Connection) -> str:
    """A PostgreSQL database may hold the user's own tables too, and Alembic's usual one among them."""
    return "alembic_version" if connection.dialect.name == "sqlite" else "flowtap_version"


def stored_revision(connection: Connection, location: str) -> str | None:
    """The version of the database's schema, or None if it holds no store yet.

    Raises:
        StoreError: The database is from a newer flowtap, or some other program's.
    """
    tables, versions = inspect(connection).get_table_names(), version_table(connection)
    revision = connection.execute(text(f"SELECT version_num FROM {versions}")).scalar() if versions in tables else None
    if not re.fullmatch("[0-9]{4}", str(revision)):
        if tables and connection.dialect.name == "sqlite":
            raise StoreError(f"{location} is another program's database. Choose a new one with --db.")
        return None
    if revision not in REVISIONS:
        raise StoreError(
            f"The store at {location} is from a newer flowtap (schema {revision}; this one reads up to "
            f"{REVISIONS[-1]}) and was left untouched. Upgrade flowtap, or choose another store with --db."
        )
    return str(revision)


def upgrade(connection: Connection, location: str) -> None:
    """Migrate within the caller's transaction, which must hold the lock."""
    if stored_revision(connection, location) == REVISIONS[-1]:
        return
    _refuse_taken_names(connection, location)
    from alembic import command
    from alembic.config import Config

    logging.getLogger("alembic").setLevel(logging.WARNING)  # mitmdump would print its chatter.
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")


def _refuse_taken_names(connection: Connection, location: str) -> None:
    found = inspect(connection)
    names = {*found.get_table_names(found.default_schema_name), *found.get_view_names(found.default_schema_name)}
    if version_table(connection) not in names and (taken := names & {*METADATA.tables, "traffic"}):
        raise StoreError(
            f"{location} has another program's table named {min(taken)}. Give flowtap a schema of its own: "
            "CREATE SCHEMA flowtap, and add ?options=-csearch_path=flowtap to the URL."
        )
