"""Whether a tool's result is a failure, in the formats that harnesses wrap results in."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from gearshift.routing.messages import Message, as_text
from gearshift.routing.results import Action

_STATUS = (
    r"(?:<(?:returncode|exit_code)>|^\W{0,3}(?:(?:process|command|the command) )?(?:exit[ _]?(?:code|status)"
    r"|return[ _]?code|(?:exited|finished|completed|succeeded|failed) with (?:exit )?(?:code|status))"
    r"\W{1,4}?|[\"'](?:exit_?code|returncode)[\"']: ?)(-?\d+)"
)
_EXIT = re.compile(_STATUS, re.IGNORECASE | re.MULTILINE)
# No file ends like this, so it is the harness's own line even after a read.
_FOOTER = re.compile(r"^\[[\w ]*exit code (-?\d+)\.?\]\s*\Z|^Exit Code: (-?\d+)\nSignal: ", re.MULTILINE)
_PER_CALL = re.compile(r"^(?:Chunk ID|Wall time|Process Group PGID): .*\n?", re.MULTILINE)
_CODE_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_OUTPUT_KEYS = ("output", "stdout", "stderr")
_TOOL_ERROR = re.compile(
    r"\s*(<tool_use_error>|(tool )?error( executing| invoking| calling|:)|an error occurred while"
    r"|\w+ verification failed:|\{'error': [^N])",
    re.IGNORECASE,
)
_FRAMEWORK_ERROR = re.compile(r"<tool_use_error>|ERROR:\n.*\Z|Error(?s:.*)\n Please fix (the error|your mistakes)")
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
_SEARCHERS = ("grep", "rg", "git grep", "diff")
_EDGE = 200
_ENDS = 2_000
_REFUSAL = 300
"""A tool's own refusal is shorter than this."""


class Result(NamedTuple):
    text: str
    """Without the timings and ids that differ between equal results."""
    code: int | None
    failed: bool | None


def unwrap(message: Message, action: Action) -> Result:
    text, failed, reads = message.text, message.failed, action.effect == "read"
    if reads and not action.command and (failed is False or len(text) >= _REFUSAL):
        return Result(text, None, failed)
    if text.startswith("{'") and not reads:  # a Python dict, printed
        text = text.replace("\\n", "\n")
    elif text.startswith("{") and (fields := _object(text)):
        code = _code_in(fields) if fields.keys() & _OUTPUT_KEYS else None
        if code is not None:
            return Result("\n".join(as_text(fields.get(key) or "") for key in _OUTPUT_KEYS), code, failed)
        if failed is None and not (reads and (action.command or action.targets)) and _says_failed(fields, reads):
            return Result(text, None, True)
    steady = _PER_CALL.sub("", text) if "Wall time: " in text[:_EDGE] or "PGID: " in text[-40:] else text
    code = _exit_code(steady, reads)
    return Result(text if code is None else steady, code, failed)  # waiting on a running process is no loop


def failure_of(result: Result, action: Action) -> str | None:
    """The failure's signature, the same whenever the same failure returns; None for a result that did not fail."""
    text, code, failed = result
    reads = action.effect == "read"
    if reads and (failed is False or (code == 1 and action.program in _SEARCHERS)):  # no match, or a difference
        return None
    ends = text if len(text) < 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    if failed or (code and failed is None):
        return _signature(ends, action)
    if (code is not None or failed is False) and not action.masked:
        return None
    if reads:  # a log that opens with an error is no failure
        refused = len(text) < _REFUSAL and "\n" not in text.strip() and _TOOL_ERROR.match(text)
        return _signature(ends, action) if refused or _FRAMEWORK_ERROR.match(ends) else None
    if _TOOL_ERROR.match(text) or (action.effect != "change" and _FAILURE.search(ends)):
        return _signature(ends, action)
    return None


def _object(text: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _code_in(fields: dict[str, Any]) -> int | None:
    inner = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    return next((part[key] for part in (fields, inner) for key in _CODE_KEYS if type(part.get(key)) is int), None)


def _says_failed(fields: dict[str, Any], reads: bool) -> bool:
    # A record that was looked up may well have the status "failed".
    statuses = ("error",) if reads else ("error", "fail", "failed", "failure")
    flagged = fields.get("error") or fields.get("isError") or fields.get("is_error")
    denied = fields.get("ok") is False or fields.get("success") is False
    return bool(flagged) or denied or str(fields.get("status")).lower() in statuses


def _exit_code(text: str, reads: bool) -> int | None:
    """The harness writes its line first or last, and the output between may hold lines like it."""
    if found := _EXIT.match(text) or _FOOTER.search(text, max(0, len(text) - _EDGE)):
        return int(found[found.lastindex or 1][:10])
    if reads:
        return None
    codes = _EXIT.findall(text if len(text) < 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}")
    return int(codes[-1][:10]) if codes else None


def _signature(text: str, action: Action) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    if action.effect == "change" and not action.command and (action.targets or "patch" in action.program):
        lines = lines[:1]  # the rest quotes the text that was tried
    telling = [line for line in lines if _TELLING.search(line)] or lines
    return _NOISE.sub("", "\n".join(line.strip()[:300] for line in telling[-4:]))
