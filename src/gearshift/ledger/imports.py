"""The tables that `import` and `tasks` keep beside the ledger's own. A change here needs a migration."""

from sqlalchemy import Column, Integer, LargeBinary, Table, Text

from gearshift.ledger.schema import metadata

# A thread's calls with the messages that each was sent, as compressed JSON: what `reprice` replays.
recordings = Table(
    "recordings", metadata, Column("thread", Text, primary_key=True), Column("data", LargeBinary, nullable=False)
)

# Where each trace was filed, so that another export of it, with or without its session, adds nothing.
filed_traces = Table(
    "filed_traces", metadata, Column("id", Text, primary_key=True), Column("thread", Text, nullable=False)
)

# What gave a thread its `task_type` and `frustrated`, and how many turns it had then.
labels = Table(
    "labels",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("labeller", Text, nullable=False),
    Column("turns", Integer, nullable=False),
    Column("complaint", Integer),  # the first turn that showed frustration
)
