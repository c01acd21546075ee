"""Socket.IO, over WebSocket and over the long polling of Engine.IO 4."""

import re
from typing import Any

from flowtap_store.codecs.json import JsonCodec
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.json_values import JSON_DECODER

_TYPES = {
    "0": "open",
    "1": "close",
    "2": "ping",
    "3": "pong",
    "5": "upgrade",
    "6": "noop",
    "40": "connect",
    "41": "disconnect",
    "42": "event",
    "43": "ack",
    "44": "connect_error",
    "45": "binary_event",
    "46": "binary_ack",
}
_PACKET = re.compile(
    r"""(?P<type>[0-356]|4[0-6]) (?:(?<=4[56])[0-9]++-)? (?:(?P<namespace>/[^,]*+),?)?
    (?:(?<=..)(?P<id>[0-9]{1,18}))? (?P<data>probe|[\[{"].*)?""",
    re.VERBOSE | re.DOTALL,
)
_EVENT_START = re.compile(r'42(?:/[^,]*+,)?[0-9]*+\["')
_SEPARATOR = "\x1e"


class SocketIoCodec(JsonCodec):
    """Decodes a frame to its packet, and the body of a poll to a list of packets."""

    name = "socket.io"

    def accepts(self, content: Content) -> bool:
        if not content.data[:1].isdigit():
            return False
        is_engine_io = content.flow is not None and "EIO=" in content.flow.url
        is_event = content.is_frame and _EVENT_START.match(content.sample) is not None
        return (is_engine_io or is_event) and self.can_decode(content)

    def decode(self, content: Content) -> Any:
        check_value_count(sum(map(content.text.count, ",[{" + _SEPARATOR)))
        if content.is_frame:
            return _read_packet(content.text)
        return [_read_packet(packet) for packet in content.text.split(_SEPARATOR)]

    def edit(self, content: Content, edit: Edit) -> bytes:
        raise edit.rejected(f"Socket.IO packets are not edited by field. Set {edit.path[0]}.body as a whole.")

    def warnings(self, content: Content) -> list[str]:
        return []


def _read_packet(text: str) -> dict[str, Any]:
    if text.startswith("b"):  # A poll carries binary data as base64.
        return {"type": "binary", "data": text[1:]}
    packet = _PACKET.fullmatch(text)
    if not packet:
        raise ValueError("not a packet")
    fields: dict[str, Any] = {"type": _TYPES[packet["type"]]}
    if packet["namespace"]:
        fields["namespace"] = packet["namespace"]
    if packet["id"]:
        fields["id"] = int(packet["id"])
    data = packet["data"]
    if data and data != "probe":
        data = JSON_DECODER.decode(data)
    if isinstance(data, list) and data and fields["type"].endswith("event"):
        fields |= {"event": data[0], "args": data[1:]}
    elif isinstance(data, list):
        fields["args"] = data
    elif data is not None:
        fields["data"] = data
    return fields
