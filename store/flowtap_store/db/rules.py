"""Mock rules, and the memo through which the processes of one machine hand them to its taps.

A rule names the tap runs that it was made for, so it ends with them however they end, and nobody has to clean up.
A tap never writes here. It reports the rules that it has loaded, and their hits, in its capture's details.
"""

import base64
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from flowtap_store.db.captures import Capture
from flowtap_store.db.store import Store
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Response

HITS = "mock_hits"
"""The detail of a tap's capture that maps the id of each rule it has loaded, as text, to the rule's hits."""
WAIT_FOR_TAP_SECONDS = 600

_RULES = "mocks"
_REVISION = "mocks.revision"  # Apart from the rules, whose bodies are too big to read several times a second.


@dataclass(frozen=True, kw_only=True)
class Rule:
    url: str
    method: str | None = None
    response: Response | None = None
    """Without one, and without `drop`, the request goes on to its origin after the delay."""
    delay: float = 0
    drop: bool = False
    times: int | None = None
    flow: int | None = None
    """The flow that the response was taken from."""

    # Given by the rule book.
    id: int = 0
    created: float = 0
    taps: tuple[int, ...] = ()
    """The captures of the taps that ran when it was made. If none did, it is for the next one to start."""
    last_capture: int = 0
    """The newest capture when it was made."""


type Standing = tuple[Rule, list[Capture]]
"""A rule, and the running taps that it is for: none while it waits for one to start."""


class RuleBook:
    def __init__(self, store: Store) -> None:
        self._store = store

    def revision(self) -> str | None:
        """Changes whenever the rules do, and is cheap to read."""
        return self._store.memos.read(_REVISION).get("token")

    def standing(self) -> list[Standing]:
        """The rules whose taps still run or are yet to start, oldest first."""
        rules = [_unpacked(packed) for packed in self._store.memos.read(_RULES).get("rules", [])]
        return _standing(rules, self._taps(self._store.captures.all())) if rules else []

    def add(self, rule: Rule) -> Rule:
        captures = self._store.captures.all()
        running = tuple(tap.id for tap in self._taps(captures) if tap.live)
        rule = replace(rule, created=time.time(), taps=running, last_capture=captures[0].id if captures else 0)
        with self._editing() as memo:
            memo["last_id"] = memo.get("last_id", 0) + 1
            rule = replace(rule, id=memo["last_id"])
            memo["rules"].append(_packed(rule))
        return rule

    def remove(self, ids: Collection[int]) -> None:
        with self._editing() as memo:
            memo["rules"] = [packed for packed in memo["rules"] if packed["id"] not in ids]

    def _taps(self, captures: list[Capture]) -> list[Capture]:
        """Every run of a tap on this machine, oldest first."""
        machine = self._store.machine
        return [one for one in reversed(captures) if one.source == Source.TAP and one.pid and one.machine == machine]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        """Rules that have ended are swept out on the way."""
        known = {packed["id"] for packed in self._store.memos.read(_RULES).get("rules", [])}
        ended = known - {rule.id for rule, _ in self.standing()}
        with self._store.memos.edit(_RULES) as memo:
            memo["rules"] = [packed for packed in memo.get("rules", []) if packed["id"] not in ended]
            yield memo
        with self._store.memos.edit(_REVISION) as revision:
            revision["token"] = uuid.uuid4().hex


def _standing(rules: list[Rule], taps: list[Capture]) -> list[Standing]:
    standing = []
    for rule in rules:
        deadline = rule.created + WAIT_FOR_TAP_SECONDS
        if rule.taps:
            own = [tap for tap in taps if tap.id in rule.taps]
        else:
            own = [tap for tap in taps if tap.id > rule.last_capture and tap.started < deadline][:1]
        running = [tap for tap in own if tap.live]
        if running or (not rule.taps and not own and time.time() < deadline):
            standing.append((rule, running))
    return standing


def _packed(rule: Rule) -> dict[str, Any]:
    response = rule.response and {
        "status": rule.response.status,
        "headers": rule.response.headers,
        "trailers": rule.response.trailers,
        "body": base64.b64encode(rule.response.body.data).decode(),
    }
    return vars(rule) | {"response": response}


def _unpacked(packed: dict[str, Any]) -> Rule:
    response = packed["response"] and Response(
        status=packed["response"]["status"],
        headers=Headers(map(tuple, packed["response"]["headers"])),
        trailers=Headers(map(tuple, packed["response"]["trailers"])),
        body=Body(base64.b64decode(packed["response"]["body"])),
    )
    return replace(Rule(**packed), response=response, taps=tuple(packed["taps"]))
