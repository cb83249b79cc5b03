"""What a tool call does, for tools with any names."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from gearshift.routing.messages import Call

Effect = Literal["read", "change", "verify"]


@dataclass(frozen=True, slots=True)
class Action:
    """A call, reduced to what stays the same between attempts at one thing."""

    effect: Effect | None
    program: str
    targets: tuple[str, ...] = ()
    masked: bool = False
    """A pipe or a later command hides the exit code of the part that matters."""
    command: str = field(default="", compare=False)
    """A shell command and its folder, without the description that some tools take beside it."""

    def covers(self, other: Action) -> bool:
        """Whether this passing shows that `other` now passes: the same program on the same or wider targets."""
        if self.program != other.program:
            return False
        return not self.targets or any(target.startswith(self.targets) for target in other.targets)


_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_VERBS: dict[Effect, str] = {
    "verify": "test tests pytest lint verify validate typecheck build compile",
    "change": "write edit patch replace create update delete remove insert apply move rename set",
    "read": "read view open cat get list ls find search grep glob fetch lookup look show query describe retrieve",
}
_EFFECTS = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
_NOTES = {"todo", "todos", "plan", "task", "memory", "scratchpad"}  # an agent's notes to itself are not the work


@lru_cache(maxsize=1024)
def _named_effect(name: str) -> Effect | None:
    words = [word.lower() for word in _WORDS.findall(name)]
    effect = next((_EFFECTS[word] for word in words if word in _EFFECTS), None)
    return None if effect == "change" and _NOTES.intersection(words) else effect


def action_of(call: Call, declared: Mapping[str, Effect]) -> Action:
    effect = declared.get(call.name) or _named_effect(call.name)
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        return Action(effect, call.name)
    path = arguments.get("path") or arguments.get("file_path") or arguments.get("file") or arguments.get("filename")
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list):
        command = command[-1] if command[1:2] in (["-c"], ["-lc"]) else shlex.join(map(str, command))
    if isinstance(command, str) and command and not declared.get(call.name):
        if not path:
            return _shell_action(command, arguments.get("workdir") or arguments.get("cwd"))
        effect = _named_effect(command) or effect  # one editor tool with the commands view, create and so on
    return Action(effect, call.name, (path,) if isinstance(path, str) else ())


_HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?(?:\n\1\b|\Z)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\|?|;|\n")
_WRAPPER = re.compile(
    r"^\s*(?:(?:\w+=\S*|sudo|env|time|xargs|npx|timeout \S+|(?:uv|poetry|pipenv|bundle) (?:run|exec)"
    r"|\S*python[\d.]* -m)\s+)*"
)
_PREAMBLE = {"cd", "export", "source", ".", "set", "true", "echo", "printf", "sleep", "pwd", "mkdir"}
_READER = re.compile(
    r"(cat|head|tail|less|nl|sed|awk|[ef]?grep|rg|ls|find|tree|wc|sort|uniq|cut|diff|which|stat|file|jq|tee"
    r"|git (diff|log|show|status|grep|blame|branch))$"
)
_CHANGER = re.compile(r"(rm|mv|cp|touch|(apply_?)?patch|chmod|git (apply|checkout|restore|stash|reset))$")
_INERT = re.compile(r" (--version|--help|--collect-only|--dry-run)\b|^git checkout -[bB]")
_WRITES = re.compile(r"^(sed|perl)\b.* -\w*i|(?<![\d&])>>?\s*(?!/dev/)[\w./']")
_VERIFIER = re.compile(
    r"((?<![a-z])|py|vi|\bc|go|unit|doc|run|nose|nex)test"
    r"|\b(tox|nox|jest|mocha|rspec|phpunit|check|lint|mypy|ruff|tsc|eslint|build|verify)\b"
)
_LAUNCHER = re.compile(r"(python[\d.]*|node|bash|sh|ruby|npm|pnpm|yarn|bun|cargo|go|make|git|mvn|gradlew?|dotnet|mix)$")


def _shell_action(command: str, folder: object) -> Action:
    whole = f"{folder}: {command}"
    bare = _QUOTED.sub("''", _HEREDOC.sub(r"\2", command[:20_000]))
    actions = [action for part in _SEPARATOR.split(bare) if (action := _simple_action(part))]
    for effect in ("verify", None, "change", "read"):
        for action in reversed(actions):
            if action.effect == effect:
                masked = effect == "verify" and ("|" in bare or ";" in bare.rstrip("; "))
                return Action(action.effect, action.program, action.targets, masked, whole)
    return Action("read", "shell", command=whole)


def _simple_action(part: str) -> Action | None:
    part = _WRAPPER.sub("", part)
    words = [word for word in part.split() if word[0] not in "-<>&" and word != "run" and word[1:2] != ">"]
    if not words:
        return None
    program, *targets = words
    program = program.rpartition("/")[2] or program
    if targets and _LAUNCHER.match(program):
        program = f"{program} {targets.pop(0)}"
    effect: Effect | None = None
    if _INERT.search(part):
        return Action("read", part.strip())
    if _CHANGER.match(program):
        effect = "change"
    elif program in _PREAMBLE or _READER.match(program) or program == "perl":
        effect = "change" if _WRITES.search(part) else "read"
        if effect == "read" and program in _PREAMBLE:
            return None
    elif _VERIFIER.search(program) and program != "test":
        effect = "verify"
    return Action(effect, program, tuple(targets))
