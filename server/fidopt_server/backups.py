"""A backup is a tar archive, written and read as a stream.

`backup.json` comes first, then `files/<key>` and `rows.jsonl`, and last `end.json`, with a checksum of all the others.
"""

import base64
import hashlib
import io
import itertools
import json
import math
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from alembic import command
from sqlalchemy import JSON, Column, Connection, DateTime, Engine, LargeBinary, MetaData, Table, func, inspect, select
from sqlalchemy.exc import OperationalError

from fidopt.contracts.errors import Refusal
from fidopt_server.database.base import now
from fidopt_server.database.engine import SiteLock
from fidopt_server.database.files import DamagedFile, Files, StoreUnavailable, keys_in_row
from fidopt_server.database.schema import alembic_config, all_tables, current_revision, known_revisions, upgrade_schema
from fidopt_server.database.tables import StoredFile
from fidopt_server.site import DELETION_LOCK, Site

FORMAT = 1

_HEAD, _ROWS, _END, _FILES = "backup.json", "rows.jsonl", "end.json", "files/"
_DAMAGED = "This is not a whole backup of fidopt: it is damaged, cut short, or another file."

_VERSION_TABLE = "alembic_version"
_BATCH = 200


@dataclass(frozen=True)
class Contents:
    rows: int
    files: int
    missing: tuple[str, ...] = ()
    """Files that the rows name and the archive lacks. Only the first release wrote such archives."""
    given_up: int = 0

    def __str__(self) -> str:
        left_out = f", without the {self.given_up} lost files that an admin gave up" if self.given_up else ""
        return f"{self.rows} rows and {self.files} files{left_out}"


class _Checksum:
    """Of the names and the contents of an archive's members."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    @contextmanager
    def reading(self, name: str, file: IO[bytes]) -> Iterator[Any]:
        """The file, which counts as far as it is read within the block."""
        content = hashlib.sha256()

        def read(size: int = -1) -> bytes:
            content.update(block := file.read(size))
            return block

        yield SimpleNamespace(read=read)
        self.digest.update(name.encode() + b"\0" + content.digest())


def write_backup(site: Site, target: IO[bytes]) -> Contents:
    """The rows as of one moment, and every file that they name. A failure leaves the archive without its end."""
    schema = require_current_schema(site)
    head = {"format": FORMAT, "fidopt": metadata.version("fidopt"), "schema": schema, "time": now().isoformat()}
    checksum = _Checksum()
    with (
        within_reach(site),
        closing(SiteLock(site.engine, DELETION_LOCK, shared=True)) as lock,
        tempfile.TemporaryFile(dir=site.settings.folder) as rows,
        tarfile.open(fileobj=target, mode="w|", bufsize=2**20) as archive,
    ):

        def add(name: str, file: IO[bytes], size: int | None) -> None:
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = size or 0, 0o600, int(now().timestamp())
            with checksum.reading(name, file) as content:
                archive.addfile(member, content)

        def add_json(name: str, document: dict[str, Any]) -> None:
            content = json.dumps(document).encode()
            add(name, io.BytesIO(content), len(content))

        lock.take(seconds=math.inf)
        count = dump_rows(site.engine, rows)
        keys, given_up = _files_named(rows)
        add_json(_HEAD, head)
        for key in sorted(keys):
            try:
                with site.files.open(key) as file:
                    add(_FILES + key, file, site.files.record(key).size)
            except DamagedFile as damage:
                raise Refusal(f"{damage} No backup was made. Run `fidopt admin check-files`.") from None
        size = rows.tell()
        rows.seek(0)
        add(_ROWS, rows, size)
        add_json(_END, {"sha256": checksum.digest.hexdigest(), "rows": count})
    return Contents(count, len(keys), given_up=given_up)


def verify_backup(source: IO[bytes]) -> Contents:
    """Reads the whole archive. It needs no database, and keeps only the rows on disk meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        _, contents = _read_archive(source, Path(folder), None)
    if contents.missing:
        raise Refusal.listing("This backup is incomplete. Its rows name files that it lacks:", contents.missing)
    return contents


def restore_backup(site: Site, source: IO[bytes]) -> Contents:
    with within_reach(site):
        with site.engine.connect() as connection:
            if is_in_use(connection):
                raise Refusal(
                    "This server has accounts, which a restore would destroy. Restore into a new FIDOPT_SERVER "
                    "folder, or a new database, before the server's first start."
                )
        with tempfile.TemporaryDirectory(dir=site.settings.folder) as folder:
            schema, contents = _read_archive(source, Path(folder), site.files)
            with Path(folder, _ROWS).open("rb") as lines:
                load_rows(site.engine, schema, lines)
        upgrade_schema(site.engine)
    return contents


def _files_named(rows: IO[bytes]) -> tuple[set[str], int]:
    """The files that the rows need, and how many more they name that were given up."""
    rows.seek(0)
    named, given_up = set(), set()
    for table, row in map(json.loads, rows):
        named.update(keys_in_row(table, row))
        if table == StoredFile.__tablename__ and row["given_up"]:
            given_up.add(row["key"])
    return named - given_up, len(named & given_up)


@contextmanager
def within_reach(site: Site) -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        reason = str(error.orig).strip().splitlines()[0]
        raise Refusal(f"Cannot use the database {site.engine.url}: {reason}. Check FIDOPT_DATABASE_URL.") from None
    except StoreUnavailable as error:
        raise Refusal(f"{error}. Check the FIDOPT_S3_ settings.") from None


def require_current_schema(site: Site) -> str:
    with within_reach(site), site.engine.connect() as connection:
        if not is_in_use(connection):
            raise Refusal(f"No server has used {site.engine.url}. Set FIDOPT_SERVER and FIDOPT_DATABASE_URL as it has.")
        newest = known_revisions()[0]
        if current_revision(connection) != newest:
            raise Refusal(
                "Another release of fidopt wrote this database. Use that release, or start the server to upgrade it."
            )
    return newest


def _read_archive(source: IO[bytes], folder: Path, files: Files | None) -> tuple[str, Contents]:
    """Leaves the rows in `folder`, and stores the files if given a store. Gives the rows' schema, if all is whole."""
    checksum, schema, held = _Checksum(), None, set()
    with (
        suppress(tarfile.TarError, EOFError, zlib.error, ValueError, KeyError, TypeError),
        tarfile.open(fileobj=source, mode="r|*", bufsize=2**20) as archive,
    ):
        for member in archive:
            if not member.isreg() or (schema is None and member.name != _HEAD):
                break
            content: Any = archive.extractfile(member)
            if member.name == _END:
                end = json.load(content)
                if schema is None or end["sha256"] != checksum.digest.hexdigest() or not (folder / _ROWS).exists():
                    break
                with (folder / _ROWS).open("rb") as rows:
                    needed, given_up = _files_named(rows)
                return schema, Contents(end["rows"], len(held), tuple(sorted(needed - held)), given_up)
            is_stored_file = member.name.startswith(_FILES)
            path = folder / (_ROWS if member.name == _ROWS else "member")
            with (
                (Path(os.devnull) if is_stored_file and files is None else path).open("wb") as file,
                checksum.reading(member.name, content) as counted,
            ):
                shutil.copyfileobj(counted, file)
            if member.name == _HEAD:
                schema = _read_head(json.loads(path.read_bytes()))
            elif is_stored_file:
                held.add(key := member.name.removeprefix(_FILES))
                if files:
                    files.put_unrecorded(key, path)
    raise Refusal(f"{_DAMAGED} No row was restored." if files else _DAMAGED)


def _read_head(head: dict[str, Any]) -> str:
    if head["format"] != FORMAT or head["schema"] not in known_revisions():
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
