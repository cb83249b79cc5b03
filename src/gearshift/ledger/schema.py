"""The ledger's tables. Times are seconds since 1970, costs are dollars, and what is unknown is NULL.

There are no foreign keys, because an outcome may arrive before its thread. A change here needs a migration.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, true

metadata = MetaData()


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _count(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default="0")


def _usage() -> list[Column[Any]]:
    """The fields of `Usage`: input tokens include the cached ones, and incomplete figures are lower bounds."""
    return [
        *(_count(f"{kind}_tokens", BigInteger) for kind in ("input", "output", "cache_read", "cache_write")),
        Column("cost", Double),
        Column("complete", Boolean, nullable=False, server_default=true()),
    ]


# Top-level threads only: a subagent's routes and calls are filed under its topmost ancestor. Texts are in
# `messages`, so that a scan is quick. Usage includes the router's and the subagents'.
threads = Table(
    "threads",
    metadata,
    _key("id"),
    Column("source", Text, nullable=False, server_default="gearshift"),  # or the format that it was imported from
    Column("started_at", Double),
    Column("ended_at", Double),  # the latest activity
    Column("user", Text),
    Column("experiment", Text),
    Column("arm", Text),
    Column("unit", Text),  # what was assigned to the arm: the user, or the thread's id
    Column("tier", Text),  # the one that served most of the thread's own calls
    Column("model", Text),  # likewise
    Column("first_tier", Text),
    *_usage(),
    Column("router_cost", Double),
    Column("seconds", Double),  # spent waiting for models and the decider
    _count("turns"),
    _count("steps"),  # routes
    _count("calls"),  # to models, not to the decider
    _count("escalations"),  # steps with the reason `escalated`
    _count("fallbacks"),  # steps with the reason `confidence` or `unavailable`
    Column("status", Text),  # how the harness's latest run ended
    Column("task_type", Text),
    Column("frustrated", Boolean),
    Column("trace", Text),  # the id of its LangSmith trace
    Column("trace_project", Text),
    Index("threads_by_time", "started_at"),
)

# What the person wrote. Turn 1 is the request. `text` is NULL where recording it is turned off.
messages = Table(
    "messages", metadata, _key("thread"), _key("turn", Integer), Column("at", Double), Column("text", Text)
)

routes = Table(
    "routes",
    metadata,
    _key("thread"),
    _key("id"),
    Column("subagent", Text),  # NULL for the thread's own steps
    _count("step"),
    Column("at", Double),
    Column("tier", Text, nullable=False),
    Column("model", Text),
    Column("choice", Text),
    Column("confidence", Double),
    Column("probabilities", Text),  # a JSON object, by tier
    Column("reason", Text, nullable=False),
    Column("detail", Text),
    Index("routes_by_reason", "reason", "tier", "at"),  # steps are counted from this alone
)

# One row a billable call. `id` need only be unique within its thread.
calls = Table(
    "calls",
    metadata,
    _key("thread"),
    _key("id"),
    Column("subagent", Text),
    _count("step"),
    Column("at", Double),  # when it ended
    Column("seconds", Double),
    Column("purpose", Text, nullable=False, server_default="model"),  # model, router or compaction
    Column("tier", Text),
    Column("model", Text),
    *_usage(),
)

# All that GitHub told of, with or without a thread: read them through `links`.
pull_requests = Table(
    "pull_requests",
    metadata,
    _key("id"),  # owner/name#number, in lower case
    Column("repo", Text, nullable=False),
    Column("state", Text, nullable=False),  # open, merged or closed
    Column("opened_at", Double),
    Column("closed_at", Double),  # when it was merged or closed
    Column("updated_at", Double),  # of the news that this row holds
    Index("pull_requests_by_repo", "repo"),
)

# A thread may have several pull requests, and a pull request several threads. Each link has its pull request.
links = Table("links", metadata, _key("thread"), _key("pull_request"), Index("links_by_pull_request", "pull_request"))

# What threads and pull requests find each other by: `branch:REPO:NAME`, `commit:SHA` or `pull:ID`.
thread_refs = Table(
    "thread_refs", metadata, _key("ref"), _key("thread"), Column("repo", Text), Column("at", Double, nullable=False)
)
pull_refs = Table(
    "pull_refs", metadata, _key("ref"), _key("pull_request"), Index("pull_refs_by_pull_request", "pull_request")
)

# The span of time in which a repository's changes have been read.
synced = Table(
    "synced", metadata, _key("repo"), Column("since", Double, nullable=False), Column("until", Double, nullable=False)
)

# Each rater's latest rating of a thread. `rater` is empty when nobody was named.
ratings = Table(
    "ratings",
    metadata,
    _key("thread"),
    _key("rater"),
    Column("up", Boolean, nullable=False),
    Column("comment", Text),
    Column("at", Double, nullable=False),
)

# The latest value of each named metric. `check` is 1 if the thread's latest check passed, and 0 if it failed.
metrics = Table(
    "metrics",
    metadata,
    _key("thread"),
    _key("name"),
    Column("value", Double, nullable=False),
    Column("at", Double, nullable=False),
)

stopped_arms = Table(
    "stopped_arms",
    metadata,
    _key("experiment"),
    _key("arm"),
    Column("at", Double, nullable=False),
    Column("reason", Text),
)
