"""Remember how far each repository is synced, and which project holds a thread's trace."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("threads", sa.Column("trace_project", sa.Text()))
    op.create_table(
        "synced",
        sa.Column("repo", sa.Text(), primary_key=True),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
    )
    op.create_index("links_by_pull_request", "links", ["pull_request"])
    op.create_index("pull_refs_by_pull_request", "pull_refs", ["pull_request"])
