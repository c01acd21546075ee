"""The `secret` table, as the vault reads it."""

from collections.abc import Callable, Iterable

from sqlalchemy import bindparam, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import CAPTURE, META, SECRET
from flowtap_store.model.flow import Flow, Source
from flowtap_store.secrets.vault import SavedSecret

_SAVED_SINCE = (
    select(*SECRET.c["value", "change"], CAPTURE.c.source)
    .outerjoin(CAPTURE, CAPTURE.c.id == SECRET.c.capture_id)
    .where(SECRET.c.change > bindparam("change"))
    .order_by("change")
)


class StoredSecrets:
    """The vault's `SecretStorage`, on a database."""

    def __init__(self, database: Database, flows: Callable[[], Iterable[Flow]]) -> None:
        self._database = database
        self._flows = flows

    def label_key(self) -> bytes:
        with self._database.read() as connection:
            return bytes.fromhex(connection.execute(select(META.c.label_key)).scalar_one())

    def saved_since(self, change: int) -> Iterable[SavedSecret]:
        with self._database.read() as connection:
            rows = connection.execute(_SAVED_SINCE, {"change": change}).all()
        for row in rows:
            source = Source(row.source) if row.source else None  # Its capture may have been pruned.
            yield SavedSecret(_decode(row.value), row.change, source)

    def find(self, digest_prefix: str) -> str | None:
        # Digests are hex, so "g" sorts after every digit.
        has_prefix = (SECRET.c.digest >= digest_prefix) & (SECRET.c.digest < f"{digest_prefix}g")
        with self._database.read() as connection:
            value = connection.execute(select(SECRET.c.value).where(has_prefix).limit(1)).scalar()
        if value is None:
            return None
        return _decode(value)

    def flows(self) -> Iterable[Flow]:
        return self._flows()


def _decode(value: bytes) -> str:
    return value.decode("utf-8", "surrogatepass")
