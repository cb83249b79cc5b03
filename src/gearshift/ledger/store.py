"""The ledger: open it, bring its schema up to date, and write to it."""

from __future__ import annotations

import json
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from sqlalchemy import Connection, Row, delete, inspect, select, text
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, StatementError

from gearshift import stops
from gearshift.database import VARIABLE, Database
from gearshift.errors import GearshiftError
from gearshift.ledger.rows import add
from gearshift.ledger.schema import stopped_arms, threads
from gearshift.ledger.spool import Record, deliver
from gearshift.ledger.writer import storable, write

REVISION = "0003"
"""The latest migration. Knowing it saves importing Alembic to find that there is nothing to do."""
_migrating = threading.Lock()  # Alembic keeps the migration under way in a global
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
        with self.explained():
            deliver(self.database, self.take, live=True)

    def write(self, records: Iterable[Record]) -> None:
        """Write now, all or nothing. `gearshift.ledger.records` makes those of outcomes."""
        with self.writing() as connection:
            write(connection, records)

    def take(self, lines: list[bytes]) -> None:
        """Write lines of the spool. One that can never be written is set aside, so that it holds up no other."""
        try:
            if lines:
                self.write([record for line in lines for record in json.loads(line)])
        except Exception as error:
            if not _is_the_records_fault(error):
                raise
            if half := len(lines) // 2:
                self.take(lines[:half])
                self.take(lines[half:])
                return
            path = self.database.make_folder() / "rejected"
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
                file.write(lines[0])
            logging.getLogger("gearshift").warning("the ledger cannot take a record, which is kept in %s", path)

    def thread(self, id: str) -> Row[Any] | None:
        with self.explained(), self.engine.connect() as connection:
            return connection.execute(select(threads).filter_by(id=storable(id))).first()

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
        """Give the arm no more threads. Routers obey at once on this machine, and within `stops.STALE` on others."""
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
            if file.parent == self.database.home:
                self.database.make_folder()
            with FileLock(f"{file}.lock", mode=0o600):
                if not file.exists():
                    file.touch(0o600)  # SQLite gives its journal files the same mode
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # readers and the writer pass each other
        with self.engine.connect() as connection:
            if _revision(connection) == REVISION:
                return
        with _migrating, self.writing() as connection:
            if not file:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            _upgrade(connection)


def _is_the_records_fault(error: Exception) -> bool:
    """Otherwise it is the database's, and the records are tried again."""
    cause = error.__cause__ if isinstance(error, LedgerError) else error
    if isinstance(cause, DBAPIError):
        too_large = (getattr(cause.orig, "sqlstate", None) or "").startswith("54")
        return too_large or isinstance(cause, DataError | IntegrityError)
    return isinstance(cause, ValueError | LookupError | TypeError | OverflowError | StatementError)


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
