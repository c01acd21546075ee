"""JSON with comments and trailing commas. The parser says where each value is, and edits are splices there.

That parser is slow, and Claude Code's file grows to megabytes. So what is plain JSON is left to the standard library.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from jsonc_document import Node, TokenKind, parse, tokenize

from flowtap.clients.syntax import Keys, nested

_SPACE = re.compile(r"\s*")
_NEXT_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
_INDENT = re.compile(r"[ \t]*")
_REST_OF_LINE = re.compile(r"(?:[ \t]*+(?://.*|/\*(?:(?!\*/).)*\*/))*+[ \t]*(?=\r?\n)", re.ASCII)
_DEFAULT_INDENT = "  "


class _Splice(NamedTuple):
    """Replaces the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str = ""


class JsonSyntax:
    def read(self, text: str) -> Any:
        try:
            return json.loads(text, object_pairs_hook=_table_without_repeated_keys, parse_constant=_reject_constant)
        except ValueError:
            return _Tree(text).root.value

    def add(self, text: str, entry: Keys, values: Any) -> str:
        return _put(text, entry, values)

    def set_command(self, text: str, entry: Keys, words: list[str]) -> str:
        return _put(_put(text, (*entry, "command"), words[0]), (*entry, "args"), words[1:])

    def wrap(self, text: str, entry: Keys, launcher: list[str]) -> str:
        tree = _Tree(text, entry)
        command = tree.at((*entry, "command"))
        args = _member(tree.at(entry), "args")
        words = [*map(_dumps, launcher[1:]), text[command.start : command.end]]
        if args is None:
            gap = tree.gap_before(_key_start(tree.at(entry), "command"))
            place = command.end
            added = f',{gap}"args": [{", ".join(words)}]'
        elif args.children:
            place = args.children[0].start
            added = "".join(f"{word},{tree.gap_before(place)}" for word in words)
        else:
            place = args.start + 1
            added = ", ".join(words)
        return tree.spliced(_Splice(command.start, command.end, _dumps(launcher[0])), _Splice(place, place, added))

    def unwrap(self, text: str, entry: Keys, count: int, *, keep_empty_args: bool) -> str:
        tree = _Tree(text, entry)
        command = tree.at((*entry, "command"))
        args = tree.at((*entry, "args"))
        original = args.children[count - 1]
        splices = [_Splice(command.start, command.end, text[original.start : original.end])]
        if len(args.children) == count and not keep_empty_args:
            splices += tree.remove_member(tree.at(entry), args)
        else:
            for word in args.children[:count]:
                splices += tree.remove_item(word)
        return tree.spliced(*splices)


class _Tree:
    """The positions of the values in a text. With `keys`, containers that are not on that path may seem empty."""

    def __init__(self, text: str, keys: Keys = ()) -> None:
        self._text = text
        source = _spliced(text, _blank_other_members(text, keys))
        tokens = (
            token for token in tokenize(source=source) if token.kind not in (TokenKind.COMMENT, TokenKind.WHITESPACE)
        )
        self._commas: dict[int, int] = {}
        trailing = []
        previous = None
        for token, following in pairwise(tokens):
            if token.text == "," and previous and previous.text not in ("[", "{", ","):
                self._commas[previous.end] = token.start
                if following.text in ("]", "}"):
                    trailing.append(_Splice(token.start, token.end, " "))
            previous = token
        # The parser refuses trailing commas, which clients allow. A space in their place keeps every position.
        self.root = parse(source=_spliced(source, trailing)).root

    def at(self, keys: Keys) -> Node:
        node = self.root
        for key in keys:
            child = _member(node, key)
            assert child, "the caller has read the value"
            node = child
        return node

    def gap_before(self, position: int) -> str:
        """Return the space to put before a sibling: a line break with the same indentation, or one space."""
        line_break = "\n" + self._indent(position)
        if self._text.endswith(line_break, 0, position):
            return line_break
        return " "

    def add_member(self, table: Node, key: str, value: Any) -> list[_Splice]:
        """Return the splices that add a last member, laid out like the others."""
        indent_step = _DEFAULT_INDENT
        if self.root.keys:
            indent_step = self._indent(self.root.keys[0].start) or _DEFAULT_INDENT
        lines = f"\n{_dumps(key)}: {json.dumps(value, ensure_ascii=False, indent=indent_step)}"
        if not table.children:
            line_break = "\n" + self._indent(table.start)
            member = lines.replace("\n", line_break + indent_step)
            place = table.start + 1
            if "\n" not in self._text[place : table.end]:
                member += line_break  # The closing brace gets a line of its own.
            return [_Splice(place, place, member)]

        last = table.children[-1]
        comma = self._comma_after(last)
        place = last.end if comma is None else comma + 1
        gap = self.gap_before(table.keys[-1].start)
        if gap == " ":
            member = f" {_dumps(key)}: {_dumps(value)}"
        else:
            member = lines.replace("\n", gap)
            place = _end_of(_REST_OF_LINE, self._text, place)  # A comment stays beside the member that it is about.
        if comma is None:
            return [_Splice(last.end, last.end, ","), _Splice(place, place, member)]
        return [_Splice(place, place, f"{member},")]

    def remove_member(self, table: Node, value: Node) -> list[_Splice]:
        """Return the splices that remove a member and one comma from a table that has other members."""
        index = table.children.index(value)
        comma = self._comma_after(table.children[max(0, index - 1)])
        assert comma is not None, "the table has another member"
        start = table.keys[index].start
        if self._text[comma + 1 : start].isspace():
            start = comma + 1
        return [_Splice(comma, comma + 1), _Splice(start, value.end)]

    def remove_item(self, item: Node) -> list[_Splice]:
        """Return the splices that remove an item of an array, with the comma and the space after it."""
        splices = [_Splice(item.start, item.end)]
        comma = self._comma_after(item)
        if comma is not None:
            splices.append(_Splice(comma, _end_of(_SPACE, self._text, comma + 1)))
        return splices

    def spliced(self, *splices: _Splice) -> str:
        return _spliced(self._text, splices)

    def _comma_after(self, node: Node) -> int | None:
        return self._commas.get(node.end)

    def _indent(self, position: int) -> str:
        line = self._text.rfind("\n", 0, position) + 1
        return self._text[line : _end_of(_INDENT, self._text, line)]


def _spliced(text: str, splices: Iterable[_Splice]) -> str:
    pieces = []
    position = 0
    for splice in sorted(splices, key=lambda splice: splice.start):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def _blank_other_members(text: str, keys: Keys, start: int = 0) -> Iterator[_Splice]:
    """Yield splices that blank out the containers that are not on the path of `keys`, to speed up parsing.

    It stops where the object at `start` is no longer plain JSON.
    """
    if not keys:
        return
    decoder = json.JSONDecoder()
    end = start
    with suppress(json.JSONDecodeError):
        while key := _NEXT_KEY.match(text, end):
            value, end = decoder.raw_decode(text, key.end())
            if json.loads(key[1]) == keys[0]:
                yield from _blank_other_members(text, keys[1:], key.end())
            elif isinstance(value, dict | list):
                yield _Splice(key.end() + 1, end - 1, " " * (end - key.end() - 2))


def _table_without_repeated_keys(members: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(members)
    if len(table) < len(members):
        raise ValueError("a key is repeated")
    return table


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _put(text: str, keys: Keys, value: Any) -> str:
    """Set the value at `keys`, and add the tables that lead to it."""
    tree = _Tree(text, keys)
    node = tree.root
    for depth, key in enumerate(keys, 1):
        child = _member(node, key)
        if child is None:
            return tree.spliced(*tree.add_member(node, key, nested(keys[depth:], value)))
        node = child
    return tree.spliced(_Splice(node.start, node.end, _dumps(value)))


def _member(table: Node, key: str) -> Node | None:
    for name, child in zip(table.keys, table.children, strict=True):
        if name.value == key:
            return child
    return None


def _key_start(table: Node, key: str) -> int:
    return next(name.start for name in table.keys if name.value == key)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    if match is None:
        return position
    return match.end()


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
