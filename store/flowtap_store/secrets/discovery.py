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
from flowtap_store.secrets.named import by_name
from flowtap_store.secrets.names import HINT, looks_generated
from flowtap_store.secrets.places import basic_password, in_form, in_header, in_url
from flowtap_store.secrets.shapes import SHAPE_HINT, by_shape
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.units import KB

_HINTS = b"(?i:%s)|%s|@" % (HINT.pattern, SHAPE_HINT.pattern.encode())
_SHORT_TEXT_HINTS, _LONG_TEXT_HINTS = re.compile(_HINTS), re2.compile(_HINTS)  # RE2 is quicker, once it has started.
_GRANT = re2.compile(rb'(?i)(token|secret|password|api_?key|jwt)("\s*:\s*"|=)')
_LARGEST_GRANT = 16 * KB


def text_secrets(text: str, placed: Iterable[Span] = ()) -> set[str]:
    """A look for hints comes first: it rules out `by_name` and `by_shape` in a tenth of their time."""
    hints = _SHORT_TEXT_HINTS if len(text) < 100 else _LONG_TEXT_HINTS
    if not hints.search(text.encode("ascii", "replace")):
        return {span.secret for span in placed if span.secret}
    return {span.secret for span in find_spans(text, by_name, by_shape, placed=placed, ascii_only=True)}


def carried_secrets(flow: Flow) -> set[str]:
    """The secrets in the URL, headers, cookies and a tool's arguments. It runs for every flow saved, so be quick."""
    found = text_secrets(flow.url, in_url(flow.url))
    for side in flow.sides.values():
        for name, value in side.headers + side.trailers:
            found.update((_recalled_header_secrets if len(value) < 2000 else _header_secrets)(name, value))
    if flow.source == Source.MCP and flow.tool:
        found |= text_secrets(scannable_text(flow.request.content))
    return found - {""}


def issued_secrets(flow: Flow) -> set[str]:
    """The tokens that a small response hands out, which a later request may carry under any name."""
    response = flow.response
    if not response or not 0 < len(response.body.data) <= _LARGEST_GRANT:
        return set()
    data = response.body.data
    if not response.body.decompressed and (encoding := response.headers.get("content-encoding")):
        data = decompress(data, encoding, _LARGEST_GRANT * 4).data
    return set(filter(looks_generated, text_secrets(to_text(data)))) if _GRANT.search(data) else set()


def _header_secrets(name: str, value: str) -> tuple[str, ...]:
    placed = [span.secret for span in in_header(name, value)]
    if placed and value[:6].lower() == "basic ":
        placed.append(basic_password(placed[0]) or "")
    return (*placed, *text_secrets(value))


_recalled_header_secrets = lru_cache(maxsize=2048)(_header_secrets)  # An app sends the same headers over and over.


def scannable_text(content: Content) -> str:
    """Return the text in which a body's secrets can be found."""
    if content.is_text:
        return content.text
    if not content.codec.is_length_prefixed:
        return to_text(content.data)
    return to_json(content.value) if has_packed_fields(content) else ""


def has_packed_fields(content: Content) -> bool:
    """Whether the body decodes to values that masking cannot put labels into."""
    return content.codec.is_length_prefixed and not content.is_opaque and not content.is_empty


def placed_in(content: Content) -> Iterable[Span]:
    return in_form(content.text) if isinstance(content.codec, FormCodec) else ()


def flow_secrets(flow: Flow) -> set[str]:
    """Return every secret that the flow gives away by place or by shape."""
    found = carried_secrets(flow)
    frames = flow.messages if flow.frames else ()
    for content in [part.content for part in (*flow.sides.values(), *frames)]:
        found |= text_secrets(scannable_text(content), placed_in(content))
    return found
