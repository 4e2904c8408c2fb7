"""A backup is a tar archive, written and read as a stream.

`backup.json` comes first, then `files/<key>` and `rows.jsonl`, and last `end.json`, with a checksum of all the others.
"""

import base64
import hashlib
import io
import itertools
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from alembic import command
from sqlalchemy import JSON, Column, Connection, DateTime, Engine, LargeBinary, MetaData, Table, func, inspect, select
from sqlalchemy.exc import OperationalError

from fidopt.contracts.errors import Refusal
from fidopt_server.database.base import now
from fidopt_server.database.schema import alembic_config, all_tables, current_revision, known_revisions, upgrade_schema
from fidopt_server.site import Site

FORMAT = 1

_HEAD, _ROWS, _END, _FILES = "backup.json", "rows.jsonl", "end.json", "files/"
_DAMAGED = "This is not a whole backup of fidopt: it is damaged, cut short, or another file. No row was restored."

_VERSION_TABLE = "alembic_version"
_BATCH = 200


@dataclass(frozen=True)
class Contents:
    rows: int
    files: int

    def __str__(self) -> str:
        return f"{self.rows} rows and {self.files} files"


class _Checksum:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def add(self, name: str, file: Any) -> None:
        file.seek(0)
        self.digest.update(name.encode() + b"\0" + hashlib.file_digest(file, "sha256").digest())
        file.seek(0)


def write_backup(site: Site, target: IO[bytes]) -> Contents:
    head = {"format": FORMAT, "fidopt": metadata.version("fidopt"), "schema": _schema(site), "time": now().isoformat()}
    checksum = _Checksum()
    saved: set[str] = set()
    with tarfile.open(fileobj=target, mode="w|", bufsize=2**20) as archive:

        def add(name: str, file: IO[bytes]) -> None:
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = file.seek(0, io.SEEK_END), 0o600, int(now().timestamp())
            checksum.add(name, file)
            archive.addfile(member, file)

        def add_new_files() -> None:
            for key in sorted(set(site.files.keys()) - saved):
                with tempfile.TemporaryFile(dir=site.settings.folder) as file, suppress(FileNotFoundError):
                    file.writelines(site.files.stream(key))
                    add(_FILES + key, file)
                    saved.add(key)

        add(_HEAD, io.BytesIO(json.dumps(head).encode()))
        # A file never changes, and is stored before a row names it. Going over the files on both sides of the rows
        # misses only one that lives for less time than the backup takes.
        add_new_files()
        with tempfile.TemporaryFile(dir=site.settings.folder) as file:
            count = dump_rows(site.engine, file)
            add_new_files()
            add(_ROWS, file)
        add(_END, io.BytesIO(json.dumps({"sha256": checksum.digest.hexdigest(), "rows": count}).encode()))
    return Contents(count, len(saved))


def restore_backup(site: Site, source: IO[bytes]) -> Contents:
    with _database_in_reach(site), site.engine.connect() as connection:
        if is_in_use(connection):
            raise Refusal(
                "This server has accounts, which a restore would destroy. Restore into a new FIDOPT_SERVER folder, "
                "or a new database, before the server's first start."
            )
        known = known_revisions(connection)
    with tempfile.TemporaryDirectory(dir=site.settings.folder) as folder:
        try:
            with tarfile.open(fileobj=source, mode="r|*", bufsize=2**20) as archive:
                schema, contents = _unpack(site, archive, Path(folder), known)
        except (tarfile.TarError, EOFError, ValueError, KeyError, TypeError):
            raise Refusal(_DAMAGED) from None
        with Path(folder, _ROWS).open("rb") as lines:
            load_rows(site.engine, schema, lines)
    upgrade_schema(site.engine)
    return contents


@contextmanager
def _database_in_reach(site: Site) -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        reason = str(error.orig).strip().splitlines()[0]
        raise Refusal(f"Cannot use the database {site.engine.url}: {reason}. Check FIDOPT_DATABASE_URL.") from None


def _schema(site: Site) -> str:
    with _database_in_reach(site), site.engine.connect() as connection:
        if not is_in_use(connection):
            raise Refusal(f"No server has used {site.engine.url}. Set FIDOPT_SERVER and FIDOPT_DATABASE_URL as it has.")
        newest = known_revisions(connection)[0]
        if current_revision(connection) != newest:
            raise Refusal("Another release of fidopt wrote this database. Make the backup with that release.")
    return newest


def _unpack(site: Site, archive: tarfile.TarFile, folder: Path, known: list[str]) -> tuple[str, Contents]:
    """Stores the files and leaves the rows in `folder`. Gives the rows' schema, once all has proved whole."""
    checksum, schema, files = _Checksum(), None, 0
    for member in archive:
        if not member.isreg() or (schema is None and member.name != _HEAD):
            break
        content: Any = archive.extractfile(member)
        if member.name == _END:
            end = json.load(content)
            if schema and end["sha256"] == checksum.digest.hexdigest():
                return schema, Contents(end["rows"], files)
            break
        path = folder / (_ROWS if member.name == _ROWS else "member")
        with path.open("w+b") as file:
            shutil.copyfileobj(content, file)
            checksum.add(member.name, file)
        if member.name == _HEAD:
            schema = _read_head(json.loads(path.read_bytes()), known)
        elif member.name.startswith(_FILES):
            site.files.put(member.name.removeprefix(_FILES), path)
            files += 1
    raise Refusal(_DAMAGED)


def _read_head(head: dict[str, Any], known: list[str]) -> str:
    if head["format"] != FORMAT or head["schema"] not in known:
        raise Refusal(f"A later fidopt ({head.get('fidopt')}) made this backup. Upgrade this installation.")
    return head["schema"]


def is_in_use(connection: Connection) -> bool:
    """A server makes the first organiser's account when it first starts."""
    accounts = all_tables().tables["accounts"]
    return inspect(connection).has_table("accounts") and bool(
        connection.scalar(select(func.count()).select_from(accounts))
    )


def dump_rows(engine: Engine, file: IO[bytes]) -> int:
    """Writes `[table, row]` for every row, as of one moment."""
    snapshot = {"isolation_level": "REPEATABLE READ"} if engine.dialect.name == "postgresql" else {}
    count = 0
    with engine.execution_options(**snapshot).begin() as connection:
        _allow_pauses(connection)
        # The queue's own tables are left out, since jobs are queued again from ours.
        for table in (table for table in _reflect(connection).values() if table.name in all_tables().tables):
            for row in connection.execute(select(table).execution_options(yield_per=_BATCH)).mappings():
                file.write(json.dumps([table.name, dict(row)], default=_encode).encode() + b"\n")
                count += 1
    return count


def load_rows(engine: Engine, revision: str, lines: Iterable[bytes]) -> None:
    """Makes the schema of that revision and fills it, in one transaction."""
    with engine.execution_options(writes=True).begin() as connection:
        _allow_pauses(connection)
        _drop_schema(connection)  # A worker or another command may have made a newer one, which is still unused.
        others = inspect(connection).get_table_names()
        command.upgrade(alembic_config(connection), revision)
        tables = {name: table for name, table in _reflect(connection).items() if name not in (*others, _VERSION_TABLE)}
        with _references_checked_last(connection, tables.values()):
            for name, group in itertools.groupby(map(json.loads, lines), key=lambda line: line[0]):
                _insert(connection, tables, name, (row for _, row in group))
        for table in tables.values():
            _continue_numbering(connection, table)


def _allow_pauses(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def _reflect(connection: Connection) -> dict[str, Table]:
    found = MetaData()
    found.reflect(connection)
    for table in found.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=True)
    return dict(found.tables)


def _drop_schema(connection: Connection) -> None:
    cascade = " CASCADE" if connection.dialect.name == "postgresql" else ""
    if not cascade:
        connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
    for name in (*all_tables().tables, _VERSION_TABLE):
        connection.exec_driver_sql(f'DROP TABLE IF EXISTS "{name}"{cascade}')


@contextmanager
def _references_checked_last(connection: Connection, tables: Iterable[Table]) -> Iterator[None]:
    """Some tables refer to each other, so no order of rows would do."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
        yield
        return
    changes = [
        f'ALTER TABLE "{table.name}" ALTER CONSTRAINT "{key.name}"'
        for table in tables
        for key in table.foreign_key_constraints
        if not key.deferrable
    ]
    for change in changes:
        connection.exec_driver_sql(f"{change} DEFERRABLE INITIALLY DEFERRED")
    yield
    connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")
    for change in changes:
        connection.exec_driver_sql(f"{change} NOT DEFERRABLE")


def _insert(connection: Connection, tables: dict[str, Table], name: str, rows: Iterator[dict[str, Any]]) -> None:
    if name not in tables:
        raise Refusal(f"The backup holds a table {name!r}, which its own schema does not have.")
    columns = tables[name].columns
    while batch := list(itertools.islice(rows, _BATCH)):
        decoded = [{key: _decode(columns[key], value) for key, value in row.items()} for row in batch]
        connection.execute(tables[name].insert(), decoded)


def _continue_numbering(connection: Connection, table: Table) -> None:
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))


def _encode(value: datetime | bytes) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    # SQLite keeps times in UTC, without their zone.
    return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()


def _decode(column: Column[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, DateTime):
        return datetime.fromisoformat(value)
    return base64.b64decode(value) if value is not None and isinstance(column.type, LargeBinary) else value
