"""The protobuf schemas of a store. They apply when flows are read, so they serve earlier flows too."""

import time

from sqlmodel import col, delete

from flowtap_store.db.database import Database
from flowtap_store.db.message_types import StoredSchema, read_schemas
from flowtap_store.db.saving import take_numbers
from flowtap_store.db.tables import SchemaRow, row_session
from flowtap_store.units import to_micros


class StoredSchemas:
    """Adds, lists and removes rows. The caller checks that a schema is valid."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[StoredSchema]:
        """Return the schemas, oldest first."""
        with self._database.read() as connection:
            return read_schemas(connection)

    def add(
        self, name: str, descriptors: bytes, filter: str | None, request_type: str | None, response_type: str | None
    ) -> StoredSchema:
        with self._database.write() as connection, row_session(connection) as session:
            [schema_id] = take_numbers(connection, "last_schema", 1)
            schema = StoredSchema(schema_id, name, descriptors, filter, request_type, response_type)
            session.add(SchemaRow(**vars(schema), added=to_micros(time.time())))
        return schema

    def remove(self, schema_id: int) -> None:
        with self._database.write() as connection:
            connection.execute(delete(SchemaRow).where(col(SchemaRow.id) == schema_id))
