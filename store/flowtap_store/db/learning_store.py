"""A store that is told of values that are secrets, and saves only those that its flows turn out to hold."""

from collections.abc import Iterable
from typing import override

from flowtap_store.db.saving import Batch, save_secrets
from flowtap_store.db.store import Store
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import to_json
from flowtap_store.secrets.known_values import KnownValues
from flowtap_store.secrets.spans import find_spans


class LearningStore(Store):
    """A server's environment may hold all of a user's credentials. Masking needs only those that were recorded.

    `description` is text that is stored beside the flows, such as a command line.
    """

    def __init__(self, location: str | None, secrets: Iterable[str], description: str) -> None:
        super().__init__(location)
        self._unsaved = set(secrets)
        self._values = KnownValues()
        for secret in self._unsaved:
            self._values.add(secret, thoroughly=True)
        self._description = description

    @override
    def prepare(self, capture_id: int, flows: Iterable[Flow]) -> Batch:
        """Save the secrets before the flows that hold them, so that no reader sees those unmasked."""
        flows = list(flows)
        if self._unsaved:
            found = self._find_in(self._description)
            for flow in flows:
                found |= self._find_in(to_json(flow.view))
            if found:
                self._save_secrets(capture_id, found)
        return super().prepare(capture_id, flows)

    def _find_in(self, text: str) -> set[str]:
        spans = find_spans(text, self._values.find, ascii_only=self._values.are_ascii)
        return {span.secret for span in spans} & self._unsaved

    def _save_secrets(self, capture_id: int, secrets: set[str]) -> None:
        label_key = self.vault.key
        with self.database.write() as connection:
            save_secrets(self.database, connection, label_key, [(capture_id, secret) for secret in secrets])
        self._unsaved -= secrets
