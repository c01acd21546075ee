"""Which of the stored secrets the remaining flows need in order to stay masked."""

import json
from collections.abc import Iterable, Mapping
from typing import override

from sqlalchemy import Connection, select

from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.saving import read_last_change
from flowtap_store.db.secrets import StoredSecrets
from flowtap_store.db.tables import CAPTURE, MARK, MEMO, RULE
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.discovery import carried_secrets, issued_secrets
from flowtap_store.secrets.labels import digest_of
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.spans import Span
from flowtap_store.secrets.vault import Vault

_COLUMNS_WITH_USERS_TEXT = (
    *CAPTURE.c["name", "details", "path", "command", "url", "server", "client"],
    *MARK.c["name", "details"],
    *RULE.c["filter", "headers", "trailers"],
    MEMO.c.value,
)


class _RecordingMask(Mask):
    """Notes each secret that it hides. So what counts as needed cannot differ from what masking does."""

    def __init__(self, vault: Vault, flow: Flow | None = None) -> None:
        super().__init__(vault, flow)
        self.hidden: set[str] = set()

    @override
    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        spans = super()._spans(text, placed)
        self.hidden.update(span.secret for span in spans)
        return spans


class SecretUse:
    """Finds secrets by masking flows, each version of a flow once. Secrets are given as their digests."""

    def __init__(self, database: Database) -> None:
        with database.read() as connection:
            self.known_through = read_last_change(connection)
            """Secrets that were saved after this change are not looked for."""
        self._vault = Vault(StoredSecrets(database, flows=list))
        self._vault.catch_up()
        self._label_key = self._vault.key
        self._by_change: dict[int, tuple[str, ...]] = {}

    def of_flows(self, connection: Connection, changes: Mapping[int, int]) -> dict[int, tuple[str, ...]]:
        """Return the secrets in each of some flows. `changes` has the change number of each flow, by id."""
        unread = [flow_id for flow_id, change in changes.items() if change not in self._by_change]
        for flow in load_flows(connection, unread):
            mask = _RecordingMask(self._vault, flow)
            mask.flow()
            secrets = mask.hidden | carried_secrets(flow) | issued_secrets(flow)
            self._by_change[changes[flow.id]] = self._digests(secrets)
        return {flow_id: self._by_change.get(change, ()) for flow_id, change in changes.items()}

    def outside_flows(self, connection: Connection) -> tuple[str, ...]:
        """Return the secrets in captures, marks, rules and memos, such as in a command line."""
        mask = _RecordingMask(self._vault)
        for column in _COLUMNS_WITH_USERS_TEXT:
            for value in connection.execute(select(column)).scalars():
                mask.text(json.dumps(value, ensure_ascii=False))
        return self._digests(mask.hidden)

    def _digests(self, secrets: set[str]) -> tuple[str, ...]:
        return tuple(digest_of(self._label_key, secret) for secret in secrets)
