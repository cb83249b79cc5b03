"""Each model's score and cost: from an outcome matrix, or from a table such as a leaderboard's export."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field
from scipy import stats

from gearshift.analysis.matrix import MAX_MODELS, Floats, Matrix, Record, read_matrix, validated
from gearshift.analysis.rates import Z95, rate_interval
from gearshift.errors import InputError
from gearshift.files import json_records
from gearshift.tables import column_name, is_json, open_table

_NAMES = ["model", "model_name", "name", "slug", "tier"]
_WORDS = {
    "score": ["score", "intelligence_index", "intelligence", "accuracy", "resolved", "pass", "quality", "index", "elo"],
    "cost": ["cost", "blended", "price", "usd"],
}
_TASKS = {"id", "task_id", "instance_id", "prompt", "task"}
Amount = Annotated[float, Field(ge=0, le=1e12)]


class Standing(Record):
    model: Annotated[str, AfterValidator(lambda name: " ".join(name.split()))]
    score: Annotated[float, Field(ge=-1e12, le=1e12)] | None
    cost: Amount | None
    tasks: Annotated[int, Field(gt=0)] | None = None
    stderr: Amount | None = None


@dataclass(frozen=True)
class Standings:
    models: list[Standing]
    score_name: str = "Score"
    cost_name: str = "Cost a task ($)"
    by_task: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def interval(self, one: Standing) -> tuple[float, float] | None:
        """The 95% interval of a score. None if the source cannot tell."""
        if one.score is None or (margin := self.margin(one)) is None:
            return None
        if one.tasks and self._is_pass_rate(one):
            return rate_interval(one.score, one.tasks, self._whole)
        low, high = one.score - margin, one.score + margin
        return (max(0.0, low), min(1.0, high)) if self.by_task else (low, high)

    def margin(self, one: Standing, other: Standing | None = None) -> float | None:
        """Half the 95% interval of a score, or of the difference between two. None if the source cannot tell."""
        if not self.by_task:
            errors = [self._error(each) for each in (one, other) if each]
            return None if None in errors else Z95 * float(np.linalg.norm(np.array(errors)))
        values = self.by_task[one.model] - (self.by_task[other.model] if other else 0)
        values = values[~np.isnan(values)]
        return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else 1.0

    @cached_property
    def _whole(self) -> int:
        return 1 if all((each.score or 0) <= 1 for each in self.models) else 100

    def _is_pass_rate(self, one: Standing) -> bool:
        if self.by_task:
            return not np.nansum(self.by_task[one.model] % 1)
        return one.stderr is None and one.score is not None and 0 <= one.score <= self._whole

    def _error(self, one: Standing) -> float | None:
        if one.tasks and one.score is not None and self._is_pass_rate(one):
            return math.sqrt(one.score * (self._whole - one.score) / one.tasks)
        return one.stderr


def standings_of(matrix: Matrix) -> Standings:
    models, notes = [], []
    tried = (~np.isnan(matrix.scores)).sum(axis=0)
    for name, scores, costs, tasks in zip(matrix.models, matrix.scores.T, matrix.costs.T, tried, strict=True):
        if 2 * tasks < tried.max():
            notes.append(f"{name} is left out: it has a score on only {tasks:,} of {len(matrix):,} tasks.")
        else:
            cost = None if np.isnan(costs).all() else np.nanmean(costs)
            models.append(Standing(model=name, score=np.nanmean(scores), cost=cost, tasks=int(tasks)))
    if any(model.tasks != len(matrix) for model in models):
        notes.append(
            "Not every model tried every task. Means are over a model's own tasks, and noise over shared ones."
        )
    return Standings(models, by_task=dict(zip(matrix.models, matrix.scores.T, strict=True)), notes=notes)


def read_standings(path: str | Path, score: str | None = None, cost: str | None = None) -> Standings:
    """`score` and `cost` name a table's columns, where they cannot be told from their headings."""
    rows = (_json_rows if is_json(path) else _table_rows)(path) if Path(path).is_file() else None
    if rows is None:
        if score or cost:
            raise InputError(f"{path} is an outcome matrix; --score and --cost name the columns of a table of models")
        return standings_of(read_matrix(path))
    if not rows or len(rows) > MAX_MODELS:
        raise InputError(f"{path} must list from 1 to {MAX_MODELS:,} models")
    columns = list(dict.fromkeys(column for row in rows for column in row.columns))
    score, paid = _column(path, columns, "score", score)[0], _column(path, columns, "cost", cost)
    models: dict[str, Standing] = {}
    for row in rows:
        standing = _standing(row, score, paid)
        if models.setdefault(standing.model, standing) != standing:
            raise InputError(f"{row.place}: {standing.model} is listed twice; give each row its own name")
    return Standings(list(models.values()), _title(score), _title(paid[0]) if len(paid) == 1 else "Blended price")


@dataclass(frozen=True)
class _Row:
    place: str
    model: Any
    columns: Collection[str]
    number: Callable[[str], Any]


def _standing(row: _Row, score: str, paid: list[str]) -> Standing:
    def read(cost: str) -> Standing:
        error = next((name for name in ("stderr", "standard_error", "se") if name in row.columns), "stderr")
        tasks = next((name for name in ("tasks", "n", "instances") if name in row.columns), "tasks")
        values = {"score": score, "cost": cost, "stderr": error, "tasks": tasks}
        return validated(Standing, {"model": row.model, **{k: row.number(v) for k, v in values.items()}}, row.place)

    standing, *output = map(read, paid)
    if output:  # three input tokens to one of output, as price lists blend them
        both = standing.cost is not None and output[0].cost is not None
        standing.cost = 0.75 * (standing.cost or 0) + 0.25 * (output[0].cost or 0) if both else None
    if standing.cost == 0 and ("blended" in paid[0] or "1m" in paid[0]):  # how Artificial Analysis writes "no price"
        standing.cost = None
    return standing


def _column(path: str | Path, columns: list[str], what: str, named: str | None) -> list[str]:
    """One column; or for a cost, those of the input and output prices."""
    for word in [column_name(named)] if named else _WORDS[what]:
        found = [word] if word in columns else [column for column in columns if f"_{word}_" in f"_{column}_"]
        sides = [column for side in ("input", "output") for column in found if side in column and "cache" not in column]
        if what == "cost" and not named and len(sides) == 2:
            return sides
        if len(found) == 1:
            return found
        if found:
            raise InputError(f"{path}: the {what} may be {' or '.join(found[:6])}; name one with --{what}")
    raise InputError(f"{path} has no column for the {what} among {', '.join(columns)[:300]}; name one with --{what}")


def _table_rows(path: str | Path) -> list[_Row] | None:
    """None for an outcome matrix, in which models recur from task to task."""
    with open_table(path, required=["model"], aliases={"model": _NAMES[1:]}) as table:
        rows: list[_Row] = []
        for row in table:
            if _TASKS & table.columns.keys() and any(row.text("model") == seen.model for seen in rows):
                return None
            rows.append(_Row(f"{path}, line {row.line}", row.text("model"), table.columns, row.number))
            if len(rows) > MAX_MODELS:
                break
        return rows


def _json_rows(path: str | Path) -> list[_Row] | None:
    rows: list[_Row] = []
    for line, value in json_records(path):
        for item in _entries(value):
            if not isinstance(item, dict):
                raise InputError(f"{path}, line {line}: expected an object for each task or model")
            if "outcomes" in map(column_name, item):
                return None
            flat = dict(_flattened(item))
            name = next((flat[key] for key in _NAMES if key in flat), None)
            rows.append(_Row(f"{path}, model {len(rows) + 1}", name, flat, flat.get))
        if len(rows) > MAX_MODELS:
            break
    return rows


def _entries(value: Any) -> list[Any]:
    if isinstance(value, dict):
        if listed := next((value[key] for key in ("data", "models") if isinstance(value.get(key), list)), None):
            return list(listed)
        if "outcomes" not in value and all(isinstance(item, dict) for item in value.values()):
            return [{**item, "model": name} for name, item in value.items()]
    return value if isinstance(value, list) else [value]


def _flattened(item: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        if isinstance(value, dict):
            yield from ((column_name(f"{key} {inner}"), each) for inner, each in value.items())
        else:
            yield column_name(key), value


def _title(column: str) -> str:
    return column.removeprefix("evaluations_").removeprefix("pricing_").replace("_", " ").capitalize()
