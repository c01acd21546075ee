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


class _Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


class JsonSyntax:
    def read(self, text: str) -> Any:
        try:
            return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse)
        except ValueError:
            return _Tree(text).root.value

    def add(self, text: str, entry: Keys, values: Any) -> str:
        return _put(text, entry, values)

    def set_command(self, text: str, entry: Keys, words: list[str]) -> str:
        return _put(_put(text, (*entry, "command"), words[0]), (*entry, "args"), words[1:])

    def wrap(self, text: str, entry: Keys, launcher: list[str]) -> str:
        tree = _Tree(text, entry)
        command, args = tree.at((*entry, "command")), _member(tree.at(entry), "args")
        words = [*map(_dumps, launcher[1:]), text[command.start : command.end]]
        if args is None:
            gap = tree.gap_before(_key_start(tree.at(entry), "command"))
            place, added = command.end, f',{gap}"args": [{", ".join(words)}]'
        elif args.children:
            place = args.children[0].start
            added = "".join(f"{word},{tree.gap_before(place)}" for word in words)
        else:
            place, added = args.start + 1, ", ".join(words)
        return tree.spliced(_Splice(command.start, command.end, _dumps(launcher[0])), _Splice(place, place, added))

    def unwrap(self, text: str, entry: Keys, count: int, *, keep_empty_args: bool) -> str:
        tree = _Tree(text, entry)
        server, command, args = tree.at(entry), tree.at((*entry, "command")), tree.at((*entry, "args"))
        original = args.children[count - 1]
        restoring = _Splice(command.start, command.end, text[original.start : original.end])
        if len(args.children) == count and not keep_empty_args:
            index = server.children.index(args)
            start = server.keys[index].start
            comma = tree.comma_after(server.children[index - 1] if index else args)
            assert comma is not None, "the entry has a command too"
            key_to_end = _Splice(len(text[:start].rstrip()) if text[comma + 1 : start].isspace() else start, args.end)
            return tree.spliced(restoring, _Splice(comma, comma + 1), key_to_end)
        removals = []
        for word in args.children[:count]:
            removals.append(_Splice(word.start, word.end))
            if (comma := tree.comma_after(word)) is not None:
                removals.append(_Splice(comma, _end_of(_SPACE, text, comma + 1)))
        return tree.spliced(restoring, *removals)


class _Tree:
    """Where the values of a text are. Given `keys`, the objects and arrays that lie off their way may seem empty."""

    def __init__(self, text: str, keys: Keys = ()) -> None:
        self._text = text
        source = _spliced(text, _blanks_beside(text, keys))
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

    def comma_after(self, node: Node) -> int | None:
        return self._commas.get(node.end)

    def gap_before(self, position: int) -> str:
        """What sets a neighbour apart in the same way: a new line with this indentation, or a space."""
        indent = self._indent(position)
        return f"\n{indent}" if self._text.endswith(f"\n{indent}", 0, position) else " "

    def appending(self, table: Node, key: str, value: Any) -> list[_Splice]:
        """Add a last member, laid out like the others."""
        first_indent = self._indent(self.root.keys[0].start) if self.root.keys else ""
        member = f"{_dumps(key)}: {json.dumps(value, ensure_ascii=False, indent=first_indent or '  ')}"
        if not table.children:
            outer, place = self._indent(table.start), table.start + 1
            closing = "" if "\n" in self._text[place : table.end] else f"\n{outer}"
            return [_Splice(place, place, f"\n{member}".replace("\n", f"\n{outer}{first_indent or '  '}") + closing)]
        last, gap = table.children[-1], self.gap_before(table.keys[-1].start)
        member = f" {_dumps(key)}: {_dumps(value)}" if gap == " " else f"\n{member}".replace("\n", gap)
        comma = self.comma_after(last)
        place = last.end if comma is None else comma + 1
        if gap != " ":
            place = _end_of(_REST_OF_LINE, self._text, place)  # A comment stays beside the member that it is about.
        if comma is None:
            return [_Splice(last.end, last.end, ","), _Splice(place, place, member)]
        return [_Splice(place, place, f"{member},")]

    def spliced(self, *splices: _Splice) -> str:
        return _spliced(self._text, splices)

    def _indent(self, position: int) -> str:
        line = self._text.rfind("\n", 0, position) + 1
        return self._text[line : _end_of(_INDENT, self._text, line)]


def _spliced(text: str, splices: Iterable[_Splice]) -> str:
    pieces, position = [], 0
    for splice in sorted(splices, key=lambda splice: splice.start):
        pieces += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def _blanks_beside(text: str, keys: Keys, start: int = 0) -> Iterator[_Splice]:
    """Spaces for the insides of what lies off the way of `keys`, as far as the object at `start` is plain JSON."""
    decoder, end = json.JSONDecoder(), start
    with suppress(json.JSONDecodeError):
        while keys and (key := _NEXT_KEY.match(text, end)):
            value, end = decoder.raw_decode(text, key.end())
            if json.loads(key[1]) == keys[0]:
                yield from _blanks_beside(text, keys[1:], key.end())
            elif isinstance(value, dict | list):
                yield _Splice(key.end() + 1, end - 1, " " * (end - key.end() - 2))


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(members)
    if len(table) < len(members):
        raise ValueError("a key is repeated")
    return table


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _put(text: str, keys: Keys, value: Any) -> str:
    tree = _Tree(text, keys)
    node = tree.root
    for depth, key in enumerate(keys, 1):
        if (child := _member(node, key)) is None:
            return tree.spliced(*tree.appending(node, key, nested(keys[depth:], value)))
        node = child
    return tree.spliced(_Splice(node.start, node.end, _dumps(value)))


def _member(table: Node, key: str) -> Node | None:
    return next((child for name, child in zip(table.keys, table.children, strict=True) if name.value == key), None)


def _key_start(table: Node, key: str) -> int:
    return next(name.start for name in table.keys if name.value == key)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
