"""Texts that have fields of their own: JSON in a string, and XML."""

import json
from typing import Any
from xml.etree import ElementTree

from flowtap_store.codecs.multipart import gather

_LONGEST_XML = 1_000_000


def embedded_fields(text: str) -> Any:
    """None if it has none."""
    try:
        if text.startswith(('{"', "[{", "{\n", "{ ")):
            return json.loads(text)
        # Without a doctype there are no entities to expand.
        if text.startswith("<") and len(text) <= _LONGEST_XML and "<!DOCTYPE" not in text:
            root = ElementTree.fromstring(text.replace("<secret:", "&lt;secret:"))
            return {_local_name(root.tag): _element_value(root)}
    except (ValueError, RecursionError, ElementTree.ParseError):
        pass
    return None


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _element_value(element: ElementTree.Element) -> Any:
    text = (element.text or "").strip()
    pairs: list[tuple[str, Any]] = [(f"@{_local_name(name)}", value) for name, value in element.items()]
    pairs += [(_local_name(child.tag), _element_value(child)) for child in element]
    if pairs and text:
        pairs.append(("#text", text))
    return gather(pairs) or text
