"""One proxy's view of an exchange, reduced to what pairing compares."""

import math
import re
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Self

from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import Side

_FRESH_DATE_SECONDS = 60
# What Charles writes in the notes of an entry.
_REWRITTEN = re.compile(r"rewrit|mapped|map remote", re.IGNORECASE)
_ANSWERED_LOCALLY = re.compile(r"map\W?local|to local\b|local file|blocked", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, slots=True)
class PairingKey:
    id: int
    start: float
    end: float
    method: str
    host: str
    target: str
    user_agent: str
    headers_hash: int
    request_hash: int
    response_hash: int | None
    """None while the flow is in flight."""
    date: float | None
    """The response's Date, in whole seconds. Both views of an exchange have the same."""
    rewritten: bool
    answered_locally: bool
    mocked: bool

    @classmethod
    def from_flow(cls, flow: Flow) -> Self:
        request = flow.request
        end = math.inf
        response_hash = None
        if not flow.pending:
            end = flow.started + (flow.duration_ms or 0) / 1000
            response_hash = hash((flow.status, _body(flow, flow.response)))
        # Proxies pass these on unchanged, and they tell equal requests of different users apart.
        headers = [(name.lower(), value) for name, value in request.headers if name.lower().startswith(("x-", "auth"))]
        return cls(
            id=flow.id,
            start=flow.started,
            end=end,
            method=flow.method,
            host=f"{request.host}:{request.port}",
            target=request.target,
            user_agent=request.headers.get("user-agent", ""),
            headers_hash=hash(frozenset([*headers, *request.cookies])),
            request_hash=hash(_body(flow, request)),
            response_hash=response_hash,
            date=_origin_date(flow),
            rewritten=_has_charles_note(flow, _REWRITTEN),
            answered_locally=was_answered_locally(flow),
            mocked=flow.mocked,
        )

    @property
    def request_line(self) -> tuple[str, str, str]:
        return self.method, self.host, self.target

    @property
    def is_done(self) -> bool:
        return self.response_hash is not None

    @property
    def has_fresh_date(self) -> bool:
        """Whether its date is the time of this exchange, and not a fixed text."""
        if self.date is None:
            return False
        return self.start - _FRESH_DATE_SECONDS <= self.date <= self.end + _FRESH_DATE_SECONDS


def was_answered_locally(flow: Flow) -> bool:
    """Whether Charles says that it answered the request itself."""
    return _has_charles_note(flow, _ANSWERED_LOCALLY)


def _has_charles_note(flow: Flow, pattern: re.Pattern[str]) -> bool:
    """Whether Charles wrote such a note. Those of other flows are flowtap's or the user's."""
    return flow.source == Source.CHARLES and any(pattern.search(note) for note in flow.recorded_notes)


def _body(flow: Flow, side: Side | None) -> bytes:
    if side is None or flow.method == "CONNECT":  # Only Charles keeps the bytes of a tunnel.
        return b""
    return side.content.data


def _origin_date(flow: Flow) -> float | None:
    """Return when the response was sent, by its sender's clock. A cache keeps the first `Date` and adds `Age`."""
    if not flow.response:
        return None
    headers = flow.response.headers
    try:
        date = parsedate_to_datetime(headers.get_all("date")[-1])
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() + int(headers.get("age", "0"))
    except (IndexError, ValueError, OverflowError):
        return None
