"""Run by Alembic, on the connection that `upgrade` hands it."""

from alembic import context

from flowtap_store.tables import METADATA

context.configure(connection=context.config.attributes["connection"], target_metadata=METADATA)
context.run_migrations()
