"""One proxy's view of an exchange, reduced to what pairing compares."""

import math
import re
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Self

from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side

_FRESH_SECONDS = 60
_ALTERED = re.compile(r"rewrit|mapped|map remote", re.IGNORECASE)
_ANSWERED_LOCALLY = re.compile(r"map\W?local|to local\b|local file|blocked", re.IGNORECASE)


def was_answered_locally(flow: Flow) -> bool:
    """Whether Charles says that it answered in place of the next hop."""
    return any(_ANSWERED_LOCALLY.search(note) for note in flow.notes)


@dataclass(frozen=True, kw_only=True, slots=True)
class Sighting:
    """What pairing compares of a flow."""

    id: int
    start: float
    end: float
    method: str
    host: str
    target: str
    agent: str
    headers: int
    sent: int
    received: int | None
    """None while the flow is in flight."""
    date: float | None
    """The response's own, in whole seconds. Both views of an exchange have the same."""
    altered: bool
    local: bool
    mocked: bool

    @classmethod
    def of(cls, flow: Flow) -> Self:
        request, is_tunnel = flow.request, flow.method == "CONNECT"

        def body(side: Side | None) -> bytes:
            return side.content.data if side and not is_tunnel else b""

        # Proxies pass these on untouched, and they tell equal requests of different users apart.
        own = [(name.lower(), value) for name, value in request.headers if name.lower().startswith(("x-", "auth"))]
        return cls(
            id=flow.id,
            start=flow.started,
            end=math.inf if flow.pending else flow.started + (flow.duration_ms or 0) / 1000,
            method=flow.method,
            host=f"{request.host}:{request.port}",
            target=request.target,
            agent=request.headers.get("user-agent", ""),
            headers=hash(frozenset([*own, *request.cookies])),
            sent=hash(body(request)),
            received=None if flow.pending else hash((flow.status, body(flow.response))),
            date=_origin_date(flow),
            altered=any(_ALTERED.search(note) for note in flow.notes),
            local=was_answered_locally(flow),
            mocked=flow.mocked,
        )

    @property
    def call(self) -> tuple[str, str, str]:
        return self.method, self.host, self.target

    @property
    def is_done(self) -> bool:
        return self.received is not None

    @property
    def has_fresh_date(self) -> bool:
        """Whether its date is the time of this exchange, and no fixed text."""
        return self.date is not None and self.start - _FRESH_SECONDS <= self.date <= self.end + _FRESH_SECONDS


def _origin_date(flow: Flow) -> float | None:
    """When the response was sent, by the clock of whoever sent it. A cache keeps the first `Date` and adds `Age`."""
    if not flow.response:
        return None
    headers = flow.response.headers
    try:
        date = parsedate_to_datetime(headers.get_all("date")[-1])
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() + int(headers.get("age", "0"))
    except (IndexError, ValueError, OverflowError):
        return None
