"""OpenAI Chat Completions, with the `reasoning_content` that compatible servers add."""

import json
import re
import time

from . import openai_errors
from .common import Settings, blocks, check_ids, check_pairs, new_id, only, pieces, require
from .gemini import PLACEHOLDERS
from .openai_errors import UNKNOWN, invalid
from .script import Entry

BASE = "/v1"
PATH = re.compile(r".*/chat/completions")
CALL_PREFIX = "call_"
FAILURES, WRONG_KEY, key = openai_errors.FAILURES, openai_errors.WRONG_KEY, openai_errors.key

FIELDS = """messages model audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens metadata modalities moderation n parallel_tool_calls prediction presence_penalty prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier
    stop store stream stream_options temperature tool_choice tools top_logprobs top_p user verbosity
    web_search_options"""
MESSAGE_FIELDS = {
    "system": "role content name",
    "developer": "role content name",
    "user": "role content name",
    "assistant": "role content name audio function_call refusal tool_calls reasoning_content",
    "tool": "role content tool_call_id",
}


def too_long(count, window):
    message = f"This model's maximum context length is {window} tokens. However, you requested {count} tokens."
    return invalid(message, "context_length_exceeded")


def model(request):
    return request.body["model"]


def settings(request):
    body = request.body
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    return Settings(bool(body.get("stream")), limit, body.get("temperature"), body.get("reasoning_effort"))


def read(body):
    for tool in body.get("tools") or []:
        yield Entry("tool", "system", json.dumps(tool), name=tool["function"]["name"])
    for index, message in enumerate(body["messages"]):
        role = "system" if message["role"] == "developer" else message["role"]
        parts = blocks(message.get("content"))
        if role == "tool":
            yield Entry("result", role, "".join(part.get("text", "") for part in parts), message["tool_call_id"])
            continue
        if message.get("reasoning_content"):
            yield Entry("reasoning", role, message["reasoning_content"], message=index)
        for part in parts:
            if part["type"] == "image_url":
                yield Entry("image", role, part["image_url"]["url"], message=index)
            elif part["type"] == "text" and (part["text"] or not message.get("tool_calls")):
                yield Entry("text", role, part["text"], message=index)
        for call in message.get("tool_calls") or []:
            arguments = call["function"]["arguments"]
            require(isinstance(arguments, str), f"Invalid type for 'messages[{index}]' arguments: expected a string.")
            yield Entry("call", role, arguments, call["id"], call["function"]["name"], index)


def check(request, rules, issuer):
    body = request.body
    only(body, " ".join([FIELDS, *rules.extra_fields]), "", UNKNOWN)
    require(body["messages"], "Invalid 'messages': empty array.")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream' to be enabled.")
    require(
        not rules.max_completion_tokens_only or "max_tokens" not in body,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    )
    for index, tool in enumerate(body.get("tools") or []):
        only(tool, "type function", f"tools[{index}]", UNKNOWN)
    for index, message in enumerate(body["messages"]):
        check_message(message, f"messages[{index}]", rules)
        if rules.signs_calls and message.get("tool_calls"):
            signature = message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
            valid = signature in PLACEHOLDERS or issuer.signed(request, signature)
            require(valid, f"Function call is missing a thought_signature in messages[{index}].")
    check_ids(request.entries, longest=40)
    check_pairs(
        request.entries,
        "An assistant message with 'tool_calls' must be followed by tool messages. No response to: {}",
        "Messages with role 'tool' must be a response to a preceding message with 'tool_calls': {}",
        merges=False,
    )


def check_message(message, where, rules):
    role = message["role"]
    require(role in MESSAGE_FIELDS, f"Invalid value for '{where}.role': '{role}'.")
    only(message, MESSAGE_FIELDS[role], where, UNKNOWN)
    require(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array.")
    require(
        message.get("content") is not None or message.get("tool_calls") or message.get("refusal"),
        f"Invalid value for '{where}.content': expected a string, got null.",
    )
    kinds = {"user": ("text", "image_url", "input_audio", "file"), "assistant": ("text", "refusal")}
    for index, part in enumerate(blocks(message.get("content"))):
        kind = part["type"]
        require(kind in kinds.get(role, ("text",)), f"Invalid '{where}': role '{role}' cannot hold '{kind}'.")
        only(part, f"type {kind} prompt_cache_breakpoint", f"{where}.content[{index}]", UNKNOWN)
    for index, call in enumerate(message.get("tool_calls") or []):
        only(call, "id type function" + " extra_content" * rules.signs_calls, f"{where}.tool_calls[{index}]", UNKNOWN)
        require(
            not rules.requires_reasoning_content or message.get("reasoning_content") is not None,
            f"Missing `reasoning_content` field in the assistant message at {where}.",
        )


def usage_fields(usage):
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    }


def render(request, reply, usage, issuer):
    message = {"role": "assistant", "content": reply.text or (None if reply.calls else ""), "refusal": None}
    if reply.finish == "refusal":
        message.update(content=None, refusal=reply.text or "I can't help with that.")
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.json}}
            for call in reply.calls
        ]
        if "gemini" in request.model:
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": issuer.sign(request)}}
    finish = "length" if reply.finish == "length" else "tool_calls" if reply.calls else "stop"
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        **({"usage": usage_fields(usage)} if usage else {}),
    }


def events(request, body, figures):
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": body["created"], "model": body["model"]}
    message = body["choices"][0]["message"]
    if not (request.body.get("stream_options") or {}).get("include_usage"):
        figures = []

    def chunk(delta, finish=None):
        return None, {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def report(usage):
        return None, {**head, "choices": [], "usage": usage_fields(usage)}

    yield chunk({"role": "assistant", "content": ""})
    yield from map(report, figures[:-1])
    for field in ("reasoning_content", "content", "refusal"):
        for piece in pieces(message.get(field) or ""):
            yield chunk({field: piece})
    for index, call in enumerate(message.get("tool_calls", [])):
        yield chunk({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for piece in pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, body["choices"][0]["finish_reason"])
    yield from map(report, figures[-1:])
    yield None, "[DONE]"
