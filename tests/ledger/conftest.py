import os
import secrets
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

from gearshift.database import VARIABLE, Database
from gearshift.ledger import flush
from tests.conftest import require


@contextmanager
def new_database(server):
    """The URL of an empty database on a PostgreSQL server."""
    name, engine = f"test_{secrets.token_hex(6)}", Database.locate(server).connect()
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in ("GEARSHIFT_LEDGER", "GEARSHIFT_USER", "GITHUB_API_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def postgres(monkeypatch):
    server = os.environ.get("GEARSHIFT_TEST_POSTGRES")
    require(server, "GEARSHIFT_TEST_POSTGRES is not set; .ci/postgres starts a server")
    with new_database(server) as url:
        monkeypatch.setenv(VARIABLE, url)
        yield url
        flush()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")
