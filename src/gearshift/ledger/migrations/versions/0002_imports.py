"""Imported traces and task labels."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "recordings",
        sa.Column("thread", sa.Text(), primary_key=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "filed_traces", sa.Column("id", sa.Text(), primary_key=True), sa.Column("thread", sa.Text(), nullable=False)
    )
    op.create_table(
        "labels",
        sa.Column("thread", sa.Text(), primary_key=True),
        sa.Column("labeller", sa.Text(), nullable=False),
        sa.Column("turns", sa.Integer(), nullable=False),
        sa.Column("complaint", sa.Integer()),
    )
