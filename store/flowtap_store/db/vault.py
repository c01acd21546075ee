"""What a store knows about its secrets: their labels, and those that are masked in every flow."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import CAPTURE, META, SECRET
from flowtap_store.errors import NotFoundError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.labels import digest_prefix, label_of
from flowtap_store.secrets.spans import LABEL
from flowtap_store.secrets.values import KnownValues

WIDESPREAD_LENGTH = 16
_REMEMBERED_LABELS = 10_000
_SAVED_SINCE = (
    select(*SECRET.c["value", "change"], CAPTURE.c.source)
    .outerjoin(CAPTURE, CAPTURE.c.id == SECRET.c.capture_id)
    .where(SECRET.c.change > bindparam("change"))
    .order_by("change")
)


class Vault:
    def __init__(self, database: Database, every_flow: Callable[[], Iterable[Flow]]) -> None:
        self._database = database
        self._every_flow = every_flow
        self._issued: dict[str, str] = {}
        self._loading = threading.Lock()
        self._loaded_through = 0
        self.widespread = KnownValues()
        """The long secrets that any flow carried in a header, cookie or query, as of `catch_up`."""
        self.of_mcp = KnownValues()
        """The shorter ones that MCP sessions gave away, bar plain words such as the user `postgres`."""

    @cached_property
    def key(self) -> bytes:
        with self._database.read() as connection:
            return bytes.fromhex(connection.execute(select(META.c.label_key)).scalar_one())

    def catch_up(self) -> None:
        """Learn the secrets that were saved since the last call."""
        with self._loading, self._database.read() as connection:
            rows: Sequence[Any] = connection.execute(_SAVED_SINCE, {"change": self._loaded_through}).all()
            for value, change, source in rows:
                if len(secret := value.decode("utf-8", "surrogatepass")) >= WIDESPREAD_LENGTH:
                    self.widespread.add(secret)
                elif source == Source.MCP and not secret.isalpha():
                    self.of_mcp.add(secret)
                self._loaded_through = change

    def label(self, secret: str) -> str:
        label = label_of(self.key, secret)
        if len(self._issued) > _REMEMBERED_LABELS:
            self._issued.clear()
        self._issued[label] = secret
        return label

    def resolve(self, text: str) -> str:
        """Replace each label in `text` with its secret.

        Raises:
            NotFoundError: A label belongs to no secret in this store.
        """
        return LABEL.sub(lambda label: self._issued.get(label[0]) or self._look_up(label[0]), text)

    def _look_up(self, label: str) -> str:
        prefix = digest_prefix(label)
        with self._database.read() as connection:
            indexed = select(SECRET.c.value).where(SECRET.c.digest >= prefix, SECRET.c.digest < f"{prefix}g")
            value: bytes | None = connection.execute(indexed.limit(1)).scalar()
        if value is not None:
            return value.decode("utf-8", "surrogatepass")
        # Most bodies are not indexed, which keeps saving cheap.
        for flow in self._every_flow():
            for secret in flow_secrets(flow):
                if label in (secret, label_of(self.key, secret)):
                    self._issued[label] = secret
                    return secret
            if label in flow.url or any(label.encode() in side.body.data for side in flow.sides.values()):
                return label  # It came in with a masked recording, where it is plain text.
        raise NotFoundError(f"No secret in this store has the label {label}. Copy one from a current answer.")
