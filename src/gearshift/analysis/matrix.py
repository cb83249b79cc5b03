"""An outcome matrix: how each model did on each task, and what that cost."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gearshift.cells import fold
from gearshift.errors import InputError
from gearshift.files import json_records
from gearshift.tables import column_name, is_json, open_table

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Folds = list[tuple[Rows, Rows]]
"""For each fold, the rows to train on and the rows to score."""
MAX_TASKS, MAX_MODELS = 200_000, 1_000
ALIASES = {
    "id": ["task_id", "instance_id"],
    "prompt": ["request", "text", "task"],
    "model": ["tier"],
    "score": ["resolved", "passed", "success"],
    "cost": ["cost_usd"],
}


class Record(BaseModel):
    """An object in a user's file. Keys are read in any letter case, and other keys, such as `meta`, are not read."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # Data frames write NaN for what is missing.
        return {key.strip().lower(): None if value == "" or value != value else value for key, value in data.items()}


class Outcome(Record):
    score: Annotated[float, Field(ge=0, le=1)] | None
    cost: Annotated[float, Field(ge=0, le=1e9)] | None = None


class Task(Record):
    id: str | None = None
    group: str | None = None
    prompt: str | None = None
    outcomes: dict[str, Outcome | None]


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Matrix:
    """`scores` and `costs` have a row a task and a column a model. NaN is unknown."""

    models: list[str]
    prompts: list[str]
    groups: list[str | None]
    scores: Floats
    costs: Floats

    def __len__(self) -> int:
        return len(self.prompts)

    def take(self, rows: Rows) -> Matrix:
        prompts, groups = [self.prompts[row] for row in rows], [self.groups[row] for row in rows]
        return Matrix(self.models, prompts, groups, self.scores[rows], self.costs[rows])

    def column(self, name: str) -> int:
        if name in self.models:
            return self.models.index(name)
        alike = [model for model in self.models if model.casefold() == name.casefold()]
        if len(alike) != 1:
            near = get_close_matches(name, self.models) or self.models[:10]
            raise InputError(f"the matrix has no model named {name!r}; it has {', '.join(near)}")
        return self.models.index(alike[0])

    def between(self, names: Sequence[str]) -> Matrix:
        """These models, on the tasks that all of them tried. A missing cost is its model's mean, if it has one."""
        columns = [self.column(name) for name in names]
        if len(set(columns)) < max(2, len(columns)):
            raise InputError(f"routing needs two or more different tiers, not {', '.join(names)}")
        chosen = replace(self, models=list(names), scores=self.scores[:, columns], costs=self.costs[:, columns])
        chosen = chosen.take(np.flatnonzero(~np.isnan(chosen.scores).any(axis=1)))
        if not len(chosen):
            raise InputError(f"no task has a score for each of {', '.join(names)}")
        return replace(chosen, costs=np.where(np.isnan(chosen.costs), known_mean(chosen.costs), chosen.costs))

    @property
    def effort(self) -> Floats:
        """What is to be saved: dollars or, where a tier's are unknown, each tier's rank."""
        if np.isnan(self.costs).any():
            return np.broadcast_to(np.arange(len(self.models), dtype=float), self.costs.shape)
        return self.costs

    def group_names(self) -> list[str]:
        if None in self.groups:
            raise InputError(f"--by-group needs a `group` on every task, and {self.groups.count(None):,} have none")
        return [fold(group or "") for group in self.groups]

    def folds(self, count: int = 5, by_group: bool = False, seed: int = 0) -> Folds:
        """Random folds. Rows with one prompt stay together, or with `by_group` rows of one group."""
        varied = len(set(self.prompts)) >= 4 * count  # a handful of prompts that recur are all that there is to route
        keys: Sequence[Any] = self.group_names() if by_group else self.prompts if varied else range(len(self))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        if len(numbers) < 2:
            raise InputError(f"cross-validation needs two or more different {'groups' if by_group else 'tasks'}")
        part = (np.random.default_rng(seed).permutation(len(numbers)) % count)[[numbers[key] for key in keys]]
        return [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(min(count, len(numbers)))]


def known_mean(values: Floats) -> Floats:
    """Each column's mean over its known cells, or NaN."""
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan), dtype=float)


def known(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def records(path: str | Path, kind: type[R]) -> Iterator[tuple[str, R]]:
    """Each object in JSON Lines or a JSON array, with its place for an error message."""
    for line, value in json_records(path):
        listed = isinstance(value, list)
        for number, item in enumerate(value if listed else [value], 1):
            place = f"{path}, {f'item {number}' if listed else f'line {line}'}"
            yield place, validated(kind, item, place)


def validated(kind: type[R], data: Any, place: str) -> R:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise InputError(f"{place}: {field} is missing; add it") from None
        problem = "expected an object" if first["type"] == "model_type" else first["msg"].lower()
        hint = "; scores run from 0 to 1" if field.endswith(".score") else ""
        raise InputError(f"{place}: {field or 'the record'} is {str(first['input'])[:40]}: {problem}{hint}") from None


def read_matrix(path: str | Path) -> Matrix:
    """From JSON, a task a line; or from a table with a row for each task and model. Repeated trials are averaged."""
    tasks: dict[str, Task] = {}
    trials: dict[str, dict[str, list[Outcome]]] = {}
    spellings: dict[str, str] = {}
    for place, task in records(path, Task) if is_json(path) else _table_tasks(path):
        first = tasks.setdefault(key := task.id or place, task)
        if task.prompt and first.prompt and task.prompt.split() != first.prompt.split():
            raise InputError(f"{place}: the id {key!r} was used for another prompt; give each task its own")
        first.prompt, first.group = first.prompt or task.prompt, first.group or task.group
        for model, outcome in task.outcomes.items():
            if outcome and outcome.score is not None:
                name = " ".join(model.split())
                trials.setdefault(spellings.setdefault(name.casefold(), name), {}).setdefault(key, []).append(outcome)
        if len(tasks) > MAX_TASKS or len(trials) > MAX_MODELS:
            raise InputError(f"{path} is over the limit of {MAX_TASKS:,} tasks or {MAX_MODELS:,} models; take a sample")
    if not trials:
        raise InputError(f"{path} has no scores; each task needs `outcomes`, with a `score` for each model")
    return _assemble(tasks, trials)


def _assemble(tasks: dict[str, Task], trials: dict[str, dict[str, list[Outcome]]]) -> Matrix:
    rows = {key: row for row, key in enumerate(tasks)}
    scores, costs = np.full((2, len(tasks), len(trials)), np.nan)
    repeated = 0
    for column, cells in enumerate(trials.values()):
        for key, outcomes in cells.items():
            repeated += len(outcomes) > 1
            scores[rows[key], column] = sum(outcome.score or 0 for outcome in outcomes) / len(outcomes)
            if paid := [outcome.cost for outcome in outcomes if outcome.cost is not None]:
                costs[rows[key], column] = sum(paid) / len(paid)
    if repeated:
        logging.getLogger("gearshift").warning("%d outcomes repeat a task's id and model, and are averaged", repeated)
    prompts, groups = [(task.prompt or "").strip() for task in tasks.values()], [task.group for task in tasks.values()]
    return Matrix(list(trials), prompts, groups, scores, costs)


def _table_tasks(path: str | Path) -> Iterator[tuple[str, Task]]:
    with open_table(path, required=["model", "score"], aliases=ALIASES) as table:
        if not {"id", "prompt"} & table.columns.keys():
            raise InputError(f"{path} needs a column `id` or `prompt`, and a row for each task and model")
        for row in table:
            key, model = row.text("id") or row.text("prompt"), row.text("model")
            if not key or not model:
                raise row.error("each row needs its task and its model")
            worded = column_name(row.text("score") or "") in ("true", "false", "yes", "no")
            outcome = {"score": row.boolean("score") if worded else row.number("score"), "cost": row.number("cost")}
            task = {"id": key, "group": row.text("group"), "prompt": row.text("prompt"), "outcomes": {model: outcome}}
            yield (place := f"{path}, line {row.line}"), validated(Task, task, place)
