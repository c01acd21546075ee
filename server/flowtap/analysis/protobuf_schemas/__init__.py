"""Adding, listing and removing the protobuf schemas that give fields their names."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flowtap.analysis.protobuf_schemas.files import read_schema_file
from flowtap.analysis.read_context import ReadContext
from flowtap_store.codecs.protobuf_schema import Definitions, definitions_of
from flowtap_store.db.message_types import StoredSchema
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, NotFoundError, UsageError, closest_match
from flowtap_store.model.text import LABEL, storable

_KEYS_WITH_NAMES = ("capture", "since", "until", "parent")


@dataclass(frozen=True, kw_only=True)
class ProtobufSchema:
    """A schema as a caller sees it."""

    id: int
    name: str
    methods: list[str]
    """Each as `package.Service/Method`."""
    filter: str | None
    request: str | None
    response: str | None


class ProtobufSchemas:
    """The schemas of one store. Each applies at once, to earlier flows too. Where several apply, the newest counts."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._stored = context.store.schemas

    def add(
        self,
        path: str | os.PathLike[str],
        *,
        filter: str | None = None,
        request: str | None = None,
        response: str | None = None,
        include: Iterable[str | os.PathLike[str]] = (),
    ) -> ProtobufSchema:
        """Add a `.proto` file or a descriptor set. `include` names further folders in which to look for imports.

        `filter` limits it to some flows. `request` and `response` name their message types, where the URL names no
        method.
        """
        if filter:
            filter = storable(filter)
            _check_filter(self._context.store, filter)
        elif request or response:
            raise UsageError("Say which flows have these types, with a filter such as path:/v1/quote.")
        file = Path(path).expanduser()
        descriptors = read_schema_file(file, [Path(folder).expanduser() for folder in include])
        definitions = definitions_of(descriptors)
        if filter and not (request or response or definitions.methods):
            raise UsageError(f"{file.name} has no service. Name the type of the request or of the response too.")
        request = _full_name(request, definitions)
        response = _full_name(response, definitions)
        return self._shown(self._stored.add(storable(file.name), descriptors, filter or None, request, response))

    def reflect(self, id: int) -> ProtobufSchema:
        """Ask the origin of a gRPC flow for its service's schema, and add it. The flow's own headers go along."""
        from flowtap.analysis.protobuf_schemas.reflection import reflect  # Only this needs the slow imports of sending.

        flow = self._context.store.get(id)
        self._context.catch_up()
        try:
            descriptors = reflect(flow)
        except FlowtapError as error:
            error.args = (self._context.mask(flow).text(str(error)),)
            raise error from None
        return self._shown(self._stored.add(f"reflected from {flow.request.authority}", descriptors, None, None, None))

    def all(self) -> list[ProtobufSchema]:
        """Return the schemas, oldest first."""
        return [self._shown(schema) for schema in self._stored.all()]

    def remove(self, id: int) -> ProtobufSchema:
        """Remove a schema, and return it. The flows stay as they were recorded."""
        for schema in self.all():
            if schema.id == id:
                self._stored.remove(id)
                return schema
        raise NotFoundError(f"There is no schema {id}. List the schemas to see their ids.")

    def _shown(self, schema: StoredSchema) -> ProtobufSchema:
        self._context.catch_up()
        return ProtobufSchema(
            id=schema.id,
            name=schema.name,
            methods=list(definitions_of(schema.descriptors).methods),
            filter=self._context.mask().optional(schema.filter),
            request=schema.request_type,
            response=schema.response_type,
        )


def _check_filter(store: Store, text: str) -> None:
    """Refuse a filter that needs the store. A schema's filter is tested on each flow while that is being loaded."""
    if any(term.key in _KEYS_WITH_NAMES for term in store.parse(text).terms()) or LABEL.search(text):
        raise UsageError("A schema's filter cannot use captures, times, parents or labels. Use host: and path:.")


def _full_name(name: str | None, definitions: Definitions) -> str | None:
    """Find a message type by its full name, or by the end of that."""
    if not name:
        return None
    name = name.removeprefix(".")
    if name in definitions.type_names:
        return name
    found = sorted(full_name for full_name in definitions.type_names if full_name.endswith(f".{name}"))
    if len(found) == 1:
        return found[0]
    if found:
        raise UsageError(f"Several message types are named {name}. Choose from: {', '.join(found)}.")
    short_names = {full_name.rpartition(".")[2]: full_name for full_name in definitions.type_names}
    similar = closest_match(name.rpartition(".")[2], short_names)
    next_step = "Give the name of one of its messages."
    if similar:
        next_step = f"Did you mean {short_names[similar]}?"
    raise UsageError(f"The schema has no message type {name[:200]!r}. {next_step}")
