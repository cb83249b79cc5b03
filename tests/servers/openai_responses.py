"""OpenAI Responses. Conversations are not stored, so each request must carry its whole history."""

import json
import re
import time

from . import openai_errors
from .common import Settings, blocks, check_ids, check_pairs, new_id, only, pieces, require
from .openai_errors import UNKNOWN, invalid
from .script import Entry

BASE = "/v1"
PATH = re.compile(r".*/responses")
CALL_PREFIX = "call_"
FAILURES, WRONG_KEY, key = openai_errors.FAILURES, openai_errors.WRONG_KEY, openai_errors.key

FIELDS = """access_programs background background_options context_management conversation image include input
    instructions max_output_tokens max_tool_calls metadata model moderation parallel_tool_calls previous_response_id
    prompt prompt_cache_key prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier
    storage_routing store stream stream_options temperature text tool_choice tools top_logprobs top_p truncation user"""
TOOL_FIELDS = "type name description parameters strict async allowed_callers defer_loading output_schema"
ITEM_FIELDS = {
    "message": "type id role content status phase",
    "reasoning": "type id summary content encrypted_content status",
    "function_call": "type id call_id name arguments async caller namespace status",
    "function_call_output": "type id call_id output caller name namespace status",
}
PART_FIELDS = {
    "input_text": "type text prompt_cache_breakpoint",
    "input_image": "type detail file_id image_url prompt_cache_breakpoint",
    "input_file": "type detail file_data file_id file_url filename prompt_cache_breakpoint",
    "output_text": "type text annotations logprobs",
    "refusal": "type refusal",
}


def too_long(count, window):
    message = "Your input exceeds the context window of this model. Please adjust your input and try again."
    return invalid(message, "context_length_exceeded")


def model(request):
    return request.body["model"]


def settings(request):
    body = request.body
    reasoning = body.get("reasoning") or None
    return Settings(bool(body.get("stream")), body.get("max_output_tokens"), body.get("temperature"), reasoning)


def items(body):
    given = body["input"]
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message", **item} for item in given]


def read(body):
    for tool in body.get("tools") or []:
        yield Entry("tool", "system", json.dumps(tool), name=tool.get("name", tool["type"]))
    if body.get("instructions"):
        yield Entry("text", "system", body["instructions"])
    for index, item in enumerate(items(body)):
        if item["type"] == "reasoning":
            yield Entry("reasoning", "assistant", "".join(part["text"] for part in item["summary"]), item["id"])
        elif item["type"] == "function_call":
            arguments = item["arguments"]
            require(isinstance(arguments, str), f"Invalid type for 'input[{index}].arguments': expected a string.")
            yield Entry("call", "assistant", arguments, item["call_id"], item["name"])
        elif item["type"] == "function_call_output":
            parts = blocks(item["output"])
            yield Entry("result", "tool", "".join(part.get("text", "") for part in parts), item["call_id"])
            yield from (Entry("image", "tool", json.dumps(part)) for part in parts if part["type"] == "input_image")
        elif item["type"] == "message":
            role = "system" if item["role"] == "developer" else item["role"]
            for part in blocks(item["content"]):
                if part["type"] == "input_image":
                    yield Entry("image", role, json.dumps(part))
                elif "text" in part:
                    yield Entry("text", role, part["text"])


def check(request, rules, issuer):
    body = request.body
    only(body, " ".join([FIELDS, *rules.extra_fields]), "", UNKNOWN)
    require(not body.get("previous_response_id"), "Previous response not found: this server stores none.")
    for index, tool in enumerate(body.get("tools") or []):
        if tool["type"] == "function":
            only(tool, TOOL_FIELDS, f"tools[{index}]", UNKNOWN)
    for index, item in enumerate(items(body)):
        check_fields(item, f"input[{index}]")
    check_origins(request, issuer)
    check_ids(request.entries, longest=64)
    check_pairs(
        request.entries,
        "No tool output found for function call {}.",
        "No tool call found for function call output with call_id {}.",
    )


def check_fields(item, where):
    require(item["type"] in ITEM_FIELDS, f"Invalid value for '{where}.type': '{item['type']}'.")
    only(item, ITEM_FIELDS[item["type"]], where, UNKNOWN)
    if item["type"] == "message":
        require(item["role"] in ("system", "developer", "user", "assistant"), f"Invalid value for '{where}.role'.")
    parts = item["content"] if item["type"] == "message" else item.get("output")
    for index, part in enumerate(parts if isinstance(parts, list) else []):
        kind = part["type"]
        fits = kind in PART_FIELDS and kind.startswith("input_") != (item.get("role") == "assistant")
        require(fits, f"Invalid value for '{where}.content[{index}].type': '{kind}'.")
        only(part, PART_FIELDS[kind], f"{where}.content[{index}]", UNKNOWN)


def check_origins(request, issuer):
    history, seen = items(request.body), set()
    for item, following in zip(history, [*history[1:], {}], strict=False):
        item_id, kind = item.get("id"), item["type"]
        if item_id is None or kind == "function_call_output":
            continue
        if sealed := item.get("encrypted_content"):
            require(
                issuer.signed(request, sealed, item_id),
                f"The encrypted content for item {item_id} could not be verified.",
            )
        require(item_id in issuer.items, f"Item with id '{item_id}' not found.")
        require(item_id not in seen, f"Duplicate item found with id {item_id}.")
        maker, needs = issuer.items[item_id]
        if kind == "reasoning":
            require(
                sealed or request.body.get("store") is not False,
                f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false.",
            )
            require(maker == request.model, f"Item '{item_id}' of type 'reasoning' was made by another model.")
            require(
                following.get("type") in ("function_call", "reasoning") or following.get("role") == "assistant",
                f"Item '{item_id}' of type 'reasoning' was provided without its required following item.",
            )
        require(
            needs is None or needs in seen,
            f"Item '{item_id}' of type '{kind}' was provided without its required 'reasoning' item: '{needs}'.",
        )
        seen.add(item_id)


def usage_fields(usage):
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }


def render(request, reply, usage, issuer):
    output, reasoning_id = [], None
    status = "incomplete" if reply.finish == "length" else "completed"

    def add(prefix, kind, **fields):
        output.append({"id": new_id(prefix), "type": kind, **fields})
        issuer.items[output[-1]["id"]] = (request.model, reasoning_id)
        return output[-1]["id"]

    if reply.reasoning:
        reasoning_id = add("rs_", "reasoning", summary=[{"type": "summary_text", "text": reply.reasoning}])
        output[-1]["encrypted_content"] = issuer.sign(request, reasoning_id)
    part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
    if reply.finish == "refusal":
        part = {"type": "refusal", "refusal": reply.text or "I can't help with that."}
    if reply.text or not reply.calls:
        add("msg_", "message", role="assistant", status=status, content=[part])
    for call in reply.calls:
        add("fc_", "function_call", call_id=call.id, name=call.name, arguments=call.json, status=status)
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools") or [],
        "usage": usage_fields(usage) if usage else None,
    }


def events(request, body, figures):
    begun = {**body, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    # This format has no running figures: usage comes once, with the finished response.
    steps = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(body["output"]):
        steps += [(name, {"output_index": index, **fields}) for name, fields in item_events(item)]
    steps.append((body["status"], {"response": body}))
    for number, (name, fields) in enumerate(steps):
        yield f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **fields}


def item_events(item):
    at = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "arguments": "", "status": "in_progress"}}
        yield from text_events("function_call_arguments", "arguments", item["arguments"], at)
    elif item["type"] == "reasoning":
        part, at = item["summary"][0], {**at, "summary_index": 0}
        yield "output_item.added", {"item": {"id": item["id"], "type": "reasoning", "summary": []}}
        yield "reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}
        yield from text_events("reasoning_summary_text", "text", part["text"], at)
        yield "reasoning_summary_part.done", {**at, "part": part}
    else:
        part, at = item["content"][0], {**at, "content_index": 0}
        field, extra = ("refusal", {}) if part["type"] == "refusal" else ("text", {"logprobs": []})
        yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
        yield "content_part.added", {**at, "part": {**part, field: ""}}
        yield from text_events(part["type"], field, part[field], {**at, **extra})
        yield "content_part.done", {**at, "part": part}
    yield "output_item.done", {"item": item}


def text_events(name, field, text, at):
    for piece in pieces(text):
        yield f"{name}.delta", {**at, "delta": piece}
    yield f"{name}.done", {**at, field: text}
