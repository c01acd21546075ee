"""Run by Alembic, on the connection that `upgrade` hands it."""

from alembic import context

from flowtap_store.db.migrations import version_table
from flowtap_store.db.tables import METADATA

connection = context.config.attributes["connection"]
context.configure(connection=connection, target_metadata=METADATA, version_table=version_table(connection))
context.run_migrations()
