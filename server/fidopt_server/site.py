"""One installation: its settings, its database and its files."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from sqlalchemy import URL, Engine, delete, select
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt_server.database.changes import Changes
from fidopt_server.database.engine import SiteLock, connect, database_url
from fidopt_server.database.files import Files
from fidopt_server.database.schema import upgrade_schema
from fidopt_server.database.tables import DiscardedFiles, SiteSecret, StoredFile
from fidopt_server.settings import ServerSettings, load_settings

APPLICATION = "fidopt"
DELETION_LOCK = "deletion"
"""A backup holds it, so that no file goes before it has been copied."""


def upgrade_queue_schema(url: URL) -> None:
    logging.getLogger("dbos").setLevel(logging.WARNING)
    DBOS.migrate(url.render_as_string(hide_password=False))


def queue_client(engine: Engine) -> DBOSClient:
    return DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        retry_connection_errors=False,
        lazy=True,
    )


class Site:
    def __init__(self, settings: ServerSettings) -> None:
        settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.engine = connect(database_url(settings))
        self._writing_engine = self.engine.execution_options(writes=True)
        self.files = Files(settings, self.reading, self.writing)
        self.changes = Changes(self.engine)
        self.is_building_demo = False

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A session that waits for no writer. Its rows stay usable after it."""
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction, committed at the end of the block. Keep it short: on SQLite it holds up other writers."""
        with Session(self._writing_engine, expire_on_commit=False, info={"site": self}) as session, session.begin():
            yield session

    @cached_property
    def queue(self) -> DBOSClient:

        return queue_client(self.engine)

    @cached_property
    def secret_key(self) -> str:
        try:
            with self.writing() as session:
                if session.get(SiteSecret, "key") is None:
                    session.add(SiteSecret(name="key", value=secrets.token_hex(32)))
        except IntegrityError:
            pass  # Another process made it first.
        with self.reading() as session:
            return session.get_one(SiteSecret, "key").value

    def disk_problem(self, folder: Path | None = None, needed_bytes: int = 0) -> str | None:
        """Why nothing more should be written to a folder, by default the file store's."""
        folder = folder or self.files.folder
        if folder is None:
            return None
        free = shutil.disk_usage(folder).free
        if free - needed_bytes >= self.settings.min_free_gb * 1e9:
            return None
        return f"The disk is too full: {free / 1e9:.1f} GB are free, and {self.settings.min_free_gb:g} GB must stay so."

    def close(self) -> None:
        self.changes.close()
        self.engine.dispose()


def open_site(settings: ServerSettings | None = None) -> Site:
    """Connects, and applies the migrations that are missing."""

    site = Site(settings or load_settings())
    try:
        upgrade_schema(site.engine)
    except OperationalError as error:
        reason = str(error.orig).strip().splitlines()[0]
        raise Refusal(f"Cannot use the database {site.engine.url}: {reason}. Check FIDOPT_DATABASE_URL.") from None
    upgrade_queue_schema(site.engine.url)
    site.secret_key  # noqa: B018 (read now, so that no page needs a second connection for it)
    return site


def discard_files(session: Session, key: str) -> None:
    """Has a file, or all under a key that ends in a slash, deleted once this transaction has committed."""
    session.add(DiscardedFiles(key=key))


def delete_discarded_files(site: Site) -> bool:
    """Says whether it deleted any."""
    with site.reading() as session:
        discarded = session.scalars(select(DiscardedFiles).limit(1000)).all()
    if not discarded:
        return False
    with closing(SiteLock(site.engine, DELETION_LOCK)) as lock:
        if not lock.take():
            return False
        keys = [key for entry in discarded for key in site.files.delete(entry.key)]
    with site.writing() as session:
        for start in range(0, len(keys), 1000):
            session.execute(delete(StoredFile).where(StoredFile.key.in_(keys[start : start + 1000])))
        session.execute(delete(DiscardedFiles).where(DiscardedFiles.id.in_([entry.id for entry in discarded])))
    return True
