"""Finding the secrets in one text: fields where it has some, and names and shapes in the rest."""

import base64
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain

from flowtap_store.model.text import to_text
from flowtap_store.secrets.after_names import after_name
from flowtap_store.secrets.fields import JSON_START, FieldGroup, JsonReader, markup_groups
from flowtap_store.secrets.hints import ESCAPES, NAMES, current_hints
from flowtap_store.secrets.judging import NO_CONTEXT, Context, judge_group
from flowtap_store.secrets.names import NameKind, kind_of
from flowtap_store.secrets.shapes import ENCODED_TEXT, WITHOUT_QUOTES, by_shape
from flowtap_store.secrets.spans import ANY_ESCAPE, JSON_ESCAPE, SPARED, Span, Unescaped, find_under_escapes
from flowtap_store.secrets.values import looks_generated

_MAX_DEPTH = 5
"""How many times a text may be inside another, or be escaped."""
_BLOCK_LENGTH = 8000
_HTML = re.compile(r"<(?:html|div|script)[ >]")
_THROUGH_NEXT_TAG = re.compile(r"[^<]*+<?[^<>]*+>?")
_INSIDE_A_LABEL = re.compile(r"secret(?::|%3A)[0-9a-f]{12}(?:>|&gt;|%3E|\\u003[eE])")
_NAME_PART = re.compile(r"[\w.\[\]-]{0,80}+")
_NAME_ATTRIBUTE = re.compile(r"name=\W{0,2}")
_QUOTED_NAME_START = re.compile(r"""[\w .-]{0,60}+(?=["'])""")
_QUOTED_NAME_END = re.compile(r"""[\w .-]{0,60}+(?=\\?["']\s*+:)""")
_END_OF_ESCAPE = re.compile(r"(?<=\\)(?:u[0-9a-fA-F]{4}|[nrt])|(?<=%)(?:25)*[0-9a-fA-F]{2}")
_NEXT_VALUE = re.compile(
    r"""(?:\\?["']|&quot;|%22)?\s*+(?P<sign>[:=>]|%3[AD])(?:[\s\\"'`]|&quot;|%22)*+(?P<value>[^\s"'&<]{0,100})"""
)

type _Name = tuple[int, int]
type _Blocks = dict[str, list[tuple[int, int]]]


def find_secrets(text: str, context: Context = NO_CONTEXT, depth: int = 0) -> list[Span]:
    """Find the secrets that a text shows by itself. The spans may overlap, and are in no order."""
    hinted = _hinted_blocks(text)
    spans: list[Span] = []
    if NAMES in hinted or context.tells_of_secrets:
        spans += _by_name(text, context, depth)
    if ESCAPES in hinted:
        finders = [lambda plain: _by_shape(plain, hinted if plain is text else _hinted_blocks(plain), depth)]
        spans += find_under_escapes(text, finders, ascii_only=True)
    elif hinted:
        spans += _by_shape(text, hinted, depth)
    return spans


def _hinted_blocks(text: str) -> _Blocks:
    """Return what a text may hold. A shape is slow to search for, so each comes with the blocks that may have it."""
    hints = current_hints()
    hinted = {name: [(0, len(text))] for name in hints.in_text(text)}
    local = WITHOUT_QUOTES.intersection(hinted)
    if not local or len(text) < 4 * _BLOCK_LENGTH:
        return hinted
    hinted |= {name: [] for name in local}
    start = 0
    while start < len(text):
        end = text.find('"', start + _BLOCK_LENGTH) + 1 or len(text)
        for name in local.intersection(hints.in_text(text[start:end])):
            hinted[name].append((start, end))
        start = end
    return hinted


def _by_shape(text: str, hinted: _Blocks, depth: int) -> Iterator[Span]:
    for shape, blocks in hinted.items():
        if shape not in (NAMES, ESCAPES):
            for span in chain.from_iterable(by_shape(text, shape, *block) for block in blocks):
                if shape != ENCODED_TEXT or _decodes_to_a_secret(span.secret, depth):
                    yield span


def _decodes_to_a_secret(encoded: str, depth: int) -> bool:
    digits = "".join(encoded.split()).rstrip("=")
    if len(digits) % 4 == 1 or depth >= _MAX_DEPTH:
        return False
    decoded = to_text(base64.urlsafe_b64decode(digits + "=="))
    return any(span.secret != SPARED for span in find_secrets(decoded, depth=depth + 1))


def telling_names(text: str) -> list[_Name]:
    """Return where the names are that may tell of a secret."""
    hints = current_hints()
    data = text.encode("utf-8", "replace")
    names: list[_Name] = []
    position = 0
    offset = 0
    while True:
        hint = hints.name_pattern.search(data, offset)
        if not hint:
            return names
        hint_start, hint_end = hint.span()
        position += len(data[offset:hint_start].decode())
        start, end = _name_around(text, position)
        if hints.is_sure(data[hint_start:hint_end]) or _is_telling(text, start, end):
            names.append((start, end))
        end = max(end, position + 1)
        offset = hint_start + len(text[position:end].encode("utf-8", "replace"))
        position = end


def _name_around(text: str, position: int) -> _Name:
    """Return the start and the end of the name at a position. Between quotes, a name may have spaces."""
    position += _length(_NAME_ATTRIBUTE, text, position)
    backwards = text[max(0, position - 80) : position][::-1]
    closing = _QUOTED_NAME_END.match(text, position)
    opening = closing and _QUOTED_NAME_START.match(backwards)
    if opening and closing:
        return position - opening.end(), closing.end()
    start = position - _length(_NAME_PART, backwards, 0)
    start += _length(_END_OF_ESCAPE, text, start)
    end = position + _length(_NAME_PART, text, position)
    return start, max(start, end)


def _length(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    if not match:
        return 0
    return match.end() - position


def _is_telling(text: str, start: int, end: int) -> bool:
    name = text[start:end]
    kind = kind_of(name)
    if kind == NameKind.NONE or _INSIDE_A_LABEL.match(text, start):
        return False
    if kind > NameKind.GENERATED:
        return True
    following = _NEXT_VALUE.match(text, end)
    if not following or following["value"].startswith(("[", "{")):
        return True
    is_plain_field = following["sign"] == ":" and name != "code"
    if kind == NameKind.PARAMETER and is_plain_field:
        return False
    return looks_generated(following["value"])


def _by_name(text: str, context: Context, depth: int) -> Iterator[Span]:
    names = telling_names(text)
    if depth > _MAX_DEPTH or not (names or context.tells_of_secrets):
        return
    name_ends = [end for _, end in names]

    def has_name(start: int, end: int) -> bool:
        index = bisect_left(name_ends, start + 1)
        return index < len(names) and names[index][0] < end

    def can_skip(group: FieldGroup, start: int, end: int) -> bool:
        return not (context.tells_of_secrets or has_name(start, end) or kind_of(group.name))

    inner_context = Context(is_request=context.is_request, is_error=context.is_error, is_script=context.is_script)
    pieces = []
    position = 0
    while True:
        opening = JSON_START.search(text, position)
        if not opening:
            break
        reader = JsonReader(text, opening.start())
        for group in reader.groups(can_skip):
            yield from judge_group(group, context)
            for field in group.fields:
                if has_name(field.start, field.end):
                    string = Unescaped(text[field.start : field.end], JSON_ESCAPE, offset=field.start)
                    yield from map(string.in_original, _by_name(string.text, inner_context, depth + 1))
        pieces += [text[position : opening.start()], " " * (reader.end - opening.start())]
        position = reader.end
    prose = "".join([*pieces, text[position:]])
    for start, end in _markup_parts(prose, names):
        for group in markup_groups(prose, start, end, can_skip):
            if group.fields:
                yield from judge_group(group, context)
    yield from _in_prose(text, prose, names, inner_context, depth)


def _markup_parts(text: str, names: list[_Name]) -> Iterator[tuple[int, int]]:
    """Yield the parts to read as markup: all of XML, but of a web page only the elements that have a name."""
    if not _HTML.search(text):
        yield 0, len(text)
        return
    searched_until = 0
    for name_start, name_end in names:
        start = text.rfind("<", searched_until, name_start)
        searched_until = name_start
        if start >= 0:
            yield start, name_end + _length(_THROUGH_NEXT_TAG, text, name_end)


def _in_prose(text: str, prose: str, names: list[_Name], context: Context, depth: int) -> Iterator[Span]:
    """Find the named secrets outside JSON. `prose` is the text with spaces in place of its JSON."""
    names = [(start, end) for start, end in names if prose[start:end] == text[start:end]]
    covered_until = 0
    for start, end in names:
        if start >= covered_until:
            span = after_name(text, start, end, context)
            if span:
                covered_until = span.end
                yield span
    if names:
        plain = Unescaped(prose, ANY_ESCAPE)
        if plain.has_changed:
            yield from map(plain.in_original, _by_name(plain.text, context, depth + 1))
