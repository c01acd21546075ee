"""Codecs: from a body's bytes to its fields, and back. To add one, write its module and list it here."""

from flowtap_store.codecs.cbor import CborCodec
from flowtap_store.codecs.form import FormCodec
from flowtap_store.codecs.graphql import GraphqlCodec
from flowtap_store.codecs.grpc import GrpcCodec
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.mostly_text import MostlyTextCodec
from flowtap_store.codecs.mqtt import MqttCodec
from flowtap_store.codecs.msgpack import MsgpackCodec
from flowtap_store.codecs.multipart import MultipartCodec
from flowtap_store.codecs.plain import BinaryCodec, NoDataCodec, TextCodec
from flowtap_store.codecs.plist import PlistCodec
from flowtap_store.codecs.protobuf import ProtobufCodec
from flowtap_store.codecs.socket_io import SocketIoCodec
from flowtap_store.codecs.sse import SseCodec
from flowtap_store.codecs.wrapped_json import JsonpCodec, XssiCodec
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content

CODECS: list[Codec] = [
    NoDataCodec(),
    GrpcCodec(),
    MultipartCodec(),
    MqttCodec(),
    MsgpackCodec(),
    CborCodec(),
    PlistCodec(),
    ProtobufCodec(),
    SocketIoCodec(),
    MostlyTextCodec(),
    BinaryCodec(),  # It takes whatever is not text, so binary formats go above it and text formats below.
    SseCodec(),
    XssiCodec(),
    JsonpCodec(),
    JsonCodec(),
    XmlCodec(),
    FormCodec(),
    GraphqlCodec(),
    TextCodec(),
]
"""The first that accepts a body decodes it."""


def codec_for(content: Content) -> Codec:
    """Return the codec that decodes a body."""
    return next(codec for codec in CODECS if codec.accepts(content))


def is_message_stream(media_type: str) -> bool:
    """Whether a body of this media type is a series of messages."""
    return any(media_type.startswith(codec.stream_types) for codec in CODECS)
