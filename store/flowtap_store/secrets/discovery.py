"""Which secrets a flow holds."""

import re
from collections.abc import Iterable
from functools import lru_cache

import re2

from flowtap_store.codecs.form import FormCodec
from flowtap_store.model.compression import decompress
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import to_json
from flowtap_store.model.text import to_text
from flowtap_store.secrets.after_names import by_name
from flowtap_store.secrets.names import HINT, looks_generated
from flowtap_store.secrets.places import basic_password, in_form, in_header, in_url
from flowtap_store.secrets.shapes import SHAPE_HINT, by_shape
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.units import KB

_HINTS = b"(?i:%s)|%s|@" % (HINT.pattern, SHAPE_HINT.pattern.encode())
# RE2 scans faster than `re`, but each call costs more.
_SHORT_TEXT_HINTS = re.compile(_HINTS)
_LONG_TEXT_HINTS = re2.compile(_HINTS)
_SHORT_TEXT_LENGTH = 100
_MAX_CACHED_HEADER_LENGTH = 2000
_ISSUED_TOKEN = re2.compile(rb'(?i)(token|secret|password|api_?key|jwt)("\s*:\s*"|=)')
_MAX_ISSUING_BODY = 16 * KB


def text_secrets(text: str, placed: Iterable[Span] = ()) -> set[str]:
    """Return the secrets in a text. `placed` are those that are known from their place, such as a URL's query."""
    # Looking for hints rules out `by_name` and `by_shape` in a tenth of their time.
    hints = _SHORT_TEXT_HINTS if len(text) < _SHORT_TEXT_LENGTH else _LONG_TEXT_HINTS
    if not hints.search(text.encode("ascii", "replace")):
        return {span.secret for span in placed if span.secret}
    return {span.secret for span in find_spans(text, by_name, by_shape, placed=placed, ascii_only=True)}


def carried_secrets(flow: Flow) -> set[str]:
    """Return the secrets in the URL, headers, cookies and a tool's arguments. It runs for every flow that is saved."""
    found = text_secrets(flow.url, in_url(flow.url))
    for side in flow.sides.values():
        for name, value in side.headers + side.trailers:
            if len(value) < _MAX_CACHED_HEADER_LENGTH:
                found.update(_cached_header_secrets(name, value))
            else:
                found.update(_header_secrets(name, value))
    if flow.source == Source.MCP and flow.tool:
        found |= text_secrets(scannable_text(flow.request.content))
    return found - {""}


def issued_secrets(flow: Flow) -> set[str]:
    """Return the tokens that a small response issues. A later request may carry them under any name."""
    response = flow.response
    if not response or not 0 < len(response.body.data) <= _MAX_ISSUING_BODY:
        return set()
    data = response.body.data
    encoding = response.headers.get("content-encoding")
    if encoding and not response.body.decompressed:
        data = decompress(data, encoding, _MAX_ISSUING_BODY * 4).data
    if not _ISSUED_TOKEN.search(data):
        return set()
    return {secret for secret in text_secrets(to_text(data)) if looks_generated(secret)}


def _header_secrets(name: str, value: str) -> tuple[str, ...]:
    placed = [span.secret for span in in_header(name, value)]
    if placed and value[:6].lower() == "basic ":
        placed.append(basic_password(placed[0]) or "")
    return (*placed, *text_secrets(value))


_cached_header_secrets = lru_cache(maxsize=2048)(_header_secrets)  # An app sends the same headers over and over.


def scannable_text(content: Content) -> str:
    """Return the text in which a body's secrets can be found."""
    if content.is_text:
        return content.text
    if not content.codec.is_length_prefixed:
        return to_text(content.data)
    if has_packed_fields(content):
        return to_json(content.value)
    return ""


def has_packed_fields(content: Content) -> bool:
    """Whether the body decodes to values that masking cannot put labels into."""
    return content.codec.is_length_prefixed and not content.is_opaque and not content.is_empty


def in_body(content: Content) -> Iterable[Span]:
    """Find the secrets that a body has by their place. Only a form has such places."""
    if isinstance(content.codec, FormCodec):
        return in_form(content.text)
    return ()


def flow_secrets(flow: Flow) -> set[str]:
    """Return every secret that the flow shows by name, by place or by shape."""
    contents = [side.content for side in flow.sides.values()]
    if flow.frames:  # Other messages are parts of the bodies.
        contents += [message.content for message in flow.messages]
    found = carried_secrets(flow)
    for content in contents:
        found |= text_secrets(scannable_text(content), in_body(content))
    return found
