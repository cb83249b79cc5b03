"""What a tool call did and whether it failed, for tools with any names."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gearshift.routing.messages import Call, Message

Effect = Literal["read", "change", "verify"]


@dataclass(frozen=True, slots=True)
class Action:
    """A call, reduced to what stays the same between attempts at one thing."""

    effect: Effect | None
    program: str
    targets: tuple[str, ...] = ()
    masked: bool = False
    """A pipe or a later command hides the exit code of the part that matters."""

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


@lru_cache(maxsize=1024)
def _named_effect(name: str) -> Effect | None:
    return next((_EFFECTS[word] for word in map(str.lower, _WORDS.findall(name)) if word in _EFFECTS), None)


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
        command = command[-1] if command[1:2] in (["-c"], ["-lc"]) else " ".join(map(str, command))
    if isinstance(command, str) and command and not declared.get(call.name):
        if not path:
            return _shell_action(command)
        effect = _named_effect(command) or effect  # one editor tool with the commands view, create and so on
    return Action(effect, call.name, (path,) if isinstance(path, str) else ())


_HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?(?:\n\1\b|\Z)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\|?|;|\n")
_WRAPPER = re.compile(
    r"^\s*(?:(?:\w+=\S*|sudo|env|time|xargs|npx|timeout \S+|(?:uv|poetry|pipenv|bundle) (?:run|exec)"
    r"|\S*python[\d.]* -m)\s+)*"
)
_PREAMBLE = {"cd", "export", "source", ".", "set", "true", "echo", "printf", "sleep", "pwd"}
_READER = re.compile(
    r"(cat|head|tail|less|nl|sed|awk|[ef]?grep|rg|ls|find|tree|wc|sort|uniq|cut|diff|which|stat|file|jq|tee"
    r"|git (diff|log|show|status|grep|blame|branch))$"
)
_CHANGER = re.compile(r"(rm|mv|cp|mkdir|touch|patch|chmod|git (apply|checkout|restore|stash|reset))$")
_WRITES = re.compile(r"^(sed|perl)\b.* -\w*i|(?<![\d&])>>?\s*(?!/dev/)[\w./']")
_VERIFIER = re.compile(r"test|\b(tox|nox|jest|mocha|rspec|phpunit|check|lint|mypy|ruff|tsc|eslint|build|verify)\b")
_LAUNCHER = re.compile(r"(python[\d.]*|node|bash|sh|ruby|npm|pnpm|yarn|bun|cargo|go|make|git|mvn|gradlew?|dotnet|mix)$")


def _shell_action(command: str) -> Action:
    bare = _QUOTED.sub("''", _HEREDOC.sub(r"\2", command[:20_000]))
    actions = [action for part in _SEPARATOR.split(bare) if (action := _simple_action(part))]
    for effect in ("verify", None, "change", "read"):
        for action in reversed(actions):
            if action.effect == effect:
                masked = effect == "verify" and ("|" in bare or ";" in bare.rstrip("; "))
                return Action(action.effect, action.program, action.targets, masked)
    return Action("read", "shell")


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
    if _CHANGER.match(program):
        effect = "change"
    elif program in _PREAMBLE or _READER.match(program) or program == "perl":
        effect = "change" if _WRITES.search(part) else "read"
        if effect == "read" and program in _PREAMBLE:
            return None
    elif _VERIFIER.search(program) and program != "test":
        effect = "verify"
    return Action(effect, program, tuple(targets))


_EXIT = re.compile(
    r"(?:<(?:returncode|exit_code)>|^\W{0,3}(?:(?:process|command|the command) )?"
    r"(?:exit[ _]?(?:code|status)|return[ _]?code|(?:exited|finished|completed|failed) with (?:exit )?(?:code|status))"
    r"\W{1,4}?|\"(?:exit_?code|returncode)\": ?)(-?\d+)",
    re.IGNORECASE | re.MULTILINE,
)
_TOOL_ERROR = re.compile(
    r"\s*(<tool_use_error>|(tool )?error( executing| invoking| calling|:)|an error occurred while"
    r"|\{\s*\"(error\": ?[\"{]|(ok|success)\": ?false|status\": ?\"(error|fail))|\{'error':)",
    re.IGNORECASE,
)
_FAILURE = re.compile(
    r"^(?:Traceback \(most recent|FAIL(?:ED)?\b|--- FAIL|E {3}|npm (?:ERR!|error)|fatal: |panic: |make.{0,5}: \*\*\*"
    r"|[\w.]*(?:Error|Exception)(?::|$)|error(?:\[\w+\])?: |ERROR\b)"
    r"|(?<![\w.])[1-9]\d* (?:failed|failing|failures?|errors?)\b|: command not found|: (?:fatal )?error[: ]",
    re.MULTILINE,
)
_TELLING = re.compile(r"error|fail|exception|assert|denied|not found|no such|panic|fatal|timed out|^E ", re.IGNORECASE)
_NOISE = re.compile(
    r"0x[0-9a-f]+|\b[0-9a-f]{8}[0-9a-f-]*\b|\d+(?:\.\d+)? ?(?:ms|s|sec|seconds)\b|line \d+|:\d+|/tmp/\S+"
    r"|\d{4}-\d\d-\d\d[T ]\d+|[=_-]{3,}|\x1b\[[\d;]*m"
)
_ENDS = 2_000


def failure_of(result: Message, action: Action) -> str | None:
    """The failure's signature, the same whenever the same failure returns; None for a result that did not fail."""
    text = result.text
    if action.effect == "read" and result.failed is False:
        return None
    edges = text if len(text) < 400 else f"{text[:200]}\n{text[-200:]}"
    # A file that was read may itself end in something like an exit code.
    code = _EXIT.match(text) if action.effect == "read" else _EXIT.search(edges)
    if code and action.effect == "read" and code[1] == "1" and action.program in ("grep", "rg", "git grep", "diff"):
        return None  # no match, or a difference
    ends = text if len(text) < 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    if result.failed or (code and result.failed is None and code[1] != "0"):
        return _signature(ends)
    if (code or result.failed is False) and not action.masked:
        return None
    if action.effect == "read":
        # The tool's own one-line refusal is a failure; a log that opens with an error is not.
        return _signature(text) if len(text) < 300 and "\n" not in text.strip() and _TOOL_ERROR.match(text) else None
    if _TOOL_ERROR.match(text) or (action.effect != "change" and _FAILURE.search(ends)):
        return _signature(ends)
    return None


def _signature(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    telling = [line for line in lines if _TELLING.search(line)] or lines
    return _NOISE.sub("", "\n".join(line.strip()[:300] for line in telling[-4:]))
