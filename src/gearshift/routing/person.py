"""Tell what a person wrote from what a harness put into a user message."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Literal

from gearshift.routing.messages import Call, Message

Intent = Literal["request", "approval", "thanks", "complaint"]

_OPENING = re.compile(r"<([A-Za-z][\w-]{2,40})(?:\s[^<>]{0,200})?>")
_INJECTED_TAG = re.compile(
    r"reminder|^system|^env$|^environment|^ide[_-]|^(local-)?command-|notification|^user[_-](instructions|info|rules)"
    r"|hook$|^memor(y|ies)$|^(additional|workspace|editor|session|project)[_-]?(data|info|context|layout|metadata)"
    r"|^turn[_-]aborted|^user[_-]shell|^bash-(input|std)",
    re.IGNORECASE,
)
# These wrap boilerplate in some harnesses and the whole request in others.
_FRAME_TAG = re.compile(r"^(instructions|guidelines|rules|context|tools)$", re.IGNORECASE)
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|\[(system|reminder|automated|request interrupted)\b|system (reminder|note):"
    r"|caveat: the messages below|please continue (working )?on (the task on )?whatever approach"
    r"|base directory for this skill:|\w+ hook feedback:)",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    r"\W*(this session is being continued|(here is |here's )?(a |the )?summary of (the |our )?"
    r"((earlier|previous|prior) )?conversation|(conversation|context)[ _-]summary|summary>"
    r"|you are in the middle of a conversation that has been summari[sz]ed"
    r"|another language model started to solve)",
    re.IGNORECASE,
)
_REPAIR = re.compile(
    r"\W*(please (always )?(provide|respond with|include) exactly one\b|\d+ validation errors?\b"
    r"|validation feedback:|(error: )?your (last |previous )?(response|reply|output) "
    r"(was not (valid|formatted)|could not be parsed"
    r"|did not (match|include|contain) (the|a|any) (schema|tool|action)))",
    re.IGNORECASE,
)
_OBSERVATION = re.compile(
    r"\s*(?:<(?:returncode|tool_response|tool_result|observation|function_results)\b|observation:"
    r"|\[(\w+)(?: for .{0,500})?\] result:|execution result of \[(\w+)\]:)",
    re.IGNORECASE,
)


def attribute(message: Message, first: bool) -> Message:
    """A user message with only the person's words in it, or with the `source` or role that it really has."""
    if message.source:
        return message
    text = message.text
    if _SUMMARY.match(text):
        return replace(message, source="summary")
    if not first and _REPAIR.match(text):
        return replace(message, source="repair")
    if not first and _OBSERVATION.match(text):
        return replace(message, role="tool")
    if "<" in text:
        text = _without(_INJECTED_TAG, text)
        text = _without(_FRAME_TAG, text) or text
    if _INJECTED.match(text) or (not text and message.text and not message.images):
        return replace(message, source="harness")
    return message if text == message.text else replace(message, text=text)


def observed_call(text: str) -> Call:
    """As much of a call as its result shows, where a harness makes calls in plain text."""
    found = _OBSERVATION.match(text)
    return Call("", (found and (found[1] or found[2])) or "", "")


def _without(tags: re.Pattern[str], text: str) -> str:
    kept, position, unclosed = [], 0, set()
    for opening in _OPENING.finditer(text):
        tag = opening[1]
        if opening.start() < position or tag in unclosed or not tags.search(tag):
            continue
        end = text.find(f"</{tag}>", opening.end())
        if end < 0:
            unclosed.add(tag)
            if len(unclosed) > 20:  # each costs a scan of the rest
                break
            continue
        kept.append(text[position : opening.start()])
        position = end + len(tag) + 3
    return "".join([*kept, text[position:]]).strip()
