"""Which recorded flow answers a request. No I/O.

- The method and the URL must match, query order aside. Headers are never compared.
- Among those that do, the one whose body differs in the fewest fields wins.
- Equals are served in recorded order, and the last of them again once they have run out.
- A secret's label in the recording stands for any value.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from flowtap_store.bodies.content import Kind
from flowtap_store.bodies.forms import gather
from flowtap_store.errors import UsageError
from flowtap_store.flow import Flow
from flowtap_store.parts import Request
from flowtap_store.paths import Path, as_text, leaves, parse_path
from flowtap_store.secrets.spans import LABEL

type Fields = dict[Path, Any]

_ANY_STEP = "*"
_IGNORABLE = ("query", "body", "host", "headers", "cookies")
_ABSENT = object()


@dataclass(frozen=True)
class Match:
    flow: Flow
    differences: list[Path]
    """The fields of the body that are not as recorded."""


@dataclass(frozen=True)
class Miss:
    """A request that was not answered."""

    sent: Flow
    problem: str = "is not in the recording"
    nearest: Flow | None = None
    differences: tuple[Path, ...] = ()


def url_fields(request: Request) -> Fields:
    """What must match. `request.host` takes in the scheme and the port."""
    return {
        ("request", "method"): request.method.upper(),
        ("request", "host"): re.sub(r"^ws", "http", request.origin),
        ("request", "path"): _path(request),
        **{("request", "query", name): value for name, value in gather(sorted(request.query)).items()},
    }


def body_fields(request: Request) -> Fields:
    content = request.content
    if content.kind == Kind.BINARY or content.problem:
        return {("request", "body"): f"{content.placeholder} {hashlib.sha256(content.data).hexdigest()[:12]}"}
    return {} if content.value in (None, {}) else dict(leaves(content.value, ("request", "body")))


def ignored_path(written: str) -> Path:
    """Read a field path, in which `[*]` and `*` stand for any index or name.

    Raises:
        UsageError: It names nothing that could be ignored.
    """
    spelt = re.sub(r"\[\*?]|\.\*(?=[.\[]|$)", f'."{_ANY_STEP}"', written.strip())
    path = parse_path(f"request.{spelt.removeprefix('request.')}")
    if not path or path[1] not in _IGNORABLE:
        raise UsageError(
            f"Cannot ignore {written[:200]!r}. Name a field of the request, such as request.query.ts, "
            "request.body.items[*].id or request.host."
        )
    return path


class _Fingerprint:
    """The fields of a request that count."""

    def __init__(self, flow: Flow, ignored: list[Path]) -> None:
        self.flow = flow
        self.served = False
        self._ignored = ignored

    @cached_property
    def url(self) -> Fields:
        return self._kept(url_fields(self.flow.request))

    @cached_property
    def body(self) -> Fields:
        return self._kept(body_fields(self.flow.request))

    @cached_property
    def repeats(self) -> Fields:
        """The query's repeated names, with their values in the order sent."""
        query = gather(self.flow.request.query)
        return self._kept({("request", "query", name): one for name, one in query.items() if isinstance(one, list)})

    def _kept(self, fields: Fields) -> Fields:
        return {path: value for path, value in fields.items() if not any(_within(path, one) for one in self._ignored)}

    def body_differences(self, sent: "_Fingerprint") -> list[Path]:
        """What was not recorded whole cannot be said to differ."""
        return _differences(self.body, sent.body) if self.flow.request.content.complete else []

    def differences(self, sent: "_Fingerprint") -> list[Path]:
        return _differences(self.url, sent.url) + self.body_differences(sent)

    def distance(self, sent: "_Fingerprint") -> tuple[int, bool, int, bool]:
        """The body counts first. Then, a 304 is of no use to a client that has no copy, an equal value beats one that
        a label admits, and `sort=a&sort=b` need not mean `sort=b&sort=a`."""
        is_conditional = any(name.lower().startswith("if-") for name, _ in sent.flow.request.headers)
        fields = sent.url | sent.body
        labels = sum(
            isinstance(value, str) and value != fields.get(path) and LABEL.search(value) is not None
            for path, value in (self.url | self.body).items()
        )
        is_useless = self.flow.status == 304 and not is_conditional
        return len(self.body_differences(sent)), is_useless, labels, self.repeats != sent.repeats


class Matcher:
    """One pass through a recording: it remembers what it has served.

    With `match_body`, the body must be as recorded too.
    """

    def __init__(self, flows: Iterable[Flow] = (), *, ignore: Iterable[str] = (), match_body: bool = False) -> None:
        self._ignored = [ignored_path(written) for written in ignore]
        self._match_body = match_body
        self.flows = sorted((flow for flow in flows if flow.method != "CONNECT"), key=lambda flow: flow.started)
        self._recorded = [_Fingerprint(flow, self._ignored) for flow in self.flows]
        self._by_path: defaultdict[str, list[int]] = defaultdict(list)
        for position, recorded in enumerate(self._recorded):
            self._by_path[_path(recorded.flow.request)].append(position)
        self._masked_paths = [path for path in self._by_path if LABEL.search(path)]

    def take(self, flow: Flow) -> Match | Miss:
        sent, path = _Fingerprint(flow, self._ignored), _path(flow.request)
        masked = (known for known in self._masked_paths if _admits(known.split("/"), path.split("/")))
        on_path = self._on({path, *masked})
        candidates = [recorded for recorded in on_path if not _differences(recorded.url, sent.url)]
        if self._match_body:
            candidates = [recorded for recorded in candidates if not recorded.body_differences(sent)]
        if not candidates:
            return _miss(sent, on_path or self._on(self._similar_paths(path)))
        distances = [recorded.distance(sent) for recorded in candidates]
        least = min(distances)
        equals = [recorded for recorded, distance in zip(candidates, distances, strict=True) if distance == least]
        chosen = next((recorded for recorded in equals if not recorded.served), equals[-1])
        chosen.served = True
        return Match(chosen.flow, chosen.body_differences(sent))

    def _on(self, paths: Iterable[str]) -> list[_Fingerprint]:
        positions = sorted(position for path in paths for position in self._by_path.get(path, ()))
        return [self._recorded[position] for position in positions]

    def _similar_paths(self, path: str) -> list[str]:
        by_start = {known[:200]: known for known in self._by_path}  # difflib is quadratic.
        return [by_start[start] for start in get_close_matches(path[:200], by_start, n=1, cutoff=0)]


def _miss(sent: _Fingerprint, similar: list[_Fingerprint]) -> Miss:
    if not similar:
        return Miss(sent.flow)
    nearest = min(similar, key=lambda one: (len(_differences(one.url, sent.url)), len(one.body_differences(sent))))
    return Miss(sent.flow, nearest=nearest.flow, differences=tuple(nearest.differences(sent)))


def _path(request: Request) -> str:
    """Decoded, except that an escaped slash stays within its segment."""
    segments = (unquote(segment, errors="surrogateescape") for segment in request.path.split("/"))
    return "/".join(segment.replace("/", "%2F") for segment in segments) or "/"


def _within(path: Path, ignored: Path) -> bool:
    steps = zip(ignored, path, strict=False)
    return len(path) >= len(ignored) and all(step in (_ANY_STEP, actual) for step, actual in steps)


def _differences(recorded: Fields, sent: Fields) -> list[Path]:
    return [path for path in recorded | sent if not _admits(recorded.get(path, _ABSENT), sent.get(path, _ABSENT))]


def _admits(recorded: Any, sent: Any) -> bool:
    if isinstance(recorded, list) and isinstance(sent, list):
        return len(recorded) == len(sent) and all(map(_admits, recorded, sent))
    if sent is _ABSENT or not isinstance(recorded, str) or not LABEL.search(recorded):
        return bool(recorded == sent) and isinstance(recorded, bool) == isinstance(sent, bool)
    first, *middle, last = LABEL.split(recorded)
    text, position = as_text(sent), len(first)
    for piece in middle:  # Not a regex, which could backtrack for ever.
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text.endswith(last, position)
