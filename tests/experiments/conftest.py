from tests.ledger.conftest import database, no_outside_settings, postgres  # noqa: F401
