"""Brings a database up to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, MetaData, text

from fidopt.contracts.errors import Refusal
from fidopt_server.database.tables import Table

_MIGRATION_LOCK = 0x66_69_64_6F


def all_tables() -> MetaData:
    return Table.metadata


def alembic_config(connection: Connection | None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def upgrade_schema(engine: Engine) -> None:
    """Safe when several processes start at once: one migrates, and the others find nothing to do."""
    with engine.execution_options(writes=True).begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        config = alembic_config(connection)
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise Refusal(f"The database has schema {current}, which a later fidopt wrote. Upgrade this installation.")
        command.upgrade(config, "head")


def known_revisions(connection: Connection | None = None) -> list[str]:
    """The newest first."""
    return [script.revision for script in ScriptDirectory.from_config(alembic_config(connection)).walk_revisions()]


def current_revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()
