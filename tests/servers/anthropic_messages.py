"""Anthropic Messages."""

import json
import re
from dataclasses import replace
from itertools import groupby

from .common import Settings, blocks, check_ids, check_pairs, new_id, only, pieces, require
from .script import Entry, Raw, Usage

BASE = ""
PATH = re.compile(r".*/v1/messages")
CALL_PREFIX = "toolu_"

UNKNOWN = "{}: Extra inputs are not permitted"
FIELDS = """max_tokens messages model billing_policy cache_control compaction container context_management diagnostics
    fallback_credit_token fallbacks inference_geo mcp_servers metadata output_config resumption server_timeout_minutes
    service_tier speed stop_sequences stream system temperature thinking thread tool_choice tools top_k top_p"""
BLOCK_FIELDS = {
    "text": "type text cache_control citations",
    "image": "type source cache_control",
    "document": "type source cache_control citations context title",
    "thinking": "type thinking signature",
    "redacted_thinking": "type data",
    "tool_use": "type id name input cache_control caller toolset_name",
    "tool_result": "type tool_use_id content is_error status cache_control toolset_name",
}
NO_SAMPLING_FROM = "2026-10-21"  # From this API version on, no model takes sampling settings.


def error(status, kind, message):
    return Raw(status, {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_scripted"})


def invalid(message):
    return error(400, "invalid_request_error", message)


def too_long(count, window):
    return invalid(f"prompt is too long: {count} tokens > {window} maximum")


WRONG_KEY = error(401, "authentication_error", "invalid x-api-key")
FAILURES = {
    "overloaded": error(529, "overloaded_error", "Overloaded"),
    "overloaded-429": error(429, "overloaded_error", "Overloaded"),
    "rate-limit": error(429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "quota": invalid(
        "Your credit balance is too low to access the Anthropic API. "
        "Please go to Plans & Billing to upgrade or purchase credits."
    ),
    "auth": WRONG_KEY,
    "server": error(500, "api_error", "Internal server error"),
}


def key(headers):
    return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")


def model(request):
    return request.body["model"]


def settings(request):
    body = request.body
    reasoning = body.get("thinking") or (body.get("output_config") or {}).get("effort")
    return Settings(bool(body.get("stream")), body["max_tokens"], body.get("temperature"), reasoning)


def read(body):
    entries = [
        Entry("tool", "system", json.dumps(unmarked(tool)), name=tool["name"], marked=markers(tool) > 0)
        for tool in body.get("tools") or []
    ]
    for message in [{"role": "system", "content": body.get("system")}, *body["messages"]]:
        for block in blocks(message.get("content")):
            entries += read_block(block, message["role"])
            if markers(block) and entries:
                entries[-1].marked = True
    if body.get("cache_control") and entries:  # A marker on the request stands for one on its last block.
        entries[-1].marked = True
    return entries


def read_block(block, role):
    match block["type"]:
        case "text":
            yield Entry("text", role, block["text"])
        case "image":
            yield Entry("image", role, json.dumps(block["source"]))
        case "thinking":
            yield Entry("reasoning", role, block["thinking"])
        case "tool_use":
            yield Entry("call", role, json.dumps(block["input"]), block["id"], block["name"])
        case "tool_result":
            parts = blocks(block.get("content"))
            yield Entry("result", "tool", "".join(part.get("text", "") for part in parts), block["tool_use_id"])
            yield from (Entry("image", "tool", json.dumps(p["source"])) for p in parts if p["type"] == "image")


def unmarked(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


def markers(block):
    return bool(block.get("cache_control")) + sum(map(markers, blocks(block.get("content"))))


def check(request, rules, issuer):
    body = request.body
    only(body, " ".join([FIELDS, *rules.extra_fields]), "", UNKNOWN)
    require(body.get("max_tokens"), "max_tokens: Field required")
    if request.headers.get("anthropic-version", "") >= NO_SAMPLING_FROM:
        for name in ("temperature", "top_p", "top_k"):
            require(name not in body, f"`{name}` is not supported in this API version.")
    messages = body["messages"]
    require(messages and messages[0]["role"] == "user", 'messages: first message must use the "user" role')
    system = blocks(body.get("system") or None)
    for index, block in enumerate(system):
        check_block(block, f"system.{index}", request, issuer)
    for index, message in enumerate(messages):
        where, role = f"messages.{index}", message["role"]
        require(role in ("user", "assistant", "system"), f'{where}: Unexpected role "{role}"')
        only(message, "role content clear_at output_config" if role == "system" else "role content", where, UNKNOWN)
        require(
            message.get("content") or message.get("output_config"), f"{where}: all messages must have non-empty content"
        )
        for position, block in enumerate(blocks(message.get("content"))):
            check_block(block, f"{where}.content.{position}", request, issuer)
    count = sum(map(markers, [body, *system, *messages, *(body.get("tools") or [])]))
    require(count <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {count}.")
    check_ids(request.entries, "^[a-zA-Z0-9_-]+$")
    check_pairs(
        request.entries,
        "`tool_use` ids were found without `tool_result` blocks immediately after: {}",
        "unexpected `tool_use_id` found in `tool_result` blocks: {}",
    )
    if must_think(body):
        budget = body["thinking"]["budget_tokens"]
        require(budget >= 1024, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
        require(body["max_tokens"] > budget, "`max_tokens` must be greater than `thinking.budget_tokens`.")
        turn = open_turn(messages)
        require(
            not turn or turn[0]["type"] in ("thinking", "redacted_thinking"),
            "When `thinking` is enabled, a final `assistant` message must start with a thinking block.",
        )


def check_block(block, where, request, issuer):
    kind = block["type"]
    require(kind in BLOCK_FIELDS, f"{where}: Input tag '{kind}' does not match any of the expected tags")
    only(block, BLOCK_FIELDS[kind], where, UNKNOWN)
    # This server never redacts, so any such block came from elsewhere.
    require(kind != "redacted_thinking", f"{where}: Invalid `data` in `redacted_thinking` block")
    if kind == "text":
        require(block["text"].strip(), f"{where}: text content blocks must be non-empty")
    elif kind == "thinking":
        valid = issuer.signed(request, block.get("signature"), block["thinking"])
        require(valid, f"{where}: Invalid `signature` in `thinking` block")
    elif kind == "tool_use":
        require(isinstance(block["input"], dict), f"{where}.tool_use.input: Input should be a valid dictionary")
    elif kind == "tool_result" and isinstance(block.get("content"), list):
        for index, part in enumerate(block["content"]):
            check_block(part, f"{where}.content.{index}", request, issuer)


def must_think(body):
    return (body.get("thinking") or {}).get("type") == "enabled"


def open_turn(messages):
    """The assistant's blocks since the last user message that held no tool result."""
    turn = []
    for role, group in groupby((m for m in messages if m["role"] != "system"), lambda m: m["role"]):
        content = [block for message in group for block in blocks(message["content"])]
        if role == "assistant":
            turn += content
        elif all(block["type"] != "tool_result" for block in content):
            turn = []
    return turn


def usage_fields(usage):
    return {
        "input_tokens": usage.input - usage.cache_read - usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }


def render(request, reply, usage, issuer):
    content, reasoning = [], reply.reasoning
    # The real model always opens such a turn by thinking. Without that, its own calls would be refused next time.
    if not reasoning and reply.calls and must_think(request.body) and not open_turn(request.body["messages"]):
        reasoning = "A tool is needed."
    if reasoning:
        content.append({"type": "thinking", "thinking": reasoning, "signature": issuer.sign(request, reasoning)})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.calls]
    stops = {"length": "max_tokens", "refusal": "refusal", None: "tool_use" if reply.calls else "end_turn"}
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": stops[reply.finish],
        "stop_sequence": None,
        # The format requires counts, and pydantic-ai crashes without the object, so "no usage" is zeros.
        "usage": usage_fields(usage or Usage()),
    }


def events(request, body, figures):
    def event(name, **fields):
        return name, {"type": name, **fields}

    figures = figures or [Usage()]
    if len(figures) == 1:  # Both ends of the stream carry running totals.
        figures = [replace(figures[0], output=min(1, figures[0].output)), *figures]
    first, *later = [{"usage": usage_fields(figure)} for figure in figures]
    yield event("message_start", message={**body, "content": [], "stop_reason": None, **first})
    for index, block in enumerate(body["content"]):
        start, deltas = split(block)
        yield event("content_block_start", index=index, content_block=start)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    for usage in later[:-1]:
        yield event("message_delta", delta={"stop_reason": None, "stop_sequence": None}, **usage)
    yield event("message_delta", delta={"stop_reason": body["stop_reason"], "stop_sequence": None}, **later[-1])
    yield event("message_stop")


def split(block):
    """A block's empty form, and the deltas that fill it."""
    if block["type"] == "text":
        return {**block, "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {**block, "thinking": "", "signature": ""}, deltas
    text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text)]
