"""Secrets that a URL holds with a raw `&`, `?` or `=`, so that parts of them look like parameters.

A filter counts whole parameters without masking each flow, except beside a stored secret. So these must be stored,
even if only the flow's own body shows them. That is asked of every flow that is saved, and few bodies need a search.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from urllib.parse import unquote

from flowtap_store.model.flow import Flow
from flowtap_store.model.text import to_text
from flowtap_store.secrets.discovery import Findings, text_secrets
from flowtap_store.secrets.known_values import MIN_LENGTH

_SPELLINGS = {
    "&": (b"&", b"%26", b"\\u0026", b"&amp;"),
    "?": (b"?", b"%3F", b"%3f"),
    "=": (b"=", b"%3D", b"%3d", b"\\u003d"),
}
_SEPARATOR = re.compile(rf"[?&]|=(?<=[^?&=]{{{MIN_LENGTH - 2}}}=)(?==?(?:&|$))")  # Or base64's padding, after a name.
_LETTERS_BEFORE = re.compile(r"[A-Za-z0-9]{0,4}$")
_LETTERS_AFTER = re.compile(r"[A-Za-z0-9]{0,4}")
_BYTES_BEFORE = 300
_BYTES_AFTER = 100


def secrets_across_parameters(flow: Flow) -> set[str]:
    """Return at least those of a flow's secrets that cross a separator in its URL, and that no header shows."""
    if "=" not in flow.url:
        return set()
    findings = Findings(flow)
    found: set[str] = set()
    if flow.url.count("?") > 1:
        found = {span.secret for span in findings.in_url if span.secret}
    surroundings = "\n".join(_around_joints(flow))
    if surroundings and (findings.context.tells_of_secrets or text_secrets(surroundings)):
        found |= findings.secrets
    return {secret for secret in found if any(separator in unquote(secret) for separator in _SPELLINGS)}


def _around_joints(flow: Flow) -> Iterator[str]:
    """Yield the parts of the bodies and frames that repeat a separator of the URL, with the letters on both sides."""
    joints = _joints(unquote(flow.url))
    bodies = [side.content.data for side in flow.sides.values()] + [frame.body.data for frame in flow.frames]
    for data in filter(None, bodies):
        for separator, neighbours in joints.items():
            spellings = [spelling for spelling in _SPELLINGS[separator] if spelling in data]
            for spelling, (before, after) in product(spellings, neighbours):
                yield from _around(data, before + spelling + after)


def _joints(url: str) -> dict[str, set[tuple[bytes, bytes]]]:
    """Return the letters before and after each separator of a URL, by separator."""
    joints = defaultdict(set)
    for separator in _SEPARATOR.finditer(url):
        before = _LETTERS_BEFORE.findall(url, max(0, separator.start() - 4), separator.start())[0]
        after = _LETTERS_AFTER.findall(url, separator.end(), separator.end() + 4)[0]
        joints[separator[0]].add((before.encode(), after.encode()))
    return joints


def _around(data: bytes, joint: bytes) -> Iterator[str]:
    position = data.find(joint)
    while position >= 0:
        yield to_text(data[max(0, position - _BYTES_BEFORE) : position + _BYTES_AFTER])
        position = data.find(joint, position + _BYTES_AFTER // 2)
