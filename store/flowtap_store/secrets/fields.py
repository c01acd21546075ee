"""Reading JSON, markup and forms as groups of fields that know where they are in the text.

The codecs cannot serve here: a label must go to one exact place, and the text may be cut short, or be part of another
text. A group is yielded as soon as it ends, and keeps only what is next to it, so memory stays small.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote_plus

from flowtap_store.model.json_values import JSON_STRING
from flowtap_store.secrets.spans import JSON_ESCAPE, unescape


class Field(NamedTuple):
    name: str
    value: str
    """With its escapes undone."""
    start: int
    end: int
    is_string: bool = True


@dataclass(slots=True)
class FieldGroup:
    """An object, a list, an element, or the parameters of a form. The items of a list have the list's name."""

    name: str = ""
    parent: "FieldGroup | None" = None
    is_list: bool = False
    fields: list[Field] = field(default_factory=list)
    members: dict[str, list[Field]] = field(default_factory=dict)
    """The fields of the objects and lists directly inside it, by the name of each."""
    is_in_errors: bool = False

    def child(self, name: str, *, is_list: bool = False) -> "FieldGroup":
        is_in_errors = self.is_in_errors or name.lower().endswith(("error", "errors"))
        return FieldGroup(name, self, is_list, is_in_errors=is_in_errors)


type CanSkip = Callable[[FieldGroup, int, int], bool]
"""Says whether a part of a group, from a start to an end, cannot hold a secret."""

JSON_START = re.compile(r'\{\s*+"|\[\s*+["\[{]')
_JSON_TOKEN = re.compile(
    r"""[\s,]*+ (?: "(?P<string>[^"\\]*+(?:\\.[^"\\]*+)*+) (?:"(?P<key>\s*+:)?|\\?\Z)
                  | (?P<plain>-?[0-9][0-9.eE+-]*+|true|false|null) | (?P<open>[\[{]) | (?P<close>[]}]) )""",
    re.VERBOSE | re.DOTALL,
)
_OBJECT_OF = r'\{[^{}"]*+(?:(?:' + JSON_STRING + r'%s)[^{}"]*+)*+}'
_SHALLOW_OBJECT = re.compile(_OBJECT_OF % ("|" + _OBJECT_OF % ("|" + _OBJECT_OF % "")), re.DOTALL)
_ATTRIBUTE = re.compile(r"""([\w:.-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'<>]++))""")
_TAG = re.compile(
    r"""<(?P<closes>/)?(?!secret:)(?:[\w.-]++:)?(?P<name>[^\W\d][\w.-]*+)
        (?P<attributes>(?:\s++[\w:.@-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?){0,40}+) \s*+(?P<empty>/)?>
        (?: \s*+<!\[CDATA\[(?P<cdata>(?:[^]]|](?!]>))*+) )?""",
    re.VERBOSE,
)
_TYPE_ELEMENTS = ("string", "int", "i4", "base64")
_PARAMETER = re.compile(r"(?:^|(?<=[&?#]))(?P<name>[^&=?#]*+)=(?P<value>[^&]*+)")
_NUMBERED_PREFIX = re.compile(r"^.*[.\[]\d+[.\]]")


class JsonReader:
    """Reads the JSON that starts at a position, for as long as it is JSON."""

    def __init__(self, text: str, start: int) -> None:
        self._text = text
        self.end = start
        """Where the last value that was read ends."""

    def groups(self, can_skip: CanSkip) -> Iterator[FieldGroup]:
        outside = FieldGroup()
        group = outside
        name = ""
        position = self.end
        while True:
            token = _JSON_TOKEN.match(self._text, position)
            if not token:
                break
            position = token.end()
            if token["key"]:
                name = _json_text(token["string"])
                continue
            if group.is_list:
                name = group.name
            if token["open"]:
                record = group.is_list and _SHALLOW_OBJECT.match(self._text, position - 1)
                if record and can_skip(group, *record.span()):
                    position = record.end()
                else:
                    group = group.child(name, is_list=token["open"] == "[")
            elif token["close"]:
                yield group
                group = _leave(group)
            elif token["plain"]:
                group.fields.append(Field(name, token["plain"], *token.span("plain"), is_string=False))
            else:
                group.fields.append(Field(name, _json_text(token["string"]), *token.span("string")))
            self.end = position
            if group is outside:
                return
        while group is not outside:
            yield group
            group = _leave(group)


def _json_text(escaped: str) -> str:
    if "\\" not in escaped:
        return escaped
    return JSON_ESCAPE.sub(lambda escape: unescape(escape[0]), escaped)


def _leave(group: FieldGroup) -> FieldGroup:
    parent = group.parent
    assert parent, "the outermost group is never left"
    if not parent.is_list:
        parent.members[group.name] = group.fields
    return parent


def markup_groups(text: str, start: int, end: int, can_skip: CanSkip) -> Iterator[FieldGroup]:
    """Read XML or HTML. An element's fields are its attributes, its `#text`, and its elements that hold only text."""
    group = FieldGroup()
    open_names: Counter[str] = Counter()
    opening = None
    for tag in _TAG.finditer(text, start, end):
        name = tag["name"]
        if not tag["closes"]:
            group = group.child(name)
            open_names[name] += 1
            opening = tag
            if tag["attributes"] and not can_skip(group, *tag.span()):
                group.fields += _attributes(tag)
            if not tag["empty"]:
                continue
        elif opening and opening["name"] == name:
            group.fields.append(_element_text(opening, tag.start()))
        opening = None
        while open_names[name]:  # HTML leaves some elements open.
            closed = group
            open_names[closed.name] -= 1
            group = _leave_element(closed)
            yield closed
            if closed.name == name:
                break
    yield group
    while group.parent:
        group = group.parent
        yield group


def _attributes(tag: re.Match[str]) -> Iterator[Field]:
    for attribute in _ATTRIBUTE.finditer(tag.string, *tag.span("attributes")):
        quoting = attribute.lastindex or 0
        yield Field(attribute[1], html.unescape(attribute[quoting]), *attribute.span(quoting))


def _element_text(opening: re.Match[str], end: int) -> Field:
    if opening["cdata"] is not None:
        return Field("#text", opening["cdata"], *opening.span("cdata"))
    text = opening.string[opening.end() : end]
    start = end - len(text.lstrip())
    text = text.strip()
    return Field("#text", html.unescape(text), start, start + len(text))


def _leave_element(element: FieldGroup) -> FieldGroup:
    """Make an element's text a field of its parent, and return the parent."""
    parent = _leave(element)
    if element.fields and element.fields[-1].name in ("#text", *_TYPE_ELEMENTS):
        name = element.name
        if parent.name == "dict" and parent.fields and parent.fields[-1].name == "key" and name != "key":
            name = parent.fields.pop().value  # In a property list, a key names the element after it.
        parent.fields.append(element.fields[-1]._replace(name=name))
    return parent


def form_groups(text: str, start: int, end: int) -> Iterator[FieldGroup]:
    """Read a query or a form. Parameters such as `tag.1.Key` and `tag.1.Value` make a group of their own."""
    groups: dict[str, FieldGroup] = {}
    for parameter in _PARAMETER.finditer(text, start, end):
        name = unquote_plus(parameter["name"][-300:])
        value = unquote_plus(parameter["value"], errors="surrogateescape")
        prefix = "".join(_NUMBERED_PREFIX.findall(name))
        groups.setdefault(prefix, FieldGroup()).fields.append(Field(name, value, *parameter.span("value")))
    yield from groups.values()
