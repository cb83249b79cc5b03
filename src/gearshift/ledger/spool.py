"""Records go to a file first and to the database from there, so that neither an outage nor a kill loses one.

A process appends to a file of its own, which it keeps locked. Any process may copy any file into the ledger, because
records are idempotent; only one that gets the lock may then delete it.
"""

from __future__ import annotations

import atexit
import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from filelock import lock_descriptor

from gearshift.database import Database

if TYPE_CHECKING:
    from gearshift.ledger.store import Ledger

Record = tuple[str, dict[str, Any]]
"""A table's name and a row."""
INTERVAL = 1.0
LONGEST_WAIT = 30.0
"""Seconds between attempts during an outage."""
EXIT_WAIT = 10.0
_BATCH = 2_000
_log = logging.getLogger("gearshift")


class Spool:
    """This process's records for one database. A thread delivers them, and ends when there are none left."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._begin()
        atexit.register(self.flush)

    def _begin(self) -> None:
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._file: int | None = None
        self._held: list[bytes] = []
        self._waiting: list[threading.Event] = []
        self._courier: threading.Thread | None = None
        self._ledger: Ledger | None = None
        self._failing = self._warned_of_disk = False

    def append(self, records: Iterable[Record]) -> None:
        line = encode(records)
        with self._lock:
            try:
                self._write(line)
            except OSError as error:
                if not self._warned_of_disk:
                    _log.warning(
                        "cannot write in %s (%s); records wait in memory", self.database.folder, error.strerror
                    )
                self._warned_of_disk = True
                self._close()
                self._held.append(line)
            if self._courier is None:
                self._hurry.clear()
                self._courier = threading.Thread(target=self._run, name="gearshift-ledger", daemon=True)
                with suppress(RuntimeError):  # the interpreter is ending; the next process delivers the file
                    self._courier.start()

    def flush(self, timeout: float = EXIT_WAIT) -> bool:
        """Deliver the records so far. False if the database is down or slow; they then stay on disk."""
        with self._lock:
            if self._courier is None or not self._courier.is_alive():
                return self._courier is None
            self._waiting.append(attempted := threading.Event())
            self._hurry.set()
        return attempted.wait(timeout) and not self._failing

    def _write(self, line: bytes) -> None:
        if self._file is None:
            path = self.database.make_folder() / f"{time.time_ns()}-{secrets.token_hex(4)}.jsonl"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            lock_descriptor(self._file)
        while line:
            line = line[os.write(self._file, line) :]

    def _close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _run(self) -> None:
        wait = INTERVAL
        while True:
            self._hurry.wait(wait)
            with self._lock:
                self._hurry.clear()
                self._close()
                waiting, self._waiting, held = self._waiting, [], self._held[:]
            with _delivering:
                self._attempt(held)
            wait = min(2 * wait, LONGEST_WAIT) if self._failing else INTERVAL
            with self._lock:
                if idle := not (self._failing or self._held or self._waiting) and self._file is None:
                    self._courier = None
            for attempted in waiting:
                attempted.set()
            if idle:
                return

    def _attempt(self, held: list[bytes]) -> None:
        try:
            from gearshift.ledger.store import Ledger

            if held or any(self.database.folder.glob("*.jsonl")):
                self._ledger = self._ledger or Ledger(self.database)
                with self._ledger:  # no connection is left open for a fork to inherit
                    self._ledger.take(held)
                    del self._held[: len(held)]
                    deliver(self.database, self._ledger.take, live=False)
            self._failing = False
        except Exception as error:
            if not self._failing:
                _log.warning("%s. Records are kept, and delivered once it is back", error)
            self._failing, self._ledger = True, None


def encode(records: Iterable[Record]) -> bytes:
    return json.dumps(list(records), default=str).encode() + b"\n"


def deliver(database: Database, take: Callable[[list[bytes]], None], live: bool) -> None:
    """Hand over the lines that wait on disk; with `live`, also those in files that are still being written."""
    for path in sorted(database.folder.glob("*.jsonl")):
        try:
            file = path.open("rb")
        except FileNotFoundError:
            continue
        with file:
            if not os.fstat(file.fileno()).st_size:
                continue  # its writer is about to lock it
            if (finished := lock_descriptor(file.fileno(), blocking=False)) or live:
                while lines := list(islice(file, _BATCH)):
                    take([line for line in lines if line.endswith(b"\n")])
                    if not lines[-1].endswith(b"\n"):
                        break  # torn by a kill, or half written
        if finished:
            path.unlink(missing_ok=True)


def spool() -> Spool:
    """The one for the database that the environment names."""
    database = Database.locate()
    _watch_forks()
    return _spools.get(database) or _spools.setdefault(database, Spool(database))


def flush(timeout: float = EXIT_WAIT) -> bool:
    """Wait until this process's records are in the database. Only needed where the disk does not outlive it."""
    return spool().flush(timeout)


_spools: dict[Database, Spool] = {}
_delivering = threading.RLock()


@cache
def _watch_forks() -> None:
    """A child that was forked in the middle of a delivery would inherit SQLite's locks, or half an import."""

    def release() -> None:
        with suppress(RuntimeError):  # the wait ran out
            _delivering.release()

    def start_afresh() -> None:
        global _delivering
        _delivering = threading.RLock()
        for inherited in _spools.values():
            inherited._close()
            inherited._begin()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: _delivering.acquire(timeout=EXIT_WAIT), after_in_parent=release, after_in_child=start_afresh
        )
