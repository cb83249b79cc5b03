"""Rules and helpers that more than one wire format needs."""

import base64
import re
import secrets
from dataclasses import dataclass


class Rejected(Exception):
    """The provider would answer 400."""


@dataclass
class Rules:
    """What one model can take."""

    context_window: int | None = None
    max_output: int | None = None
    vision: bool = True
    no_temperature: bool = False
    max_completion_tokens_only: bool = False
    reasoning: bool = True
    id_pattern: str | None = None
    requires_reasoning_content: bool = False
    signs_calls: bool = False  # Gemini behind Chat Completions: each turn's calls carry its signature.
    extra_fields: tuple = ()  # Top-level fields that a compatible server adds to the format.


@dataclass
class Settings:
    """The parts of a request that per-model rules look at."""

    stream: bool
    max_output: int | None
    temperature: float | None
    reasoning: object


class Issuer:
    """Remembers the opaque values that one server gave out, and to which model."""

    def __init__(self):
        self._signatures = {}
        self.items = {}  # Responses item id -> (model, id of the reasoning item it depends on)

    def sign(self, request, subject=""):
        # The prefix encodes to "+/", so every test meets the two base64 alphabets, not just an unlucky one.
        signature = base64.b64encode(b"\xfb\xff" + secrets.token_bytes(32)).decode()
        self._signatures[signature] = (request.wire, request.model, subject)
        return signature

    def signed(self, request, signature, subject=""):
        return self._signatures.get(signature) == (request.wire, request.model, subject)


def require(condition, message):
    if not condition:
        raise Rejected(message)


def only(value, fields, where, message):
    """Refuse fields outside the space-separated `fields`."""
    require(isinstance(value, dict), f"{where or 'The body'} must be an object.")
    known = fields.split()
    for name in value:
        require(name in known, message.format(f"{where}.{name}" if where else name))


def check_pairs(entries, unanswered, orphan, merges=True):
    """Results must come straight after their calls. `merges`: adjacent assistant messages count as one."""
    waiting, answering, message = [], False, None
    for entry in entries:
        if entry.kind == "result":
            require(entry.id in waiting, orphan.format(entry.id))
            waiting.remove(entry.id)
            answering = bool(waiting)
        elif entry.role != "tool":  # An image inside a result belongs to that result.
            same_turn = entry.role == "assistant" and not answering and (merges or entry.message == message)
            require(not waiting or same_turn, unanswered.format(", ".join(waiting)))
            if entry.kind == "call":
                waiting.append(entry.id)
                message = entry.message
    require(not waiting, unanswered.format(", ".join(waiting)))


def check_ids(entries, pattern=None, longest=None):
    seen = set()
    for entry in entries:
        if entry.kind == "call" and entry.id is not None:
            require(entry.id not in seen, f"Tool call ids must be unique: duplicate id '{entry.id}'.")
            seen.add(entry.id)
            if pattern:
                require(re.fullmatch(pattern, entry.id), f"Tool call id '{entry.id}' should match pattern '{pattern}'.")
            if longest:
                require(
                    0 < len(entry.id) <= longest,
                    f"Invalid tool call id '{entry.id}': expected a string with maximum length {longest}.",
                )


def blocks(content, kind="text"):
    """Content as a list, since every format lets a string stand for one text block."""
    return [{"type": kind, "text": content}] if isinstance(content, str) else content or []


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def tokens(text):
    return (len(text) + 3) // 4


def pieces(text):
    """Split text into up to three deltas."""
    size = max(1, (len(text) + 2) // 3)
    return [text[start : start + size] for start in range(0, len(text), size)]
