"""The part of a body's fields in which a pattern can occur. Naming the fields that match reads only that."""

import re
from collections.abc import Callable
from typing import Any

from flowtap_store.codecs.big_json import ByteRange, big_json, value_around
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import Path, children, to_json
from flowtap_store.model.text import utf8

_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[AzB]")
_LEVELS_TESTED = 2
"""Each level is written as JSON again, so deeper members are simply kept."""


def value_near_hits(content: Content, pattern: TextPattern) -> Any:
    """Return a body's value, perhaps without members in whose names and values the pattern does not occur."""
    # The JSON's text would not show such a hit.
    if _is_anchored(pattern) or pattern.occurs_in(b"{}") or pattern.occurs_in(b"[]"):
        return content.value

    def is_wanted(json: bytes) -> bool:
        return pattern.occurs_in(json) or pattern.may_be_escaped_in(json)

    if big_json(content):
        return value_around(content, is_wanted)
    return _without_unwanted(content.value, is_wanted, _LEVELS_TESTED)


def _without_unwanted(value: Any, is_wanted: Callable[[bytes], bool], levels: int) -> Any:
    """Empty the objects and lists in a value whose JSON is not wanted. A list becomes a dictionary by index."""
    if not levels or not value or not isinstance(value, dict | list):
        return value
    kept = dict(children(value))
    for step, child in kept.items():
        if isinstance(child, dict | list):
            kept[step] = {}
            if is_wanted(utf8(to_json(child))):
                kept[step] = _without_unwanted(child, is_wanted, levels - 1)
    return kept


def path_of_first_match(content: Content, pattern: TextPattern) -> Path:
    """Return the member of a big JSON body that holds the first match, or () if a member's text would not show it."""
    document = big_json(content)
    if document is None or _is_anchored(pattern):
        return ()
    span = (pattern.escaped or pattern).find(document.data)
    if span is None:
        return ()
    return document.path_around(ByteRange(*span))


def _is_anchored(pattern: TextPattern) -> bool:
    return any(value.is_regex and _ANCHOR.search(value.text) for value in pattern.values)
