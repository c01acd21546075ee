"""Editing lists of named values: headers, cookies, queries and forms."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from urllib.parse import quote, quote_plus, unquote_plus

from flowtap_store.codecs.multipart import multipart_parts
from flowtap_store.model.edit import Edit
from flowtap_store.model.field_path import as_text
from flowtap_store.model.sides import Headers, to_bytes

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING = ("content-length", "transfer-encoding")
_PART_HEAD = re.compile(rb".*?\r?\n\r?\n", re.DOTALL)


def _edited[Item](
    items: Sequence[Item], names: Sequence[str], edit: Edit, write: Callable[[Item | None, str], Item]
) -> list[Item]:
    """Apply an edit to the items of its name. `write` gives an item a new value, or makes one from None.

    A list as the value stands for a repeated name, and `name[1]` for one of its repeats.
    """
    match edit.steps:
        case [str(name)]:
            found = [position for position, other in enumerate(names) if other == name]
            values = edit.value if isinstance(edit.value, list) else [edit.value]
        case [str(name), int(index)]:
            found = [position for position, other in enumerate(names) if other == name]
            if not found or (len(found) == 1 and index != 1):
                raise edit.rejected("that name is not repeated. Leave the index out, or quote a name with brackets.")
            if not -len(found) <= index <= len(found):
                raise edit.rejected(f"it occurs {len(found)} times. Use an index below that.")
            found, values = found[index:][:1], [edit.value]
        case _:
            raise edit.rejected("name one field of it. Its values are plain text, without fields of their own.")
    slots: list[Item | None] = list(items)
    for position, text in zip_longest(found, [] if edit.removes else map(as_text, values)):
        if position is None:
            slots.append(write(None, text))
        else:
            slots[position] = None if text is None else write(items[position], text)
    return [item for item in slots if item is not None]


def edit_headers(headers: Headers, edit: Edit) -> Headers:
    def write(old: tuple[str, str] | None, value: str) -> tuple[str, str]:
        name = str(edit.steps[0])
        if not TOKEN.fullmatch(name) or _CONTROL.search(value):
            raise edit.rejected("a header's name is one word, and its value has no line breaks or control characters.")
        as_written = re.findall(re.escape(name), edit.written, re.IGNORECASE) or [name]
        return old[0] if old else as_written[-1], value.strip(" \t")

    if edit.steps and edit.steps[0] in _FRAMING:
        raise edit.rejected("it follows from the body. Edit that instead.")
    return Headers(_edited(headers, [name.lower() for name, _ in headers], edit, write))


def edit_cookies(headers: Headers, edit: Edit) -> Headers:
    """HTTP/2 may spread cookies over several headers, so each cookie remembers the place of its own."""
    places = [place for place, (name, _) in enumerate(headers) if name.lower() == "cookie"]
    cookies = [(place, cookie) for place in places for cookie in headers[place][1].split(";")]

    def write(old: tuple[int, str] | None, value: str) -> tuple[int, str]:
        if not TOKEN.fullmatch(name := str(edit.steps[0])) or ";" in value or _CONTROL.search(value):
            raise edit.rejected("a cookie's name is one word, and its value has no semicolons or control characters.")
        place, cookie = old or (places[-1] if places else len(headers), f" {name}")
        return place, f"{cookie.partition('=')[0]}={value}"

    edited = _edited(cookies, [cookie.partition("=")[0].strip() for _, cookie in cookies], edit, write)
    lines = []
    for place, (name, value) in enumerate([*headers, ("Cookie", "")]):
        if own := [cookie for home, cookie in edited if home == place]:
            lines.append((name, ";".join(own).lstrip()))
        elif place not in (*places, len(headers)):
            lines.append((name, value))
    return Headers(lines)


def edit_urlencoded(text: str, edit: Edit, codec: str = "utf-8") -> str:
    """A query or a form. A space is spelt as the text already spells it."""
    escape = quote_plus if "+" in text and "%20" not in text else quote

    def write(old: str | None, value: str) -> str:
        name = escape(str(edit.steps[0]), "", codec, "surrogateescape") if old is None else old.partition("=")[0]
        return f"{name}={escape(value, '', codec, 'surrogateescape')}"

    fields = text.split("&") if text else []
    names = [unquote_plus(field.partition("=")[0], codec, "surrogateescape") for field in fields]
    return "&".join(_edited(fields, names, edit, write))


def edit_multipart(data: bytes, content_type: str, edit: Edit) -> bytes:
    """A part keeps its own headers, so a file keeps its name and type."""
    boundary = re.search(r'boundary\s*=\s*(?:"([^"]+)"|([^;\s]+))', content_type, re.IGNORECASE)
    if not boundary:
        raise edit.rejected("the Content-Type names no boundary. Set the body as a whole.")
    delimiter = b"\n--" + to_bytes(boundary[1] or boundary[2])

    def write(old: bytes | None, value: str) -> bytes:
        if delimiter in b"\n" + to_bytes(value):
            raise edit.rejected("the value holds the form's boundary. Choose another value.")
        name = str(edit.steps[0]).translate({ord(char): quote(char) for char in '"\r\n'})  # As browsers do.
        head = old and _PART_HEAD.match(old)
        new_head = to_bytes(f'\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n')
        return (head[0] if head else new_head) + to_bytes(value) + b"\r"

    names = [part.name for part in multipart_parts(data, content_type)]
    preamble, *pieces = (b"\n" + data).split(delimiter)
    parts = _edited(pieces[: len(names)], names, edit, write)
    return delimiter.join([preamble, *parts, *pieces[len(names) :]])[1:]
