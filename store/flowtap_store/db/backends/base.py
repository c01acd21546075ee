"""What `Database` needs of SQLite and of PostgreSQL."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Engine, Table

from flowtap_store.errors import StoreMissingError

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

type Upsert = sqlite.Insert | postgresql.Insert

LOCK_WAIT_SECONDS = 30


class Backend(ABC):
    """One database engine. Its methods let the driver's errors through, and `Database` translates them."""

    empty_bytes: int
    """About what a store without flows takes."""
    entry_bytes: int
    """About what a row or an index entry takes besides its values."""
    is_open_read_only = False

    def __init__(self, location: str) -> None:
        self.location = location
        """Where the store is, without any password."""

    @abstractmethod
    def open(self, *, create: bool) -> Engine:
        """Connect, and bring the schema up to date.

        Raises:
            StoreMissingError: There is no store, and `create` is false.
        """

    @abstractmethod
    def close(self) -> None:
        """Release what `open` made besides the engine."""

    @abstractmethod
    def check_permissions(self) -> None:
        """Raise `StoreError` if it is clear, without connecting, that this user cannot write to the store."""

    @abstractmethod
    def begin_read(self, connection: Connection) -> None:
        """Start a transaction that sees one snapshot."""

    @abstractmethod
    def begin_write(self, connection: Connection, wait: float, *, may_use_reserve: bool) -> None:
        """Start a transaction, and wait up to `wait` seconds to be the only writer."""

    def pipeline(self, connection: Connection) -> AbstractContextManager[None]:
        """Send statements without waiting for their answers, until one returns rows or commits."""
        return nullcontext()

    @staticmethod
    @abstractmethod
    def insert(table: Table) -> Upsert:
        """Return an INSERT in this engine's dialect."""

    @abstractmethod
    def holds_bytes(self, column: ColumnElement[Any], wanted: bytes) -> ColumnElement[bool]:
        """Return the SQL for whether a binary value has some bytes in it."""

    @abstractmethod
    def stored_length(self, column: ColumnElement[Any]) -> ColumnElement[int]:
        """Return the SQL for the bytes that a value takes on disk. It does not read the value."""

    @abstractmethod
    def size(self, connection: Connection) -> int:
        """Return the bytes that the store takes on disk."""

    @abstractmethod
    def used_size(self, connection: Connection) -> int:
        """Return the size without the parts that are known to be free."""

    @abstractmethod
    def release_free_space(self, engine: Engine) -> None:
        """Give back whatever free space is quick to give back."""

    @abstractmethod
    def tidy(self, engine: Engine) -> None:
        """Make the space of deleted rows usable again, without rewriting the store or holding up its writers."""

    @abstractmethod
    def compact(self, engine: Engine) -> None:
        """Give all free space back to the disk."""

    def missing_error(self) -> StoreMissingError:
        """Return the error for a store that must exist, and does not."""
        return StoreMissingError(
            f"There is no store at {self.location}. Check the name given to --db, "
            "or create the store with `flowtap tap` or `flowtap import`."
        )
