"""What is read of one endpoint's flows: the fields that the client sent, and the schemas of both sides."""

import sys
from collections import Counter
from itertools import batched
from typing import NamedTuple

from flowtap.analysis.evidence.calls import Call, MessageCount, count_grpc_messages, count_messages
from flowtap.analysis.evidence.columns import Column, Table
from flowtap.analysis.evidence.fields import Field, messages_of, read_fields, request_parts
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.evidence.schemas import JsonSchema, Schema
from flowtap_store.codecs.form import FormCodec
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.content import Content
from flowtap_store.model.entropy import is_ciphertext
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side
from flowtap_store.secrets.discovery import scannable_text

_FLOWS_CHECKED_FOR_ECHOES = 20
_ITEMS_READ = 200
_TABLE_CAPACITY = 300_000


class _SchemaLabel(NamedTuple):
    subject: str
    media_type: str = ""
    is_request: bool = False

    def __str__(self) -> str:
        return f"{self.subject} {self.media_type}".strip()


class Sample:
    def __init__(self) -> None:
        self.requests = Table(_TABLE_CAPACITY)
        self.messages = Table(_TABLE_CAPACITY)
        """The messages that the client sent."""
        self.message_count = MessageCount()
        self.encrypted_bodies: set[int] = set()
        """The flows whose whole request body looks encrypted."""
        self._echo_counts = Counter[Field]()
        self._schemas: dict[_SchemaLabel, Schema] = {}
        self._example_flows: dict[_SchemaLabel, int] = {}

    @property
    def is_full(self) -> bool:
        return self.requests.is_full or self.messages.is_full

    @property
    def latest(self) -> float:
        """When the last request or message was sent."""
        return max([*self.requests.started.values(), *self.messages.started.values()], default=0)

    def add(self, call: Call, flow: Flow) -> None:
        self.requests.add(flow, request_parts(flow), _ITEMS_READ)
        body = flow.request.content
        if not body.complete:
            self.requests.partly_read.add(flow.id)
        elif body.is_opaque and is_ciphertext(body.data):
            self.encrypted_bodies.add(flow.id)
        if len(self.requests.started) <= _FLOWS_CHECKED_FOR_ECHOES:
            self._echo_counts.update(_echoed_fields(flow))

        self._add_body(_SchemaLabel("request", flow.request.media_type, is_request=True), flow.request, flow.id)
        if flow.response and not flow.is_sse:
            self._add_body(_SchemaLabel(f"response {call.outcome}", flow.response.media_type), flow.response, flow.id)
        if flow.llm and flow.joined:  # The schemas of the chunks do not show what they add up to.
            self._add_to_schema(_SchemaLabel("llm"), flow.llm, flow.id, from_text=False)
        messages_read = self._add_messages(flow)
        self.message_count += count_messages(call, flow, messages_read)
        self.message_count += count_grpc_messages(flow.request, _ITEMS_READ)
        self.message_count += count_grpc_messages(flow.response, sys.maxsize)

    def _add_body(self, label: _SchemaLabel, side: Side, flow_id: int) -> None:
        content = side.content
        if content.complete and not content.is_empty:
            for value in _schema_values(content):
                self._add_to_schema(label, value, flow_id, from_text=isinstance(content.codec, FormCodec))

    def _add_messages(self, flow: Flow) -> int:
        """Add frames or events until the table is full. Return how many were read."""
        messages = messages_of(flow)
        for index, message in enumerate(messages):
            stop_if_cancelled()
            if self.messages.is_full:
                return index
            label = _SchemaLabel(f"messages from the {message.sender}")
            self._add_to_schema(label, message.data, flow.id, from_text=False)
            if message.sender == "client":
                self.messages.add_message(flow, index, _ITEMS_READ)
        return len(messages)

    def _add_to_schema(self, label: _SchemaLabel, value: object, flow_id: int, *, from_text: bool) -> None:
        if label not in self._schemas:
            self._schemas[label] = Schema(from_text=from_text)
        self._schemas[label].add(value, flow_id)
        self._example_flows[label] = flow_id

    def echoed_columns(self) -> set[Column]:
        """Return the request fields whose value mostly comes back in the response."""
        checked = min(len(self.requests.started), _FLOWS_CHECKED_FOR_ECHOES)
        return {self.requests.columns[field] for field, count in self._echo_counts.items() if count > checked / 2}

    def schemas(self, quoter: Quoter) -> dict[str, JsonSchema]:
        """Return the masked schemas by label: those of requests first, and then the commonest."""
        labels = sorted(self._schemas, key=lambda label: (not label.is_request, -self._schemas[label].count))
        return {
            quoter.text(self._example_flows[label], str(label)): self._schemas[label].json(quoter.text)
            for label in labels
        }


def _schema_values(content: Content) -> list[object]:
    """Return a body as values for its schema. A schema only samples a long list, so a gRPC stream goes in pieces."""
    if content.codec.is_stream and isinstance(content.value, list) and content.value:
        return [list(piece) for piece in batched(content.value, _ITEMS_READ)]
    return [content.value]


def _echoed_fields(flow: Flow) -> list[Field]:
    """Return the request's fields whose text is also in the response."""
    if flow.response is None:
        return []
    header_values = [value for _, value in flow.response.headers]
    response_text = "\n".join([*header_values, scannable_text(flow.response.content)[:20_000]])
    echoed = []
    for field, values in read_fields(request_parts(flow), _ITEMS_READ).by_field.items():
        _path, first_value = values[0]
        if isinstance(first_value, str) and first_value in response_text:
            echoed.append(field)
    return echoed
