"""Listing, adding and removing the rules by which running taps change traffic."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice
from typing import ClassVar

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.rule_text import describe_effect, split_url_terms
from flowtap_store.db.captures import Capture
from flowtap_store.db.queries import Order
from flowtap_store.db.rules import Rule, RuleBook
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.stages import check_decidable, deadline_of
from flowtap_store.model.actions import Action, MockAction, Rewrite, Throttle
from flowtap_store.model.text import storable
from flowtap_store.units import counted

_CONFIRMATION_SECONDS = 5
_POLL_SECONDS = 0.05
_RECENT_FLOWS = 1000
_COUNTING_SECONDS = 3
_ORIGINS_NAMED = 5
_KINDS: dict[type[Action], str] = {MockAction: "mock", Rewrite: "rewrite", Throttle: "throttle"}


class RuleState(StrEnum):
    ACTIVE = "active"
    WAITING = "waiting for a tap to start"
    UNCONFIRMED = "not yet confirmed by the tap"
    USED_UP = "used up"


@dataclass(frozen=True, kw_only=True)
class RecentMatches:
    """How a new rule's filter does on the latest flows."""

    matched: int
    flows: int
    is_complete: bool
    """False if the search ran out of time."""
    origins: list[str]
    """If nothing matched: the origins of those flows that the filter was most likely meant for."""


@dataclass(frozen=True, kw_only=True)
class ListedRule:
    """A rule as a caller sees it. Under masking, all of its text is masked."""

    id: int
    kind: str
    """`mock`, `rewrite` or `throttle`."""
    url: str | None
    """A mock's glob."""
    method: str | None
    filter: str
    """What it matches besides `url` and `method`."""
    effect: str
    times: int | None
    hits: int
    state: RuleState
    problems: int
    """How often it could not do all that it should."""
    last_problem: str | None
    recent: RecentMatches | None = None
    """Only a rule that was just added has it."""

    def __str__(self) -> str:
        usage = counted(self.hits, "hit")
        if self.times:
            usage += f" of {self.times}"
        if self.problems:
            usage += f", {counted(self.problems, 'problem')}"
        if self.state != RuleState.ACTIVE:
            usage += f", {self.state}"
        subject = self.filter
        if self.url:
            subject = f"{self.method or 'any'} {self.url} {self.filter}".rstrip()
        return f"{self.kind} {self.id} ({usage}): {subject or 'all traffic'} → {self.effect}"


class Rules:
    """The rules of every kind. `notify` is called after each change, to tell a tap sooner than it would look."""

    _kind: ClassVar[str | None] = None
    """A subclass sees only the rules of this kind."""

    def __init__(self, context: ReadContext, *, notify: Callable[[], None] = lambda: None) -> None:
        self._context = context
        self._notify = notify
        self._book = RuleBook(context.store)

    def add_action(
        self,
        filter: str,
        action: Action,
        times: int | None = None,
        *,
        ends_with_process: bool = False,
    ) -> ListedRule:
        """Add a rule, and wait until the running taps apply it. The `state` of the result says whether they do.

        The caller checks the action, as `mocks.add` and `rewrites.add` do. For the keyword, see `RuleBook.add`.
        """
        check_times(times)
        store = self._context.store
        store.database.open(for_writing=True)
        filter = storable(filter.strip())
        parsed = store.parse(filter)
        check_decidable(parsed, deadline_of(action))
        recent = self._recent_matches(parsed, filter)
        masked = self._context.hides_secrets_from_filters
        id = self._book.add(filter, action, times, masked=masked, ends_with_process=ends_with_process)
        tap_ids = {tap.id for rule in self._book.in_force() if rule.id == id for tap in rule.taps}
        self._await_taps(lambda tap: tap.id in tap_ids and tap.hits_of(id) is None)
        return replace(self.get(id), recent=recent)

    def all(self) -> list[ListedRule]:
        """Return the rules, oldest first. `str(rule)` is one masked line."""
        rules = self.stored()
        if rules:
            self._context.catch_up()
        return [self._listed(rule) for rule in rules]

    def stored(self) -> list[Rule]:
        """Like `all`, with each rule's own filter and action. They are not masked, so never show them."""
        kinds = [self._kind] if self._kind else _KINDS.values()
        return [rule for rule in self._book.in_force() if kind_of(rule.action) in kinds]

    def get(self, id: int) -> ListedRule:
        for rule in self.all():
            if rule.id == id:
                return rule
        noun = self._kind or "rule"
        raise NotFoundError(f"There is no {noun} {id}; a {noun} ends with its tap. List the {noun}s to see their ids.")

    def remove(self, id: int | None = None) -> list[ListedRule]:
        """Remove a rule, and wait until the taps have dropped it."""
        if id is None:
            raise UsageError(
                f"Say which {self._kind or 'rule'} to remove, by its id. reset_environment removes them all."
            )
        return self._remove([self.get(id)])

    def clear(self) -> list[ListedRule]:
        """Remove all of these rules."""
        return self._remove(self.all())

    def reset(self) -> list[str]:
        """Like `clear`, with one line for each thing done."""
        return [f"Removed {rule}" for rule in self.clear()]

    def _remove(self, rules: list[ListedRule]) -> list[ListedRule]:
        if rules:
            self._book.remove({rule.id for rule in rules})
            self._await_taps(lambda tap: any(tap.hits_of(rule.id) is not None for rule in rules))
        return rules

    def _await_taps(self, is_behind: Callable[[Capture], bool]) -> None:
        self._notify()
        store = self._context.store
        deadline = time.monotonic() + _CONFIRMATION_SECONDS
        while time.monotonic() < deadline:
            if not any(is_behind(tap) for tap in store.captures.live_on_this_machine()):
                return
            time.sleep(_POLL_SECONDS)

    def _recent_matches(self, filter: Filter, written: str) -> RecentMatches:
        context = replace(self._context, seconds=_COUNTING_SECONDS)
        context.catch_up()
        is_recent = attributes.ID.between(low=context.store.last_id() - _RECENT_FLOWS + 1)
        matches = context.entries(context.query(is_recent & filter))
        matched = sum(1 for _ in matches)
        flows = context.store.query(is_recent).count()
        origins = [] if matched else self._likely_origins(is_recent, written.lower())
        return RecentMatches(matched=matched, flows=flows, is_complete=not matches.coverage, origins=origins)

    def _likely_origins(self, is_recent: Filter, written: str) -> list[str]:
        """Return the origins whose host the filter's text mentions, and then the busiest."""
        store = self._context.store
        recent = store.query(is_recent)
        buckets = recent.buckets()
        counts = Counter(buckets[entry.bucket_id].host for entry in recent.entries() if entry.bucket_id in buckets)
        hosts = sorted(counts, key=lambda host: (re.sub(r":\d+$", "", host) not in written, -counts[host]))
        origins = []
        for host in hosts[:_ORIGINS_NAMED]:
            for flow in islice(store.flows(is_recent & attributes.HOST.one_of(host), Order.NEWEST), 1):
                origins.append(self._context.mask().text(flow.request.origin))
        return origins

    def _listed(self, rule: Rule) -> ListedRule:
        mask = self._context.mask()
        url, method, rest = split_url_terms(rule)
        problems = [found for found in (tap.problems_of(rule.id) for tap in rule.taps) if found]
        return ListedRule(
            id=rule.id,
            kind=kind_of(rule.action) or "",
            url=url and mask.url(url),
            method=method,
            filter=mask.text(rest),
            effect=describe_effect(self._context, rule.action),
            times=rule.times,
            hits=sum(tap.hits_of(rule.id) or 0 for tap in rule.taps),
            state=_state_of(rule),
            problems=sum(count for count, _ in problems),
            last_problem=next((mask.text(problem) for _, problem in problems), None),
        )


def check_times(times: int | None) -> None:
    if times is not None and not 1 <= times < 2**63:
        raise UsageError("times is at least 1. Leave it out for a rule that applies every time.")


def kind_of(action: Action) -> str | None:
    """Return `mock`, `rewrite` or `throttle`. An action that is no rule, such as a resume, has no kind."""
    return next((name for kind, name in _KINDS.items() if isinstance(action, kind)), None)


def _state_of(rule: Rule) -> RuleState:
    if not rule.taps:
        return RuleState.WAITING
    if any(tap.hits_of(rule.id) is None for tap in rule.taps):
        return RuleState.UNCONFIRMED
    if rule.is_used_up:
        return RuleState.USED_UP
    return RuleState.ACTIVE
