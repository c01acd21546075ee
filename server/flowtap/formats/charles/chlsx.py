"""Charles's XML session, `.chlsx`.

Charles reads a body without a charset as Latin-1, so many bytes of UTF-8 become control characters. Charles 5 writes
those as `&#137;` even inside CDATA, where they look the same as a reference that the body itself holds.
"""

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from flowtap.formats.bodies import line_end_variants
from flowtap.formats.charles.chlsj import flow_unless_control
from flowtap.formats.entries import EntryResult, Ignored, convert_each
from flowtap.formats.fields import JsonObject, as_count
from flowtap.formats.long_text import CutText
from flowtap.formats.xml_stream import XmlEntry, XmlLayout, xml_entries
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.text import to_bytes

_LAYOUT = XmlLayout(root="charles-session", entries=("transaction",), bodies=("body",))
_CONTROL_REFERENCE = re.compile(r"&#(12[7-9]|1[3-5][0-9]);")
_NON_ASCII_BYTES = re.compile(r"(?:[\x80-\xff]|&#1[2-5][0-9];)++")
_TEXT_ELEMENTS = ("notes", "errorMessage", "exception")
_DURATION_ATTRIBUTES = {
    "total": "duration",
    "latency": "latency",
    "dns": "dnsDuration",
    "connect": "connectDuration",
    "ssl": "sslDuration",
    "request": "requestDuration",
    "response": "responseDuration",
}


def read_chlsx(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(xml_entries(file, _LAYOUT), _flow)


def _flow(transaction: XmlEntry, key: str, source: Source) -> Flow | Ignored:
    return flow_unless_control(_entry(transaction.element, transaction.bodies), key, source)


def _entry(transaction: Element, bodies: dict[Element, str | CutText]) -> JsonObject:
    """Turn a transaction into an entry of the JSON session."""
    attributes = transaction.attrib
    texts = {child.tag: child.text for child in transaction if child.tag in _TEXT_ELEMENTS}
    return {
        **texts,
        **attributes,
        "scheme": attributes.get("protocol"),
        "times": {"start": attributes.get("startTimeMillis") or attributes.get("startTime")},
        "durations": {name: attributes.get(attribute) for name, attribute in _DURATION_ATTRIBUTES.items()},
        "webSocket": attributes.get("webSocket") == "true",
        "request": _side(transaction.find("request"), bodies),
        "response": _side(transaction.find("response"), bodies),
    }


def _side(side: Element | None, bodies: dict[Element, str | CutText]) -> JsonObject:
    if side is None:
        return {}
    headers = [(header.findtext("name"), header.findtext("value")) for header in side.iterfind("headers/header")]
    first_line = _with_escaped_bytes(side.findtext("headers/first-line", ""))
    fields: JsonObject = {
        "status": side.get("status"),
        "sizes": {"body": side.get("body")},
        "mimeType": side.get("mime-type"),
        "charset": side.get("charset"),
        "header": {"firstLine": first_line, "headers": headers},
    }
    body = side.find("body")
    if body is not None:
        fields["body"] = _body(side, body, bodies[body])
    return fields


def _body(side: Element, body: Element, text: str | CutText) -> JsonObject:
    fields: JsonObject = {}
    sent_size = as_count(side.get("body"))
    charset = side.get("charset", "")
    if body.get("decoded") == "true":
        fields["decoded"] = True
        sent_size = None  # It is the compressed size.
    if body.get("encoding") == "base64":
        fields["encoded"] = text
    elif isinstance(text, CutText):
        fields["text"] = text._replace(start=_as_sent(text.start, None, charset))
    else:
        fields["text"] = _as_sent(text, sent_size, charset)
    return fields


def _as_sent(text: str, sent_size: int | None, charset: str) -> str:
    """Undo Charles's references, and the line ends that an editor or Git gave the file. The size shows what fits."""
    likeliest = text
    if charset.upper() in ("", "ISO-8859-1"):
        likeliest = _with_escaped_bytes(text)
    if sent_size is None:
        return likeliest
    for resolved in dict.fromkeys([likeliest, text, _with_control_characters(text)]):
        for candidate in line_end_variants(resolved):
            if sent_size in (len(candidate), len(to_bytes(candidate))):  # In Latin-1 or in UTF-8.
                return candidate
    return likeliest


def _with_escaped_bytes(text: str) -> str:
    """Resolve the references that are part of a character of several bytes. One that stands alone stays text."""

    def resolve(run: re.Match[str]) -> str:
        if run[0].isascii():
            return run[0]
        return _with_control_characters(run[0])

    if "&#1" not in text:
        return text
    return _NON_ASCII_BYTES.sub(resolve, text)


def _with_control_characters(text: str) -> str:
    return _CONTROL_REFERENCE.sub(lambda reference: chr(int(reference[1])), text)
