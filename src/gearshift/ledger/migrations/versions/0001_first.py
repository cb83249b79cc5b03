"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "calls",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("subagent", sa.Text()),
        sa.Column("step", sa.Integer(), server_default="0", nullable=False),
        sa.Column("at", sa.Double()),
        sa.Column("seconds", sa.Double()),
        sa.Column("purpose", sa.Text(), server_default="model", nullable=False),
        sa.Column("tier", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cost", sa.Double()),
        sa.Column("complete", sa.Boolean(), server_default=sa.true(), nullable=False),
        sa.PrimaryKeyConstraint("thread", "id"),
    )
    op.create_table(
        "links",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("pull_request", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("thread", "pull_request"),
    )
    op.create_table(
        "messages",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("turn", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double()),
        sa.Column("text", sa.Text()),
        sa.PrimaryKeyConstraint("thread", "turn"),
    )
    op.create_table(
        "metrics",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("thread", "name"),
    )
    op.create_table(
        "pull_refs",
        sa.Column("ref", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("pull_request", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("ref", "pull_request"),
    )
    op.create_table(
        "pull_requests",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("repo", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.Double()),
        sa.Column("closed_at", sa.Double()),
        sa.Column("updated_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("pull_requests_by_repo", "pull_requests", ["repo"])
    op.create_table(
        "ratings",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("rater", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("up", sa.Boolean(), nullable=False),
        sa.Column("comment", sa.Text()),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("thread", "rater"),
    )
    op.create_table(
        "routes",
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("subagent", sa.Text()),
        sa.Column("step", sa.Integer(), server_default="0", nullable=False),
        sa.Column("at", sa.Double()),
        sa.Column("tier", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("choice", sa.Text()),
        sa.Column("confidence", sa.Double()),
        sa.Column("probabilities", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text()),
        sa.PrimaryKeyConstraint("thread", "id"),
    )
    op.create_table(
        "stopped_arms",
        sa.Column("experiment", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("arm", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.PrimaryKeyConstraint("experiment", "arm"),
    )
    op.create_table(
        "thread_refs",
        sa.Column("ref", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("repo", sa.Text()),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("ref", "thread"),
    )
    op.create_table(
        "threads",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("source", sa.Text(), server_default="gearshift", nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("ended_at", sa.Double()),
        sa.Column("user", sa.Text()),
        sa.Column("experiment", sa.Text()),
        sa.Column("arm", sa.Text()),
        sa.Column("unit", sa.Text()),
        sa.Column("tier", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("first_tier", sa.Text()),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cost", sa.Double()),
        sa.Column("complete", sa.Boolean(), server_default=sa.true(), nullable=False),
        sa.Column("router_cost", sa.Double()),
        sa.Column("seconds", sa.Double()),
        sa.Column("turns", sa.Integer(), server_default="0", nullable=False),
        sa.Column("steps", sa.Integer(), server_default="0", nullable=False),
        sa.Column("calls", sa.Integer(), server_default="0", nullable=False),
        sa.Column("escalations", sa.Integer(), server_default="0", nullable=False),
        sa.Column("fallbacks", sa.Integer(), server_default="0", nullable=False),
        sa.Column("status", sa.Text()),
        sa.Column("task_type", sa.Text()),
        sa.Column("frustrated", sa.Boolean()),
        sa.Column("trace", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("threads_by_time", "threads", ["started_at"])
    op.create_index("routes_by_reason", "routes", ["reason", "tier", "at"])
