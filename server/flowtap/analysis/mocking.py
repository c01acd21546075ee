"""Adding, listing and removing the rules by which a running tap answers in place of the origin."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from flowtap.analysis.mock_responses import overridden, recorded_response
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.captures import Capture
from flowtap_store.db.rules import HITS, Rule, RuleBook
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter.url_glob import UrlGlob
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import TOKEN
from flowtap_store.model.sides import Response
from flowtap_store.units import counted, format_duration, format_size, parse_duration

MAX_DELAY_SECONDS = 300
_CONFIRMATION_SECONDS = 5
_POLL_SECONDS = 0.02


class MockState(StrEnum):
    ACTIVE = "active"
    WAITING = "waiting for a tap to start"
    UNCONFIRMED = "not yet confirmed by the tap"
    USED_UP = "used up"


@dataclass(frozen=True, kw_only=True)
class Mock:
    """A rule as a caller sees it."""

    id: int
    url: str
    method: str | None
    effect: str
    times: int | None
    hits: int
    state: MockState

    def __str__(self) -> str:
        hits = counted(self.hits, "hit") + (f" of {self.times}" if self.times else "")
        state = "" if self.state == MockState.ACTIVE else f", {self.state}"
        return f"mock {self.id} ({hits}{state}): {self.method or 'any'} {self.url} → {self.effect}"


class Mocks:
    """`notify` is called after each change, by a caller that can tell its tap sooner than the tap would look."""

    def __init__(self, context: ReadContext, *, notify: Callable[[], None] = lambda: None) -> None:
        self._context = context
        self._notify = notify
        self._book = RuleBook(context.store)

    def add(
        self,
        url: str | None = None,
        *,
        method: str | None = None,
        status: int | None = None,
        headers: Mapping[str, Any] | None = None,
        body: Any = None,
        flow: int | None = None,
        set: Mapping[str, Any] | None = None,
        remove: Collection[str] = (),
        delay: float | str = 0,
        drop: bool = False,
        times: int | None = None,
    ) -> Mock:
        """Add a rule, and wait until the running taps apply it. The `state` of the result says whether they do.

        `body` is bytes, text, or a value to send as JSON. `flow` answers with that flow's response, changed by `set`
        and `remove`; without a `url` it also says what to match. A `delay` alone lets the origin answer, late.
        """
        seconds = parse_duration(delay, default_unit="s") if isinstance(delay, str) else delay
        answers = status is not None or body is not None or flow is not None or bool(headers)
        _check_effect(answers=answers, seconds=seconds, drop=drop, times=times)
        response: Response | None = Response(status=200) if answers else None
        if flow is not None:
            recorded = self._context.store.get(flow)
            self._context.catch_up()
            response = recorded_response(self._context, recorded, set or {}, remove)
            if not url:
                url, method = self._endpoint(recorded), method or recorded.method
        elif set or remove:
            raise UsageError("set and remove change a recorded response. Name its flow too, or give a body instead.")
        url = (url or "").strip()
        UrlGlob(url)  # Refused here, if the tap could not use it.
        self._context.store.database.open(for_writing=True)
        response = response and overridden(response, status, headers or {}, body)
        rule = self._book.add(
            Rule(url=url, method=_method(method), response=response, delay=seconds, drop=drop, times=times, flow=flow)
        )
        self._await_taps(lambda tap: tap.id not in rule.taps or str(rule.id) in tap.details.get(HITS, {}))
        return self._one(rule.id)

    def rules(self) -> list[Mock]:
        """The rules that can still change traffic, oldest first. `str(rule)` is one masked line."""
        return [mock for mock in self.all() if mock.state != MockState.USED_UP]

    def all(self) -> list[Mock]:
        """Like `rules`, with those that are used up."""
        if standing := self._book.standing():
            self._context.catch_up()
        return [self._seen(rule, taps) for rule, taps in standing]

    def remove(self, id: int | None = None, *, url: str | None = None) -> list[Mock]:
        """Remove the rule with this id, or those with this glob, and wait until the taps have dropped them."""
        if id is not None:
            return self._remove([self._one(id)])
        if not url:
            raise UsageError("Say which mock to remove, by its id or its url. reset_environment removes them all.")
        mocks = [self._seen(rule, taps) for rule, taps in self._book.standing() if rule.url == url.strip()]
        if not mocks:
            raise NotFoundError("No mock has that url. List the mocks to see their ids.")
        return self._remove(mocks)

    def clear(self) -> list[Mock]:
        """Remove every rule."""
        mocks = self.all()
        return self._remove(mocks) if mocks else []

    def reset(self) -> list[str]:
        """Like `clear`, with one line for each thing done."""
        return [f"Removed {mock}" for mock in self.clear()]

    def _one(self, id: int) -> Mock:
        if found := [mock for mock in self.all() if mock.id == id]:
            return found[0]
        raise NotFoundError(f"There is no mock {id}; a mock ends with its tap. List the mocks to see their ids.")

    def _remove(self, mocks: list[Mock]) -> list[Mock]:
        self._book.remove({mock.id for mock in mocks})
        self._await_taps(lambda tap: not any(str(mock.id) in tap.details.get(HITS, {}) for mock in mocks))
        return mocks

    def _await_taps(self, has_caught_up: Callable[[Capture], bool]) -> None:
        self._notify()
        store, deadline = self._context.store, time.monotonic() + _CONFIRMATION_SECONDS
        while time.monotonic() < deadline:
            if all(has_caught_up(tap) for tap in store.captures.live() if tap.machine == store.machine):
                return
            time.sleep(_POLL_SECONDS)

    def _endpoint(self, flow: Flow) -> str:
        request = self._context.mask(flow).flow().request
        return request.origin + (request.path or "/")

    def _seen(self, rule: Rule, taps: list[Capture]) -> Mock:
        hits = [tap.details.get(HITS, {}).get(str(rule.id)) for tap in taps]
        if not taps:
            state = MockState.WAITING
        elif None in hits:
            state = MockState.UNCONFIRMED
        else:
            state = MockState.USED_UP if rule.times and min(hits) >= rule.times else MockState.ACTIVE
        return Mock(
            id=rule.id,
            url=self._context.mask().url(rule.url),
            method=rule.method,
            effect=_effect(rule),
            times=rule.times,
            hits=sum(filter(None, hits)),
            state=state,
        )


def _check_effect(*, answers: bool, seconds: float, drop: bool, times: int | None) -> None:
    if not 0 <= seconds <= MAX_DELAY_SECONDS:
        raise UsageError(f"The delay is in seconds, from 0 to {MAX_DELAY_SECONDS}. Write half a second as 0.5.")
    if times is not None and times < 1:
        raise UsageError("times is at least 1. Leave it out for a mock that applies every time.")
    if drop and answers:
        raise UsageError("A dropped connection has no response. Give either drop, or status, headers, body and flow.")
    if not (answers or drop or seconds):
        raise UsageError("Say what the mock does: give a status, a body, a flow, a delay or drop.")


def _method(written: str | None) -> str | None:
    method = (written or "").strip().upper()
    if method in ("", "*", "ANY"):
        return None
    if not TOKEN.fullmatch(method) or "|" in method or method == "CONNECT":
        raise UsageError("Give one method, such as GET or POST, or leave it out to match any.")
    return method


def _effect(rule: Rule) -> str:
    effect = "dropped connection" if rule.drop else "the origin's own answer"
    if response := rule.response:
        effect = f"{response.status}, {format_size(len(response.body.data))}"
        effect += f" from #{rule.flow}" if rule.flow else ""
    return effect + (f" after {format_duration(rule.delay * 1000)}" if rule.delay else "")
