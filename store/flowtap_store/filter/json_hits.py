"""The part of a big JSON body in which a pattern can occur. Naming the fields that match reads only that."""

import re
from typing import TYPE_CHECKING, Any

from flowtap_store.codecs.big_json import value_around
from flowtap_store.model.content import Content

if TYPE_CHECKING:
    from flowtap_store.filter.text_search import TextPattern

_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[AzB]")


def value_near_hits(content: Content, pattern: "TextPattern") -> Any:
    """Return a body's value, perhaps without members in whose names and values the pattern does not occur."""
    is_anchored = any(value.is_regex and _ANCHOR.search(value.text) for value in pattern.values)
    if is_anchored or pattern.occurs_in(b"{}") or pattern.occurs_in(b"[]"):  # The JSON's text would not show a hit.
        return content.value
    return value_around(content, lambda json: pattern.occurs_in(json) or pattern.may_be_escaped_in(json))
