"""Finding the secrets in a rule. The flows that it matches help: only they show that a plain word is a password."""

import re
from functools import cached_property
from itertools import islice
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.rule_text import masked_in_place
from flowtap_store.db.rules import Rule
from flowtap_store.decoders import with_decoders
from flowtap_store.errors import RefusedError
from flowtap_store.filter import attributes
from flowtap_store.model.actions import Respond
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import as_text
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.values import DEFAULT_PASSWORDS

_RECENT_FLOWS = 1000
_EXAMPLES = 10
_SEARCH_SECONDS = 1
_NAME_AND_VALUE = re.compile(r"""(?<![\w-])([\w-]++)"?\s*+(?:[=!]=|[:=,])\s*+['"`]*+([^'"`&;]++)""")
"""As in `x-api-key: abc`, `token=abc` and `password=='abc'`."""


class SecretCheck:
    """Finds the secrets in one rule. `context` must be masked."""

    def __init__(self, context: ReadContext, rule: Rule) -> None:
        self._context = context
        self._rule = rule

    @cached_property
    def _examples(self) -> list[Flow]:
        """The flow that a mock was made from, and the latest that the rule matches."""
        store = self._context.store
        action = self._rule.action
        sources: list[Flow] = []
        if isinstance(action, Respond) and action.source_flow:
            sources += store.load([action.source_flow]).values()
        is_recent = attributes.ID.between(low=store.last_id() - _RECENT_FLOWS + 1)
        scan = store.query(is_recent & self._rule.filter).scan(seconds=_SEARCH_SECONDS)
        return sources + [flow for _, flow in islice(scan, _EXAMPLES)]

    @cached_property
    def _example_secrets(self) -> set[str]:
        return {secret for flow in self._examples for secret in flow_secrets(flow)} - DEFAULT_PASSWORDS

    def is_in_text(self, text: str) -> bool:
        """Whether a text holds a secret or a label."""
        if LABEL.search(self._context.mask().text(text)):
            return True
        candidates = [secret for secret in self._example_secrets if secret in text]
        return any(re.search(rf"(?<!\w){re.escape(secret)}(?!\w)", text) for secret in candidates)

    def is_in_filter(self, text: str) -> bool:
        if LABEL.search(text):
            return True
        for term in self._context.store.parse(text).terms():
            parts = ["query", "body"]
            if term.key and term.key.endswith("header"):
                parts = ["headers", "cookies"]
            for value in term.values:
                if self.is_in_text(value.text) or self.masked_url(value.text) != value.text:
                    return True
                for name, given in _NAME_AND_VALUE.findall(value.text):
                    if any(self.is_in_edit(format_path(("request", part, name)), given) for part in parts):
                        return True
        return False

    def is_in_edit(self, path: str, value: Any) -> bool:
        text = as_text(masked_in_place(self._context, path, value))
        return self.is_in_text(path) or self.is_in_text(text) or self.masked_url(text) != text

    def masked_url(self, url: str) -> str:
        return self._context.mask(next(iter(self._examples), None)).url(url)

    def masked_response(self, response: Response) -> Response:
        """Mask a mock's response as the answer to a request that it matches.

        Raises:
            RefusedError: Its secrets cannot be taken out of its bytes.
        """
        request = Request(method="GET", url="http://host/")
        if self._examples:
            request = self._examples[0].request
        [flow] = with_decoders(iter([Flow(key="", source=Source.TAP, started=0, request=request, response=response)]))
        masked = self._context.mask(flow).flow().response
        assert masked, "the flow has a response"
        body = masked.body
        if not body.is_recorded or (body.fields is not None and body.data == response.body.data):
            raise RefusedError("Its body may hold secrets that masking cannot take out. Serve it from a `file`.")
        return masked
