"""Inserts that work on both databases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

Rows = Sequence[Mapping[str, Any]]
"""All of them name the same columns."""


def insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def add(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert the rows whose keys are new."""
    if rows:
        connection.execute(insert(connection, table).on_conflict_do_nothing(), rows)


def put(connection: Connection, table: Table, rows: Rows, only_later: bool = False) -> None:
    """Insert the rows or replace those with their keys; with `only_later`, unless that one's `at` is later."""
    if rows:
        statement = insert(connection, table)
        values = {name: statement.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
        where = statement.excluded.at >= table.c.at if only_later else None
        key = list(table.primary_key)
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=values, where=where), rows)
