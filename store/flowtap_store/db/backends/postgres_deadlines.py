"""Connections that stop waiting for a PostgreSQL server that has frozen.

A frozen server enforces none of its timeouts, and its kernel still answers TCP's keepalives. A fixed limit on our side
would break a migration or a large count. So a connection that gets no data for a few seconds asks the server, over a
second connection, whether it is working on the statement. It waits for as long as the answer is yes.
"""

import time
from enum import Enum, auto
from typing import Any, override

import psycopg
from psycopg.abc import PQGen

SILENCE_SECONDS = 5
"""How long a connection waits before it asks."""
ANSWER_SECONDS = 8
"""How long the server may take over each step of that question."""

# SyncRep: the commit waits for a standby, which may never come.
_IS_STALLED = (
    "SELECT state LIKE 'idle%%' OR wait_event IN ('ClientRead', 'SyncRep') FROM pg_stat_activity WHERE pid = %s"
)


class _ServerState(Enum):
    WORKING = auto()
    STALLED = auto()
    """It answers others, but does nothing for this connection."""
    FROZEN = auto()


class _NoAnswerError(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("the server has stopped answering")


class _DeadlineConnection(psycopg.Connection[Any]):
    """Gives up after `ANSWER_SECONDS` of silence. psycopg makes every wait for the server in `wait`."""

    @override
    def wait[Result](self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        try:
            return super().wait(self._watch(gen), *arguments, **options)
        except _NoAnswerError:
            self.close()  # An answer may still come, and must not be taken for that of the next statement.
            raise

    def _watch[Result](self, operation: PQGen[Result]) -> PQGen[Result]:
        """Pass the operation's steps through. psycopg resumes it ten times a second, even if nothing has arrived."""
        silent_since = time.monotonic()
        silences = 0
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                wanted = operation.send(ready)
                if ready:
                    silent_since = time.monotonic()
                    silences = 0
                elif time.monotonic() - silent_since > self._silence_seconds():
                    silences += 1
                    if not self._should_keep_waiting(silences):
                        raise _NoAnswerError
                    silent_since = time.monotonic()
        except StopIteration as finished:
            result: Result = finished.value
            return result

    def _silence_seconds(self) -> float:
        return ANSWER_SECONDS

    def _should_keep_waiting(self, silences: int) -> bool:
        return False


class WatchedConnection(_DeadlineConnection):
    """Waits for as long as the server says that it is working."""

    _last_state = _ServerState.WORKING

    @override
    def _silence_seconds(self) -> float:
        return SILENCE_SECONDS

    @override
    def _should_keep_waiting(self, silences: int) -> bool:
        was_stalled = silences > 1 and self._last_state == _ServerState.STALLED
        self._last_state = self._ask_server()
        if self._last_state == _ServerState.STALLED:
            return not was_stalled  # The statement may have ended just as we asked, so once proves nothing.
        return self._last_state == _ServerState.WORKING

    def _ask_server(self) -> _ServerState:
        try:
            with _DeadlineConnection.connect(
                self.info.dsn, password=self.info.password, connect_timeout=ANSWER_SECONDS, autocommit=True
            ) as second:
                row = second.execute(_IS_STALLED, [self.info.backend_pid]).fetchone()
        except (psycopg.errors.ConnectionTimeout, _NoAnswerError):
            return _ServerState.FROZEN
        except psycopg.Error:  # A refusal, such as "too many clients", shows that the server runs.
            return _ServerState.WORKING
        # Behind a pooler there is no row, since the pooler makes up the process id.
        if row and row[0]:
            return _ServerState.STALLED
        return _ServerState.WORKING
