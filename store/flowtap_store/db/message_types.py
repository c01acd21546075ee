"""Reading a store's protobuf schemas, and giving each flow that is loaded its message types.

The types travel with the flow. So its masked and edited copies decode alike, and two stores never mix.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine
from sqlmodel import col, select

from flowtap_store.codecs.grpc import is_framed
from flowtap_store.codecs.protobuf import PROTOBUF_MEDIA_TYPE
from flowtap_store.db.tables import SchemaRow, row_session
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.parser import parse_filter
from flowtap_store.model.flow import Flow
from flowtap_store.model.message_type import MessageType

_TYPE_PARAMETER = re.compile(r';\s*(?:messagetype|proto)\s*=\s*"?\.?([\w.]+)', re.IGNORECASE)
_IDS = select(SchemaRow.id).order_by(col(SchemaRow.id))


@dataclass(frozen=True)
class StoredSchema:
    """A row of the store's schemas."""

    id: int
    name: str
    descriptors: bytes = field(repr=False)
    filter: str | None
    request_type: str | None
    response_type: str | None

    @cached_property
    def _parsed_filter(self) -> Filter:
        return parse_filter(self.filter or "")

    def types_for(self, flow: Flow) -> dict[str, MessageType]:
        """Return the types that this schema gives to the sides of a flow."""
        names = self._declared_names(flow)
        given = {"request": self.request_type, "response": self.response_type}
        names |= {side: name for side, name in given.items() if name}
        if not names or not self._parsed_filter.matches(flow):
            return {}
        return {side: MessageType(name, self.descriptors) for side, name in names.items()}

    def _declared_names(self, flow: Flow) -> dict[str, str]:
        """Return the types that the flow names itself: by the method in its URL, or in a Content-Type."""
        media_types = [side.media_type for side in flow.sides.values()]
        if not any(is_framed(media_type) or PROTOBUF_MEDIA_TYPE.match(media_type) for media_type in media_types):
            return {}
        from flowtap_store.codecs.protobuf_schema import definitions_of  # It is slow to load.

        definitions = definitions_of(self.descriptors)
        method = "/".join(flow.request.path.split("/")[-2:])
        names = dict(zip(("request", "response"), definitions.methods.get(method, ()), strict=False))
        for name, side in flow.sides.items():
            parameter = _TYPE_PARAMETER.search(side.content_type)
            if parameter and parameter[1] in definitions.type_names:
                names[name] = parameter[1]
        return names


_last_read: WeakKeyDictionary[Engine, list[StoredSchema]] = WeakKeyDictionary()


def read_schemas(connection: Connection) -> list[StoredSchema]:
    """Return the store's schemas, oldest first. A row never changes, so only the ids are read each time."""
    ids = connection.execute(_IDS).scalars().all()
    schemas = _last_read.get(connection.engine, [])
    if ids != [schema.id for schema in schemas]:
        with row_session(connection) as session:
            rows = session.exec(select(SchemaRow).order_by(col(SchemaRow.id)))
            schemas = [StoredSchema(**row.model_dump(exclude={"added"})) for row in rows]
        _last_read[connection.engine] = schemas
    return schemas


def with_message_types(flow: Flow, schemas: list[StoredSchema]) -> Flow:
    """Return the flow with the types that the schemas give it. Where several do, the newest counts."""
    message_types: dict[str, MessageType] = {}
    for schema in schemas:
        message_types |= schema.types_for(flow)
    if not message_types:
        return flow
    return replace(flow, message_types=message_types)
