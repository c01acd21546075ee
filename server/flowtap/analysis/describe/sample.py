"""What is read of one endpoint's flows: the fields that the client sent, and the schemas of both sides."""

import sys
from collections import Counter
from itertools import batched

from flowtap.analysis.evidence.columns import Column, Table
from flowtap.analysis.evidence.fields import Field, messages_of, read_fields, request_parts
from flowtap.analysis.evidence.groups import Call, MessageCount, count_grpc_messages, count_messages
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.evidence.schemas import JsonSchema, Schema
from flowtap_store.codecs.form import FormCodec
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.content import Content
from flowtap_store.model.entropy import is_ciphertext
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.discovery import scannable_text

_ECHOES_CHECKED = 20
_ITEMS_READ = 200
_ROOM = 300_000


class Sample:
    def __init__(self) -> None:
        self.requests = Table(_ROOM)
        self.messages = Table(_ROOM)
        """Those that the client sent."""
        self.message_count = MessageCount()
        self.ciphertext: set[int] = set()
        self._echoes = Counter[Field]()
        self._schemas: dict[tuple[str, str], Schema] = {}
        self._flows: dict[tuple[str, str], int] = {}

    @property
    def latest(self) -> float:
        return max([*self.requests.started.values(), *self.messages.started.values()], default=0)

    def add(self, call: Call, flow: Flow) -> None:
        self.requests.add(flow, request_parts(flow), _ITEMS_READ)
        if not (body := flow.request.content).complete:
            self.requests.cut.add(flow.id)
        elif body.is_opaque and is_ciphertext(body.data):
            self.ciphertext.add(flow.id)
        if len(self.requests.started) <= _ECHOES_CHECKED:
            self._echoes.update(_echoed_fields(flow))
        for name, side in flow.sides.items():
            content = side.content
            if content.complete and not content.is_empty and not (name == "response" and flow.is_sse):
                label = ("request" if name == "request" else f"response {call.outcome}", side.media_type)
                for value in _schema_values(content):
                    self._add(label, value, flow.id, spelt=isinstance(content.codec, FormCodec))
        self.message_count += count_grpc_messages(flow.request, _ITEMS_READ)
        self.message_count += count_grpc_messages(flow.response, sys.maxsize)
        self.message_count += count_messages(call, flow, self._add_messages(flow))

    def _add_messages(self, flow: Flow) -> int:
        """Add frames or events while there is room. Return how many."""
        messages = messages_of(flow)
        for index, message in enumerate(messages):
            stop_if_cancelled()
            if self.messages.is_full:
                return index
            self._add((f"messages from the {message.sender}", ""), message.data, flow.id, spelt=False)
            if message.sender == "client":
                self.messages.add_message(flow, index, _ITEMS_READ)
        return len(messages)

    def echoed(self) -> set[Column]:
        """The fields whose value mostly comes back in the response."""
        checked = min(len(self.requests.started), _ECHOES_CHECKED)
        return {self.requests.columns[field] for field, count in self._echoes.items() if count > checked / 2}

    def _add(self, label: tuple[str, str], value: object, flow_id: int, *, spelt: bool) -> None:
        self._flows[label] = flow_id
        self._schemas.setdefault(label, Schema(spelt=spelt)).add(value, flow_id)

    def schemas(self, quoter: Quoter) -> dict[str, JsonSchema]:
        labels = sorted(self._schemas, key=lambda label: (label[0] != "request", -self._schemas[label].count))
        return {
            quoter.text(self._flows[label], " ".join(label).strip()): self._schemas[label].json(quoter.text)
            for label in labels
        }


def _schema_values(content: Content) -> list[object]:
    """A schema only samples a long list. So a gRPC stream is given to it in pieces, and every message is read."""
    if content.codec.is_stream and isinstance(content.value, list) and content.value:
        return [list(piece) for piece in batched(content.value, _ITEMS_READ)]
    return [content.value]


def _echoed_fields(flow: Flow) -> list[Field]:
    if flow.response is None:
        return []
    answer = "\n".join([*(value for _, value in flow.response.headers), scannable_text(flow.response.content)[:20_000]])
    fields, _ = read_fields(request_parts(flow), _ITEMS_READ)
    return [field for field, [(_, value), *_] in fields.items() if isinstance(value, str) and value in answer]
