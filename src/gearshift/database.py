"""Where the ledger is, and connections to it. SQLAlchemy is imported only when one is wanted."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gearshift.errors import ConfigError
from gearshift.home import home

if TYPE_CHECKING:
    from sqlalchemy import Engine

VARIABLE = "GEARSHIFT_DATABASE_URL"
BUSY_TIMEOUT = 60
# Without these, a server that vanishes is waited for for hours.
_PATIENCE = {"connect_timeout": 5, "keepalives_idle": 20, "keepalives_interval": 5, "tcp_user_timeout": 60_000}
_SQLITE = "sqlite:///"


@dataclass(frozen=True, repr=False)
class Database:
    url: str
    home: Path

    @classmethod
    def locate(cls, url: str | None = None) -> Database:
        """The named database, or the one in GEARSHIFT_DATABASE_URL, or the file in the data folder."""
        folder = home()
        url = url or os.environ.get(VARIABLE, "").strip() or f"{_SQLITE}{folder / 'ledger.db'}"
        if url.startswith(_SQLITE):
            url = f"{_SQLITE}{Path(url.removeprefix(_SQLITE)).expanduser().absolute()}"
        return cls(re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql+psycopg://", url), folder)

    def __repr__(self) -> str:
        """Its name, without the password."""
        url = re.sub(r"[?&]\w*password=[^&]*", "", self.url.replace("+psycopg", "", 1))
        return str(self.file or re.sub(r"(://[^:/@]*):.*@", r"\1@", url))

    @property
    def file(self) -> Path | None:
        return Path(self.url.removeprefix(_SQLITE)) if self.url.startswith(_SQLITE) else None

    @property
    def folder(self) -> Path:
        """What this machine keeps for the database. It survives a new password, and a move of the data folder."""
        default = self.file == self.home / "ledger.db"
        return self.home / "spool" / ("local" if default else hashlib.sha256(repr(self).encode()).hexdigest()[:16])

    def make_folder(self) -> Path:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder

    def connect(self) -> Engine:
        from sqlalchemy import URL, create_engine, event, make_url
        from sqlalchemy.exc import ArgumentError

        if self.file:
            address = URL.create("sqlite", database=str(self.file))
            engine = create_engine(address, connect_args={"timeout": BUSY_TIMEOUT}, hide_parameters=True)
            event.listen(engine, "connect", _tune)
            return engine
        try:
            if (address := make_url(self.url)).drivername != "postgresql+psycopg":
                raise ValueError
            options = {name: value for name, value in _PATIENCE.items() if name not in address.query}
            return create_engine(address, connect_args=options, pool_pre_ping=True, hide_parameters=True)
        except (ArgumentError, ValueError):
            raise ConfigError(f"{VARIABLE} must look like postgresql://USER@HOST/NAME or sqlite:///FILE") from None
        except ModuleNotFoundError:
            raise ConfigError(
                "PostgreSQL needs psycopg; in Gearshift's folder, run: pip install '.[postgres]'"
            ) from None


def _tune(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA cache_size = -65536")
