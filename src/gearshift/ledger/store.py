"""The ledger: open it, bring its schema up to date, and write to it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from sqlalchemy import Connection, Table, delete, inspect, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from gearshift import stops
from gearshift.database import VARIABLE, Database
from gearshift.errors import GearshiftError
from gearshift.ledger.schema import stopped_arms

REVISION = "0002"
"""The latest migration. Knowing it saves importing Alembic to find that there is nothing to do."""
_MIGRATION_LOCK = 0x6765617273


class LedgerError(GearshiftError):
    """The database cannot be reached or used."""


class Ledger:
    """Read through `engine`, with the tables in `gearshift.ledger.schema`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.engine = database.connect()
        try:
            with self.explained():
                self._migrate()
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, url: str | None = None) -> Self:
        """The ledger at `url`, or GEARSHIFT_DATABASE_URL, or in the data folder, with all recorded on this machine."""
        ledger = cls(Database.locate(url))
        ledger.catch_up()
        return ledger

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    def catch_up(self) -> None:
        """Take in the records that wait on this machine's disk."""

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that may read before it writes."""
        with self.explained(), self.engine.begin() as connection:
            if self.database.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the database's errors into one line."""
        try:
            yield
        except (DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            remedy = "check the file and its disk" if self.database.file else f"check the server and {VARIABLE}"
            raise LedgerError(f"cannot use the ledger at {self.database}: {cause}; {remedy}") from error

    def stop_arm(self, experiment: str, arm: str, reason: str | None = None) -> None:
        """Give the arm no more threads. Running routers obey within `stops.INTERVAL` seconds."""
        with self.writing() as connection:
            row = {"experiment": experiment, "arm": arm, "at": time.time(), "reason": reason}
            add(connection, stopped_arms, [row])
        self._announce_stops()

    def resume_arm(self, experiment: str, arm: str) -> None:
        with self.writing() as connection:
            connection.execute(delete(stopped_arms).filter_by(experiment=experiment, arm=arm))
        self._announce_stops()

    def stopped(self, experiment: str) -> dict[str, str | None]:
        """The experiment's stopped arms, each with the reason."""
        with self.explained(), self.engine.connect() as connection:
            rows = connection.execute(select(stopped_arms).filter_by(experiment=experiment))
            return {row.arm: row.reason for row in rows}

    def _announce_stops(self) -> None:
        with self.explained():
            stops.refresh(self.database, self.engine)

    def _migrate(self) -> None:
        if file := self.database.file:
            with FileLock(self.database.make_folder() / "migration.lock", mode=0o600):
                if not file.exists():
                    file.touch(0o600)  # SQLite gives its journal files the same mode
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # readers and the writer pass each other
        with self.engine.connect() as connection:
            if _revision(connection) == REVISION:
                return
        with self.writing() as connection:
            if not file:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            _upgrade(connection)


def insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that has `on_conflict_do_update`, on either database."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def add(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows whose keys are new. All must name the same columns."""
    if rows:
        connection.execute(insert(connection, table).on_conflict_do_nothing(), rows)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("ledger_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM ledger_version"))  # type: ignore[no-any-return]


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if (found := _revision(connection)) and found > REVISION:
        raise LedgerError(f"the ledger's schema is version {found}, from a later Gearshift; upgrade Gearshift")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
