"""Alembic runs this, on the connection that `Ledger.open` has locked."""

from alembic import context

from gearshift.ledger import imports  # noqa: F401  (its tables join the metadata)
from gearshift.ledger.schema import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, version_table="ledger_version")
context.run_migrations()
