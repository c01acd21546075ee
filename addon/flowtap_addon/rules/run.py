"""One HTTP exchange on its way through the rules that may match it.

- A filter's terms are tested as their parts arrive, always on what came in. A body is held only while a rule that
  may still match needs it.
- Each side passes the matching rewrites from the oldest to the newest, and then waits if one of them pauses it.
- Then the newest matching mock answers the request. Without one, the newest `to` says where the request goes.
"""

from dataclasses import dataclass, field, replace

from mitmproxy import http

from flowtap_addon.convert import convert_flow
from flowtap_addon.rules import holding, redirect
from flowtap_addon.rules.loaded import LoadedRule, LoadedRules, in_thread
from flowtap_addon.rules.marks import add_note, break_off, mark_withholding_credentials
from flowtap_addon.rules.pause import Pause
from flowtap_addon.rules.reading import decodable, readings_of
from flowtap_addon.rules.respond import apply_mock
from flowtap_addon.rules.rewrite import Editor, PlacedSecrets, needs_body, write_back
from flowtap_store.codecs import is_message_stream
from flowtap_store.filter.stages import Stage
from flowtap_store.http.caching import uncacheable
from flowtap_store.http.origins import moved_to
from flowtap_store.model.actions import EditAction, Forward, Resume, Rewrite
from flowtap_store.model.content import SideName
from flowtap_store.model.field_path import parse_pattern
from flowtap_store.model.flow import Flow, Source
from flowtap_store.settings import settings

_CONDITIONAL_HEADERS = ("if-none-match", "if-modified-since")


@dataclass
class _Changes:
    """What the rewrites made of one side."""

    flow: Flow
    notes: list[str] = field(default_factory=list)
    problems: dict[LoadedRule, list[str]] = field(default_factory=dict)


class RuleRun:
    """Applies mocks and rewrites to one exchange. `candidates` are those that match its head, oldest first."""

    def __init__(self, rules: LoadedRules, flow: http.HTTPFlow, candidates: list[LoadedRule]) -> None:
        self._rules = rules
        self.flow = flow
        self._candidates = candidates
        self._taken: set[LoadedRule] = set()  # Their hits are counted, so they apply to the response too.
        self._side: SideName = "request"
        self._body_stages = [Stage.OPERATION, Stage.REQUEST]
        self._is_held = False
        self._placed_secrets: PlacedSecrets = []

    async def request_head(self) -> None:
        head = self._convert()
        if is_message_stream(head.request.media_type):
            self._body_stages = [Stage.REQUEST]
            self._narrow(Stage.OPERATION, head)
        # A mock that matches keeps any request from its origin, however large.
        if any(not loaded.rewrite and not loaded.has_terms(self._body_stages) for loaded in self._candidates):
            self._hold(is_limited=False)
        else:
            await self._hold_or_apply(head)

    async def admit(self, late: list[LoadedRule]) -> None:
        """Take up rules for the response that were added after the request had begun."""
        flow = await in_thread(decodable, self._convert(), self._rules.schemas)
        readings = readings_of(flow, self.flow.request)
        for loaded in late:
            is_decidable = flow.request.body.is_recorded or not loaded.has_terms(self._body_stages)
            if loaded not in self._candidates and is_decidable:
                stages = [Stage.REQUEST_HEAD, Stage.OPERATION, Stage.REQUEST]
                if await in_thread(loaded.matches, stages, readings):
                    self._candidates.append(loaded)

    async def response_head(self) -> None:
        self._side = "response"
        self._is_held = False
        self._body_stages = [Stage.RESPONSE]
        self._placed_secrets = []
        self._candidates = [
            loaded for loaded in self._candidates if loaded.rewrite and loaded.rewrite.changes("response")
        ]
        if not self._candidates:
            return
        head = self._convert()
        self._narrow(Stage.RESPONSE_HEAD, head)
        if self._message.raw_content is not None:  # A mock's. The rules wait for the next hook, as for any other.
            self._is_held = True
        else:
            await self._hold_or_apply(head)

    async def body(self, side: SideName) -> None:
        """Go on with a side whose body is whole."""
        if not self._is_held or side != self._side:
            return
        self._is_held = False
        if self._message.stream:
            add_note(self.flow, f"No rule could apply: another addon made the {side} stream.")
        elif not self.flow.error:
            is_too_large = len(self._message.raw_content or b"") > settings().max_body  # It was held for a mock.
            await self._apply(holding.why_too_large() if is_too_large else None)

    async def release(self) -> None:
        """Go on with a side whose body cannot be held any longer."""
        self._is_held = False
        await self._apply(holding.why_released())

    @property
    def _message(self) -> http.Message:
        if self._side == "response" and self.flow.response:
            return self.flow.response
        return self.flow.request

    def _convert(self) -> Flow:
        return convert_flow(self.flow, Source.TAP)

    def _narrow(self, stage: Stage, head: Flow) -> None:
        readings = readings_of(head, self.flow.request)
        self._candidates = [loaded for loaded in self._candidates if loaded.matches([stage], readings)]

    def _hold(self, *, is_limited: bool) -> None:
        self._is_held = True
        holding.hold(self.flow, self._message, is_limited=is_limited)

    async def _hold_or_apply(self, head: Flow) -> None:
        why_no_body: str | None = None
        # Most gRPC calls send one message and end. So they are held for the search, though no schema says so.
        must_search = any(self._must_check_credentials(loaded, head) for loaded in self._candidates)
        if must_search or any(self._needs_body(loaded, head) for loaded in self._candidates):
            why_no_body = await holding.why_not_held(head, self._side, self._rules.schemas, even_a_stream=must_search)
            if not why_no_body:
                self._hold(is_limited=True)
                return
        await self._apply(why_no_body)

    def _needs_body(self, loaded: LoadedRule, head: Flow) -> bool:
        action = loaded.rewrite
        if not action or loaded.has_terms(self._body_stages) or action.pause == self._side:
            return True
        return needs_body(action, head, self._side)

    def _must_check_credentials(self, loaded: LoadedRule, flow: Flow) -> bool:
        if self._side == "response" or not loaded.rewrite:
            return False
        return redirect.must_check_credentials(loaded.rewrite, flow.request)

    async def _apply(self, why_no_body: str | None) -> None:
        """Apply the rules to the present side. `why_no_body` is set if one needs the body, which is not at hand."""
        if why_no_body:
            self._give_up_on_body_terms(why_no_body)
        side = self._side
        flow = None
        if any(loaded.has_terms(self._body_stages) for loaded in self._candidates):
            flow = await in_thread(self._narrow_by_body, self._convert())
        rewrites = {loaded: loaded.rewrite for loaded in self._candidates if loaded.rewrite and self._takes(loaded)}
        mocks = [loaded for loaded in reversed(self._candidates) if not loaded.rewrite]
        mock = next(filter(self._rules.take, mocks), None)

        if rewrites or self._rule_that_needs_a_fresh_body():
            before = flow or await in_thread(decodable, self._convert(), self._rules.schemas)
            is_sent = mock is None or isinstance(mock.rule.action, Forward)
            redirects = [loaded for loaded, action in rewrites.items() if action.to and is_sent and side == "request"]
            redirecting = redirects[-1] if redirects else None
            if redirecting and self._must_check_credentials(redirecting, before):
                mark_withholding_credentials(self.flow)
                if why_no_body:
                    self._refuse_redirect(redirecting, why_no_body)
                    return
            changes = await in_thread(self._change, before, rewrites, redirecting, why_no_body)
            write_back(self.flow, before, changes.flow)
            self._report(changes)
        pausing = [loaded for loaded, action in rewrites.items() if action.pause == side]
        if pausing:
            await Pause(self._rules, pausing[-1], self.flow, side).wait(lambda order: self._resume(order, why_no_body))
        if mock and not self.flow.error:
            await apply_mock(self._rules, mock, self.flow)

    def _refuse_redirect(self, loaded: LoadedRule, why_no_body: str) -> None:
        reason = (
            f"Not sent: {loaded.name} cannot search the request for credentials, as {why_no_body}. "
            f"To send it, {redirect.ALLOWING}."
        )
        self._rules.count_problem(loaded, reason)
        break_off(self.flow, reason)

    def _give_up_on_body_terms(self, why_no_body: str) -> None:
        for loaded in list(self._candidates):
            if loaded.has_terms(self._body_stages):
                self._candidates.remove(loaded)
                add_note(self.flow, f"Not tested against {loaded.name}, whose filter needs the body: {why_no_body}.")

    def _narrow_by_body(self, converted: Flow) -> Flow:
        flow = decodable(converted, self._rules.schemas)
        readings = readings_of(flow, self.flow.request)
        self._candidates = [loaded for loaded in self._candidates if loaded.matches(self._body_stages, readings)]
        return flow

    def _takes(self, loaded: LoadedRule) -> bool:
        """Whether a matching rewrite applies to the present side. Its first side counts as the hit."""
        if not loaded.rewrite or not loaded.rewrite.changes(self._side):
            return False
        if loaded not in self._taken and self._rules.take(loaded):
            self._taken.add(loaded)
        return loaded in self._taken and not loaded.has_ended

    def _rule_that_needs_a_fresh_body(self) -> LoadedRule | None:
        """Return a rule that may edit the response's body, if the request asks for a 304, which has none."""
        request = self.flow.request
        is_conditional = request.method == "GET" and any(name in request.headers for name in _CONDITIONAL_HEADERS)
        if self._side == "response" or not is_conditional:
            return None
        return next((loaded for loaded in self._candidates if loaded.needs_fresh_body), None)

    def _change(
        self, flow: Flow, rewrites: dict[LoadedRule, Rewrite], redirecting: LoadedRule | None, why_no_body: str | None
    ) -> _Changes:
        """Work out the changed flow, in a thread.

        Credentials are taken out before the edits, so that one which a rule sets for the other origin goes along.
        """
        changes = _Changes(flow)
        origin = flow.request.origin
        left_out: list[str] = []
        if redirecting:
            origin = rewrites[redirecting].to or origin
            changes.notes.append(f"Redirected from {flow.request.origin} by {redirecting.name}.")
            if self._must_check_credentials(redirecting, flow):
                request, left_out = redirect.for_other_origin(self._rules, flow, origin)
                changes.flow = replace(flow, request=request)
        if left_out:
            changes.notes.append(redirect.left_out_note(origin, left_out))
        fresh_body_rule = self._rule_that_needs_a_fresh_body()
        if fresh_body_rule:
            headers = changes.flow.request.headers.without(*_CONDITIONAL_HEADERS)
            changes.flow = replace(changes.flow, request=replace(changes.flow.request, headers=headers))
            changes.notes.append(
                f"Sent without its conditional headers, so that {fresh_body_rule.name} has a body to edit."
            )
        for loaded, action in rewrites.items():
            remaining = replace(action, remove=[path for path in action.remove if not _is_among(path, left_out)])
            edited = self._editor(remaining, origin).edit_side(changes.flow, self._side, why_no_body)
            changes.flow = edited.flow
            changes.problems[loaded] = edited.problems
            if edited.paths:
                changes.notes.append(f"Edited by {loaded.name}: {', '.join(dict.fromkeys(edited.paths))}.")
        if origin != flow.request.origin:
            changes.flow = replace(changes.flow, request=moved_to(changes.flow.request, origin))
        changes.flow = self._kept_from_cache(flow, changes.flow, [])
        return changes

    def _kept_from_cache(self, before: Flow, after: Flow, resumed_paths: list[str]) -> Flow:
        """Make a response uncacheable if its status or its body was edited."""
        old, new = before.response, after.response
        if not old or not new or (old.status, old.body) == (new.status, new.body):
            return after
        paths = [path for loaded in self._taken if loaded.rewrite for path in loaded.rewrite.paths_in("response")]
        return replace(after, response=uncacheable(new, [*paths, *resumed_paths]))

    def _editor(self, action: EditAction, origin: str) -> Editor:
        return Editor(action, self._rules.store.vault, origin, self._placed_secrets)

    def _report(self, changes: _Changes) -> None:
        for note in changes.notes:
            add_note(self.flow, note)
        for loaded, problems in changes.problems.items():
            for problem in problems:
                add_note(self.flow, f"An edit of {loaded.name} could not apply. {problem}")
            if problems:
                self._rules.count_problem(loaded, problems[0])

    async def _resume(self, order: Resume, why_no_body: str | None) -> list[str]:
        if not order.paths_in(self._side):
            return []
        before = await in_thread(decodable, self._convert(), self._rules.schemas)
        editor = self._editor(order, before.request.origin)
        edited = await in_thread(editor.edit_side, before, self._side, why_no_body)
        if not edited.problems:
            write_back(self.flow, before, self._kept_from_cache(before, edited.flow, edited.paths))
        return edited.problems


def _is_among(path: str, paths: list[str]) -> bool:
    return parse_pattern(path.lower()) in [parse_pattern(other.lower()) for other in paths]
