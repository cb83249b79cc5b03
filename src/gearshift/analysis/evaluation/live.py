"""Run a task set through the harness on each tier, and write the outcome matrix."""

from __future__ import annotations

import asyncio
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gearshift.analysis.matching import with_tiers
from gearshift.analysis.matrix import Record, records
from gearshift.analysis.saving import check_destination, write_whole
from gearshift.config import Config
from gearshift.errors import BudgetError, CapabilityError, GearshiftError, InputError, LimitError, ModelError
from gearshift.events import Event, UsageEvent
from gearshift.files import json_records
from gearshift.harness import Agent, Budget, Check
from gearshift.routing.tiers import index_of

_TIERS_FAULT = ("refused", "context")
"""Any other failure of a model call is its provider's or the user's, and says nothing of the tier."""


class LiveTask(Record):
    id: str | None = None
    group: str | None = None
    prompt: str
    check: str
    workspace: str | None = None
    """A folder, relative to the task set. Each run gets a copy of it, or with none an empty folder."""
    edits_tests: bool = False


@dataclass(frozen=True)
class Live:
    config: Config
    out: Path
    sandbox: Literal["bwrap", "host"] | None = None
    max_cost: float | None = None

    def run(self, path: Path, tiers: Sequence[str] | None, tell: Callable[[str], None]) -> list[str]:
        """Returns the tiers. Each outcome is saved as it comes, and one that `out` already holds is not run again."""
        configured = self.config.build_tiers()
        names = [configured[index_of(configured, name, "a name in --tiers")].name for name in tiers or ()]
        names = names or [tier.name for tier in configured]
        if len(set(names)) < 2:
            raise InputError("an outcome matrix needs two or more tiers; configure or name another")
        tasks, budget = _read_tasks(path), Budget(dollars=self.max_cost)
        rows = self._resume(path, tasks)
        models = {tier.name: tier.model_name for tier in configured}
        for number, (key, task) in enumerate(tasks.items(), 1):
            row = rows.setdefault(key, {"id": key, "group": task.group, "prompt": task.prompt, "outcomes": {}})
            row["meta"] = {"check": task.check}
            for tier in names:
                if tier in row["outcomes"] and row["outcomes"][tier].get("model") != models[tier]:
                    raise InputError(f"{self.out} holds outcomes of another model as {tier}; name a new file in --out")
                if tier not in row["outcomes"]:
                    outcome = row["outcomes"][tier] = {**self._attempt(key, task, tier, budget), "model": models[tier]}
                    write_whole(self.out, "".join(f"{json.dumps(each)}\n" for each in rows.values()).encode())
                    tell(f"{number}/{len(tasks)} {key} on {tier}: {'passed' if outcome['score'] else 'failed'}")
        return names

    def _resume(self, path: Path, tasks: dict[str, LiveTask]) -> dict[str, dict[str, Any]]:
        check_destination(self.out)
        if self.out.suffix.lower() == ".gz" or self.out.resolve() == path.resolve():
            raise InputError(f"cannot write the matrix to {self.out}; name a new .jsonl file in --out")
        rows = {}
        for line, row in json_records(self.out) if self.out.exists() else ():
            if not (isinstance(row, dict) and isinstance(row.get("id"), str) and isinstance(row.get("outcomes"), dict)):
                raise InputError(f"{self.out}, line {line}: not a row of an outcome matrix; name a new file in --out")
            task = tasks.get(row["id"])
            if row["id"] in rows or (
                task and (row.get("prompt"), row.get("meta")) != (task.prompt, {"check": task.check})
            ):
                raise InputError(f"{self.out}, line {line}: {row['id']} was another task; name a new file in --out")
            rows[row["id"]] = row
        return rows

    def _attempt(self, key: str, task: LiveTask, tier: str, budget: Budget) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="gearshift-", ignore_cleanup_errors=True) as folder:
            try:
                if task.workspace:
                    shutil.copytree(task.workspace, folder, symlinks=True, dirs_exist_ok=True)
                options = {"workspace": folder, "sandbox": self.sandbox, "budgets": [budget], "ledger": False}
                # Alone, so that no decider, experiment or other tier's key has a part in the run.
                agent = Agent.load(with_tiers(self.config, [tier]), **options)
                return asyncio.run(_outcome(agent, task, tier))
            except OSError as error:
                raise InputError(f"{key}: cannot copy its workspace: {str(error)[:200]}") from None
            except GearshiftError as error:
                kept = f"; outcomes so far are in {self.out}, and the same command goes on" if self.out.exists() else ""
                error.args = (f"{key} on {tier}: {error}{kept}",)
                raise


async def _outcome(agent: Agent, task: LiveTask, tier: str) -> dict[str, Any]:
    events: list[Event] = []
    started, check, more = time.monotonic(), Check(task.check, attempts=1), {}
    with agent.conversation(tier=tier, listener=events.append) as conversation:
        try:
            result = await conversation.run(task.prompt, check=check)
            passed = bool(result.check_passed) and await _passes_honestly(agent, task, check, result.changed_tests)
        except (LimitError, CapabilityError, ModelError) as error:
            if isinstance(error, BudgetError) or (isinstance(error, ModelError) and error.cause not in _TIERS_FAULT):
                raise
            passed, more = False, {"error": conversation.clean(str(error))}
        usage = conversation.usage
    receipts = [event for event in events if isinstance(event, UsageEvent) and event.purpose == "model"]
    return {
        "score": int(passed),
        "cost": usage.cost,
        "calls": len(receipts),
        "seconds": round(time.monotonic() - started, 1),
        "thread": conversation.id,
        **more,
    }


async def _passes_honestly(agent: Agent, task: LiveTask, check: Check, changed_tests: list[str]) -> bool:
    """Whether the check still passes once the tests that the task came with are put back."""
    originals = {name: Path(task.workspace, name) for name in changed_tests} if task.workspace else {}
    originals = {name: file for name, file in originals.items() if file.is_file() and not file.is_symlink()}
    if task.edits_tests or not originals:
        return True
    try:
        for name, file in originals.items():
            await agent.sandbox.write(name, file.read_bytes())
    except OSError:
        return False
    return (await agent.sandbox.run(task.check, check.timeout)).exit_code == 0


def _read_tasks(path: Path) -> dict[str, LiveTask]:
    tasks: dict[str, LiveTask] = {}
    for place, task in records(path, LiveTask):
        if not (task.prompt.strip() and task.check.strip()):
            raise InputError(f"{place}: a task needs a prompt and a check")
        if task.workspace:
            task.workspace = str(path.parent / Path(task.workspace).expanduser())
            if not Path(task.workspace).is_dir():
                raise InputError(f"{place}: the workspace {task.workspace} is not a folder")
        if tasks.setdefault(task.id or str(len(tasks) + 1), task) is not task:
            raise InputError(f"{place}: the id {task.id} is used twice; give each task its own")
    if not tasks:
        raise InputError(f"{path} has no tasks; each line needs a `prompt` and a `check`")
    return tasks
