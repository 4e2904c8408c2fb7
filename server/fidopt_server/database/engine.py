"""Connects to SQLite or PostgreSQL, and takes locks that hold for every process of a site."""

import fcntl
import time
import zlib
from pathlib import Path
from typing import IO, Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from fidopt.contracts.errors import Refusal
from fidopt_server.settings import ServerSettings

SQLITE_FILE = "fidopt.sqlite"
IDLE_TRANSACTION_SECONDS = 20
"""PostgreSQL then ends the transaction, so that a frozen process cannot hold its locks."""


def database_url(settings: ServerSettings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.folder / SQLITE_FILE))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise Refusal("FIDOPT_DATABASE_URL must look like postgresql://user:password@host/name. Unset it for SQLite.")
    if settings.database_password_file:
        url = url.set(password=settings.database_password_file.read_text("utf-8").strip())
    return url.set(drivername="postgresql+psycopg")


def connect(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, connect_args={"timeout": 60}, pool_size=10, max_overflow=-1)
        event.listen(engine, "connect", _prepare_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
        return engine
    options = f"-c idle_in_transaction_session_timeout={IDLE_TRANSACTION_SECONDS}s"
    # So that PostgreSQL frees the locks of a machine that has vanished within half a minute, not two hours.
    options += " -c tcp_keepalives_idle=10 -c tcp_keepalives_interval=5 -c tcp_keepalives_count=3"
    arguments = {"connect_timeout": 10, "options": options}
    # A thread holds one connection at a time, so threads beyond the pool's size only wait for their turn.
    return create_engine(url, pool_pre_ping=True, pool_size=20, max_overflow=10, connect_args=arguments)


def is_outage(error: BaseException) -> bool:
    """Whether the database was unreachable or overloaded, so that the same call may work later."""
    is_cut_off = isinstance(error, DBAPIError) and error.connection_invalidated
    return is_cut_off or isinstance(error, OperationalError | InterfaceError | PoolTimeout)


class SiteLock:
    """An advisory lock of PostgreSQL, or a lock file beside SQLite's. It is freed when its process dies."""

    def __init__(self, engine: Engine, name: str, *, shared: bool = False) -> None:
        self._engine, self._name, self._shared = engine, name, shared
        self._connection: Connection | None = None
        self._file: IO[str] | None = None

    def take(self, seconds: float = 0) -> bool:
        """Whether we hold it now. Called again, it takes back a lock that went with a lost connection."""
        deadline = time.monotonic() + seconds
        while not (taken := self._try()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return taken

    def close(self) -> None:
        if holder := self._connection or self._file:
            holder.close()
        self._connection = self._file = None

    def _try(self) -> bool:
        if self._engine.dialect.name == "sqlite":
            self._file = self._file or Path(f"{self._engine.url.database}-{self._name}.lock").open("a")  # noqa: SIM115
            try:
                fcntl.flock(self._file, (fcntl.LOCK_SH if self._shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True
        if self._connection is None:
            self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            self._connection.detach()  # Closing it then ends the session, and the lock with it.
        take = func.pg_try_advisory_lock_shared if self._shared else func.pg_try_advisory_lock
        try:
            return bool(self._connection.scalar(select(take(zlib.crc32(f"fidopt {self._name}".encode())))))
        except DBAPIError:
            self.close()
            raise


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _begin_sqlite(connection: Connection) -> None:
    # SQLite has no row locks: a writer takes the one lock before it reads, which stands in for all of them.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
