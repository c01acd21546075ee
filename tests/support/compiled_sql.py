"""Compiling each SQL statement once in a run. Each test has a new engine, whose own cache would start empty."""

from sqlalchemy import Engine, event
from sqlalchemy.util import LRUCache


class _SharedCache:
    """SQLAlchemy's keys start with the engine's own dialect object. Here its name stands in for that."""

    def __init__(self):
        self._compiled = LRUCache(2000)

    def get(self, key):
        dialect, *statement = key
        return self._compiled.get((dialect.name, *statement))

    def __setitem__(self, key, compiled):
        dialect, *statement = key
        self._compiled[dialect.name, *statement] = compiled


def share_compiled_sql():
    cache = _SharedCache()
    event.listen(Engine, "engine_connect", lambda connection: connection.execution_options(compiled_cache=cache))
