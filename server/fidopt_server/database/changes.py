"""Tells whether any process has changed anything in the database, without reading a table."""

import threading
from collections.abc import Hashable

from sqlalchemy import Engine, PoolProxiedConnection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

_QUESTIONS = {
    # It changes when another connection commits a write, and ours never writes.
    "sqlite": "PRAGMA data_version",
    # It lists which transactions have ended, so the same snapshot sees the same rows.
    "postgresql": "SELECT pg_current_snapshot()::text",
}


class Changes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._connection: PoolProxiedConnection | None = None
        self._connections = 0

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def version(self) -> Hashable | None:
        """While it stays equal, nothing has been committed. None when the database does not say."""
        # Were the database to hang, waiting for long would keep its error from the requests behind this one.
        if not self._lock.acquire(timeout=1):
            return None
        try:
            if self._connection is None:
                # The driver's own, since this is asked many times a second.
                self._connection = self._engine.raw_connection()
                self._connection.detach()
                self._connections += 1
            cursor = self._connection.cursor()
            cursor.execute(_QUESTIONS[self._engine.dialect.name])
            (answer,) = cursor.fetchall()
            self._connection.rollback()
            # SQLite's numbers can be compared only within one connection.
            return self._connections, answer[0]
        except (DBAPIError, PoolTimeout, self._engine.dialect.loaded_dbapi.Error):
            self._connection = None
            return None
        finally:
            self._lock.release()
