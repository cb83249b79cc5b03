"""Which arms have been stopped. The ledger is asked in the background; a copy on disk outlasts an outage."""

from __future__ import annotations

import json
import logging
import os
import secrets
import threading
import time
from typing import TYPE_CHECKING

from gearshift.database import Database

if TYPE_CHECKING:
    from sqlalchemy import Engine

INTERVAL = 5.0
"""Seconds after which the ledger is asked again."""
PATIENCE = 3.0
"""The longest that a new thread waits for a database server, when what is known here is older than `STALE`."""
STALE = 60.0
_log = logging.getLogger("gearshift")


class Stops:
    """One router's view of one experiment's stopped arms."""

    def __init__(self, experiment: str) -> None:
        self._experiment, self._database = experiment, Database.locate()
        self._asked = float("-inf")
        self._asking: threading.Thread | None = None
        self._failing = False
        self._latest: list[list[str]] | None = None
        """The ledger's last answer, if it could not be copied to disk."""

    def __call__(self) -> set[str]:
        if (age := time.monotonic() - self._asked) > INTERVAL and not (self._asking and self._asking.is_alive()):
            self._asked = time.monotonic()
            self._asking = asking = threading.Thread(target=self._ask, name="gearshift-stops", daemon=True)
            asking.start()
            if age > STALE and not self._database.file and not self._failing:
                asking.join(PATIENCE)  # a worker that lives for one thread would otherwise never hear
        known = _copy(self._database) if self._latest is None else self._latest
        return {arm for experiment, arm in known if experiment == self._experiment}

    def _ask(self) -> None:
        if self._database.file and not self._database.file.exists():
            return
        try:
            engine = self._database.connect()
            try:
                found = refresh(self._database, engine)
            finally:
                engine.dispose()
            self._latest, self._failing = None if found == _copy(self._database) else found, False
        except Exception as error:
            if not self._failing:
                _log.warning("cannot ask %s which arms are stopped (%s)", self._database, type(error).__name__)
            self._failing = True


def refresh(database: Database, engine: Engine) -> list[list[str]]:
    """Read the stopped arms from the ledger, and bring this machine's copy up to date."""
    from sqlalchemy import inspect, text

    before, found = _copy(database), []
    with engine.connect() as connection:
        if inspect(connection).has_table("stopped_arms"):
            found = sorted(map(list, connection.execute(text("SELECT experiment, arm FROM stopped_arms"))))
    if found != before:
        try:
            draft = database.make_folder() / f"{secrets.token_hex(8)}.tmp"
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                json.dump(found, file)
            draft.replace(database.folder / "stopped.json")
        except OSError as error:
            _log.debug("cannot keep the stopped arms in %s: %s", database.folder, error.strerror)
    return found


def _copy(database: Database) -> list[list[str]]:
    try:
        return list(json.loads((database.folder / "stopped.json").read_bytes()))
    except (OSError, ValueError):
        return []
