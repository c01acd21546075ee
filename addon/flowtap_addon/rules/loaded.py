"""The rules that a tap has loaded, and what else they need of the store.

- The event loop never waits for the store. A thread loads the rules, and the writer takes the hits.
- Hits are counted here, in memory, so `times` holds whatever state the store is in.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

from flowtap_store.db.carriers import CarriedSecrets
from flowtap_store.db.known_names import KnownNames
from flowtap_store.db.message_types import StoredSchema
from flowtap_store.db.rules import Rule, RuleBook
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import AllOf
from flowtap_store.filter.secret_guard import SecretGuard
from flowtap_store.filter.stages import HostScope, Stage, deadline_of, split_by_stage
from flowtap_store.model.actions import Rewrite
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import Request, Response

_MAX_PROBLEM_LENGTH = 300
_THREADS = ThreadPoolExecutor(8, "flowtap-rules")
"""Not asyncio's own, in which a slow decoder would hold up DNS look-ups."""


async def in_thread[**Arguments, Result](
    function: Callable[Arguments, Result], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Result:
    """Run what reads a body, the store or a file, while other traffic goes on."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, partial(function, *arguments, **keywords))


class LoadedRule:
    """A rule in this tap. Match with its `filter`, which guards secrets, and not with that of its `rule`."""

    def __init__(self, rule: Rule, store: Store) -> None:
        self.rule = rule
        self.deadline = deadline_of(rule.action)
        self.hosts = HostScope(rule.filter)
        self._names = KnownNames(store.database, rule.filter)
        self._stages = split_by_stage(rule.filter, self.deadline)
        if rule.masked:  # Otherwise its hits would spell out a secret.
            guard = SecretGuard(store.vault)
            self._stages = {stage: guard.guard(part) for stage, part in self._stages.items()}
        self.filter = AllOf(tuple(self._stages.values()))
        self.since = time.time()
        self.hits = 0
        self.problem_count = 0
        self.last_problem = ""
        self.has_ended = False

    @property
    def name(self) -> str:
        kind = "rewrite" if self.rewrite else "mock"
        return f"{kind} {self.rule.id}"

    @property
    def rewrite(self) -> Rewrite | None:
        return self.rule.action if isinstance(self.rule.action, Rewrite) else None

    @property
    def is_usable(self) -> bool:
        return not self.has_ended and self.hits != self.rule.times

    @cached_property
    def needs_fresh_body(self) -> bool:
        """Whether a 304 would hide a body that the rule edits.

        It is False for a filter that tests only the response, which would take the cache from every request.
        """
        if not self.rewrite or not self.rewrite.edits_body("response"):
            return False
        request = Request(method="GET", url="http://host/")
        fresh = Flow(key="", source=Source.TAP, started=0, request=request, response=Response(status=200))
        tests_request = any(stage <= Stage.REQUEST for stage in self._stages)
        return tests_request and self.rule.filter.relaxed_to([attributes.STATUS]).matches(fresh)

    def has_terms(self, stages: Iterable[Stage]) -> bool:
        return any(stage in self._stages for stage in stages)

    def matches(self, stages: Iterable[Stage], readings: Sequence[Flow]) -> bool:
        """Whether the terms of these stages hold for one of the ways of reading a flow."""
        parts = [self._stages[stage] for stage in stages if stage in self._stages]
        return any(all(part.matches(flow) for part in parts) for flow in map(self._names.given_to, readings))


class LoadedRules:
    """The rules of one tap. With `takes_listed_rules`, the first loading also takes the rules of other taps."""

    def __init__(self, store: Store, writer: Writer, on_load: Callable[[], None], *, takes_listed_rules: bool) -> None:
        self.store = store
        self.writer = writer
        self.all: list[LoadedRule] = []
        """Oldest first. It is replaced whole, so that the event loop needs no lock."""
        self.schemas: list[StoredSchema] = []
        self.carried_secrets = CarriedSecrets(store)
        self._on_load = on_load
        self._takes_listed_rules = takes_listed_rules
        self._book = RuleBook(store)
        self._stored_ids: set[int] = set()
        self._loading = threading.Lock()
        self._reporting = threading.Lock()

    def refresh(self) -> None:
        """Load the rules now, if they have changed. It reads the store, so never call it while traffic waits."""
        if not self.writer.capture_id:
            return
        with self._loading:
            stored_ids = self._book.stored_ids()
            if stored_ids != self._stored_ids or any(loaded.rule.has_lost_owner() for loaded in self.all):
                self._load(self._book.in_force())
                self._stored_ids = stored_ids
            elif self.all:
                self._catch_up()
            self._takes_listed_rules = False

    def count_hit(self, loaded: LoadedRule) -> None:
        loaded.hits += 1
        self._report()

    def take(self, loaded: LoadedRule) -> bool:
        """Count a hit, unless the rule has ended or was used up while the flow waited. Return whether it applies."""
        if not loaded.is_usable:
            return False
        self.count_hit(loaded)
        return True

    def count_problem(self, loaded: LoadedRule, problem: str) -> None:
        """Count one time that a rule could not do all that it should. `problem` must be masked."""
        loaded.problem_count += 1
        loaded.last_problem = problem[:_MAX_PROBLEM_LENGTH]
        self._report()

    def _load(self, rules: list[Rule]) -> None:
        known = {loaded.rule.id: loaded for loaded in self.all}
        own_rules = [rule for rule in rules if rule.id in known or self._is_for_this_tap(rule)]
        if own_rules:
            self._catch_up()
        self.all = [known.get(rule.id) or LoadedRule(rule, self.store) for rule in own_rules]
        for removed in set(known.values()) - set(self.all):
            removed.has_ended = True
        self._on_load()
        self._report()

    def _catch_up(self) -> None:
        _ = self.store.vault.key  # Read it here, so that the event loop never has to.
        self.store.vault.catch_up()
        self.schemas = self.store.schemas.all()

    def _is_for_this_tap(self, rule: Rule) -> bool:
        if self._takes_listed_rules and not rule.only_tap and not rule.is_used_up:
            return True
        return any(tap.id == self.writer.capture_id for tap in rule.taps)

    def _report(self) -> None:
        with self._reporting:  # Two threads report, and the older count must not come last.
            rules = {str(loaded.rule.id): loaded for loaded in self.all}
            self.writer.describe(
                mock_hits={id: loaded.hits for id, loaded in rules.items()},
                rule_problems={
                    id: (rule.problem_count, rule.last_problem) for id, rule in rules.items() if rule.last_problem
                },
            )
        self.writer.flush(timeout=0)
