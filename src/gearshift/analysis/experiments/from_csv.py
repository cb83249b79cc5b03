"""An experiment's threads from a table with the columns `thread`, `arm`, `cost` and one for each metric."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress, islice, zip_longest
from pathlib import Path

import numpy as np

from gearshift.analysis.experiments.threads import PULL_REQUEST_METRICS, Coder, Codes, Comment, Floats, Plan, Threads
from gearshift.cells import TRUTH, fold
from gearshift.errors import InputError
from gearshift.tables import Row, Table, open_table

ALIASES = {
    "thread": ["thread_id", "id"],
    "arm": ["variant", "group"],
    "cost": ["cost_usd", "total_cost"],
    "user": ["user_id", "unit"],
    "started": ["started_at", "created_at", "timestamp", "date"],
    "seconds": ["latency", "latency_s", "latency_seconds"],
    "comment": ["comments"],
}
MAX_NAMES = 50
"""Of arms, and of tiers."""
MAX_VALUE = 1e30
_LABELS = ("thread", "arm", "user", "tier", "comment")
_AMOUNTS = ("cost", "router_cost", "seconds")
_WORDS = (
    TRUTH | dict.fromkeys(("up", "👍", "pass", "passed"), True) | dict.fromkeys(("down", "👎", "fail", "failed"), False)
)
_EPOCH = (datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1))
_BATCH = 300


def read_csv(path: str | Path, plan: Plan) -> Threads:
    with open_table(path, ["thread", "arm", "cost"], ALIASES) as table:
        reader = _Reader(table, plan)
        while rows := list(islice(table, _BATCH)):
            reader.add(rows)
    return reader.threads()


class _Numbers:
    """One column. If it is not `essential` and most of it is text, it is no metric, and is dropped."""

    def __init__(self, name: str, essential: bool) -> None:
        self.name, self.essential = name, essential
        self.parts: list[Floats] = []
        self.faults: list[InputError] = []
        self.good = 0
        self._known: dict[str, float] = {}

    @property
    def is_text(self) -> bool:
        return len(self.faults) > self.good

    def add(self, rows: list[Row], texts: Sequence[str]) -> None:
        if not rows or (self.is_text and len(self.faults) > 100):
            return
        values = np.array(self._at_once(rows[0].table, texts) or [*map(self._read, rows, texts)])
        self.good += len(values) - int(np.count_nonzero(np.isnan(values)))
        self.parts.append(values)
        lowest = 0 if self.name in (*_AMOUNTS, *PULL_REQUEST_METRICS) else -MAX_VALUE
        if (outside := (values < lowest) | (values > MAX_VALUE)).any():
            problem = f"is not from {lowest:g} to {MAX_VALUE:g}; leave it empty if unknown"
            raise rows[int(np.argmax(outside))].error(problem, self.name)

    def _at_once(self, table: Table, texts: Sequence[str]) -> list[float] | None:
        """Nearly every batch is words seen before, ISO dates or plain numbers, which need no look at each cell."""
        with suppress(KeyError):
            return [*map(self._known.__getitem__, texts)]
        if self.name != "started":
            return table.plain_numbers(self.name, texts)
        with suppress(ValueError):
            moments = [datetime.fromisoformat(text) for text in texts if text[4:5] == "-"]
            if len(moments) == len(texts):
                return [(moment - _EPOCH[moment.tzinfo is None]).total_seconds() for moment in moments]
        return None

    def _read(self, row: Row, text: str) -> float:
        if text in self._known:
            return self._known[text]
        try:
            value = self._value(row, text)
        except InputError as error:
            if self.essential:
                raise
            self.faults.append(error.with_traceback(None))
            return math.nan
        if len(self._known) < 1000:
            self._known[text] = value
        return value

    def _value(self, row: Row, text: str) -> float:
        if self.name == "started":
            return moment.timestamp() if (moment := row.date("started")) else math.nan
        if self.name not in _AMOUNTS and not text[:1].isdigit() and (word := fold(text)) in _WORDS:
            return float(_WORDS[word])
        return math.nan if (value := row.number(self.name)) is None else value


class _Names(dict[str, int]):
    """Codes for a column of keywords, in which letter case makes no difference."""

    def __init__(self, place: str, preferred: list[str]) -> None:
        self.place, self.preferred = place, {fold(name): name for name in preferred}
        self.names: list[str] = []

    def __missing__(self, text: str) -> int:
        name = self.preferred.setdefault(fold(text), unicodedata.normalize("NFKC", text).strip())
        if name not in self.names:
            self.names.append(name)
        if len(self.names) > MAX_NAMES:
            raise InputError(f"{self.place} has over {MAX_NAMES} different values; check that it is the right column")
        self[text] = self.names.index(name)
        return self[text]


class _Reader:
    def __init__(self, table: Table, plan: Plan) -> None:
        self.table, self.plan = table, plan
        essential = {*_AMOUNTS, *PULL_REQUEST_METRICS, "started", "rating", plan.metric}
        self.numbers = {name: _Numbers(name, name in essential) for name in table.columns if name not in _LABELS}
        named = [*filter(None, [plan.treatment, plan.control]), *(plan.shares or ())]
        self.arms, self.tiers = _Names(f"{table.path}: arm", named), _Names(f"{table.path}: tier", [])
        self.users = Coder()
        self.codes: dict[str, list[Codes]] = {"arm": [], "tier": [], "user": []}
        self.seen: dict[str, int] = {}
        self.repeats = 0
        self.comments: list[tuple[int, str, str]] = []

    def add(self, rows: list[Row]) -> None:
        before, texts = len(self.seen), self._columns(rows)
        new = dict(_contents(texts))
        if len(new) == len(rows) and "" not in new and self.seen.keys().isdisjoint(new):
            self.seen.update(new)
        else:
            rows = list(self._new(rows, texts))
            texts = self._columns(rows)
        for name, names in (("arm", self.arms), ("tier", self.tiers)):
            self.codes[name].append(np.fromiter(map(names.__getitem__, texts.get(name, [""] * len(rows))), np.intp))
        if "" in self.arms.names:
            raise next(row for row in rows if not fold(row.text("arm") or "")).error("the arm is empty; name it")
        if "user" in texts:  # a thread with no user is a unit by itself
            users = (user.strip() or f" {row.line}" for row, user in zip(rows, texts["user"], strict=True))
            self.codes["user"].append(self.users.codes(users))
        for name, column in self.numbers.items():
            column.add(rows, texts[name])
        for index in compress(range(len(rows)), texts.get("comment", ())):
            if text := rows[index].text("comment"):
                self.comments.append((before + index, texts["thread"][index].strip(), text))

    def _columns(self, rows: list[Row]) -> dict[str, Sequence[str]]:
        columns = dict(enumerate(zip_longest(*[row.values for row in rows], fillvalue="")))
        return {name: columns.get(index) or [""] * len(rows) for name, index in self.table.columns.items()}

    def _new(self, rows: list[Row], texts: dict[str, Sequence[str]]) -> Iterator[Row]:
        for row, (thread, content) in zip(rows, _contents(texts), strict=True):
            if not thread:
                raise row.error("the thread is empty; give each row its thread's id")
            if thread not in self.seen:
                self.seen[thread] = content
                yield row
            elif self.seen[thread] == content:
                self.repeats += 1
            else:
                raise row.error("is also on an earlier line, with other values; give each thread one row", "thread")

    def threads(self) -> Threads:
        if not self.seen:
            raise InputError(f"{self.table.path} has a header but no rows")
        warnings = [f"{self.repeats:,} repeated rows were counted once"] if self.repeats else []
        values = dict(self._values(warnings))
        unknown = np.full(len(self.seen), np.nan)
        fixed = {name: values.pop(name, unknown) for name in (*_AMOUNTS, "started")}
        if self.plan.metric not in (*values, "merged"):
            raise InputError(
                f"{self.table.path} has no metric {self.plan.metric}; it has {', '.join(values) or 'none'}"
            )
        arm, arms = np.concatenate(self.codes["arm"]), self.arms.names
        up = values.get("rating", unknown)
        return Threads(
            arms=[*arms, *(name for name in self.plan.shares or () if name not in arms)],
            arm=arm,
            user=self._users(arm, warnings),
            tiers=[name or None for name in self.tiers.names],
            tier=np.concatenate(self.codes["tier"]),
            cost=fixed["cost"],
            partial=np.zeros(len(arm), bool),
            router_cost=fixed["router_cost"],
            seconds=fixed["seconds"],
            started=fixed["started"],
            metrics=_with_rates(values, self.table.path, warnings),
            comments=[
                Comment(thread, arms[arm[index]], {0: False, 1: True}.get(up[index]), text)
                for index, thread, text in reversed(self.comments)
            ],
            warnings=warnings,
        )

    def _values(self, warnings: list[str]) -> Iterator[tuple[str, Floats]]:
        for name, column in self.numbers.items():
            if column.is_text:
                warnings.append(f"the column {name} is not read as a metric: {column.faults[0]}")
            elif column.faults:
                raise column.faults[0]
            elif column.good or column.essential:
                yield name, np.concatenate(column.parts)

    def _users(self, arm: Codes, warnings: list[str]) -> Codes | None:
        """Unless the plan says, users were assigned if nearly all who came back stayed in one arm."""
        if not self.users and self.plan.unit == "user":
            raise InputError(f"{self.table.path} has no column named user, which analysis by user needs")
        if not self.users or self.plan.unit == "thread":
            return None
        user = np.concatenate(self.codes["user"])
        latest = np.zeros(len(self.users), np.intp)
        latest[user] = arm
        crossed, returning = len(np.unique(user[latest[user] != arm])), np.count_nonzero(np.bincount(user) > 1)
        if self.plan.unit is None and crossed >= returning / 10:
            return None
        if crossed:
            warnings.append(f"{crossed:,} users have threads in more than one arm, though users were assigned")
        return user


def _contents(texts: dict[str, Sequence[str]]) -> Iterator[tuple[str, int]]:
    """Each row's thread, and enough of its cells to tell a repeat from a contradiction."""
    return zip(map(str.strip, texts["thread"]), map(hash, zip(*texts.values(), strict=True)), strict=True)


def _with_rates(metrics: dict[str, Floats], path: str, warnings: list[str]) -> dict[str, Floats]:
    """`merged` and `opened` may be counts of pull requests, and `rating` may be 1 and -1."""
    if "merged" in metrics and (metrics["merged"] > 1).any():
        metrics.setdefault("merged_prs", metrics["merged"])
    if "merged_prs" in metrics:
        metrics.setdefault("merged", metrics["merged_prs"])
    if "rating" in metrics and {*np.unique(metrics["rating"][~np.isnan(metrics["rating"])])} == {-1, 1}:
        metrics["rating"] = np.maximum(metrics["rating"], 0)
    for name in ("merged", "opened"):
        if name not in metrics:
            continue
        metrics[name] = np.sign(metrics[name])
        empty = int(np.isnan(metrics[name]).sum())
        if 0 < empty < len(metrics[name]) and not (metrics[name] == 0).any():
            raise InputError(
                f"{path}: {name} is only ever true or empty, which is unknown; write false where it failed"
            )
        if 0 < empty < len(metrics[name]):
            warnings.append(f"{name} is empty for {empty:,} threads, which are left out of it as unknown")
    present = [name for name in PULL_REQUEST_METRICS if name in metrics]
    if "opened" in present and not any((metrics[name] > 0).any() for name in present):  # none is linked
        metrics |= {name: metrics[name] * np.nan for name in present}
    return metrics
