"""Google's generateContent and streamGenerateContent."""

import base64
import json
import re
from dataclasses import replace

from .common import Settings, new_id, only, pieces, require
from .script import Entry, Raw

BASE = ""
PATH = re.compile(r".*/models/(?P<model>.+):(?P<method>generateContent|streamGenerateContent)")
CALL_PREFIX = ""

UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
FIELDS = """contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent cacheControl
    continuationToken labels serviceTier store model"""
PART_FIELDS = """text thought thoughtSignature functionCall functionResponse inlineData fileData executableCode
    codeExecutionResult toolCall toolResponse mediaResolution mediaProcessing partMetadata videoMetadata"""
# Google documents the bare strings. Its SDK holds signatures as bytes and so sends them in URL-safe base64.
PLACEHOLDERS = {
    form
    for text in ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
    for form in (text, base64.urlsafe_b64encode(text.encode()).decode())
}


def error(code, status, message, detail=None, **fields):
    details = {"details": [{"@type": f"type.googleapis.com/google.rpc.{detail}", **fields}]} if detail else {}
    return Raw(code, {"error": {"code": code, "message": message, "status": status, **details}})


def invalid(message):
    return error(400, "INVALID_ARGUMENT", message)


def too_long(count, window):
    return invalid(f"The input token count ({count}) exceeds the maximum number of tokens allowed ({window}).")


def exhausted(quota):
    # A passing limit and a spent one have the same status and message. Only the quota's name differs.
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(429, "RESOURCE_EXHAUSTED", message, "QuotaFailure", violations=[{"quotaId": quota}])


WRONG_KEY = error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
FAILURES = {
    "overloaded": error(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "overloaded-429": error(429, "RESOURCE_EXHAUSTED", "The model is overloaded. Please try again later."),
    "rate-limit": exhausted("GenerateRequestsPerMinutePerProjectPerModel"),
    "quota": exhausted("GenerateRequestsPerDayPerProjectPerModel"),
    "auth": error(
        400,
        "INVALID_ARGUMENT",
        "API key not valid. Please pass a valid API key.",
        "ErrorInfo",
        reason="API_KEY_INVALID",
    ),
    "server": error(500, "INTERNAL", "An internal error has occurred."),
}


def key(headers):
    return headers.get("x-goog-api-key")


def model(request):
    return PATH.fullmatch(request.path)["model"]


def camel(value):
    """The API takes either spelling of a field's name, and the SDK sends a mixture."""
    return {re.sub("_([a-z])", lambda m: m[1].upper(), name): item for name, item in (value or {}).items()}


def parts_of(content):
    return [camel(part) for part in content.get("parts") or []]


def settings(request):
    config = camel(camel(request.body).get("generationConfig"))
    stream = request.path.endswith(":streamGenerateContent")
    return Settings(stream, config.get("maxOutputTokens"), config.get("temperature"), config.get("thinkingConfig"))


def signs_calls(request):
    version = re.match(r"gemini-(\d+)", request.model)
    return bool(version) and int(version[1]) >= 3


def read(body):
    body = camel(body)
    for tool in body.get("tools") or []:
        for function in camel(tool).get("functionDeclarations") or []:
            yield Entry("tool", "system", json.dumps(function), name=function["name"])
    for part in parts_of(body.get("systemInstruction") or {}):
        yield Entry("text", "system", part["text"])
    for content in body["contents"]:
        role = "assistant" if content.get("role") == "model" else "user"
        for part in parts_of(content):
            if call := part.get("functionCall"):
                yield Entry("call", role, json.dumps(call.get("args", {})), call.get("id"), call["name"])
            elif result := part.get("functionResponse"):
                yield Entry("result", "tool", result_text(result["response"]), result.get("id"), result["name"])
                for inner in parts_of(result):
                    yield from images(inner, "tool")
            elif part.get("text"):
                yield Entry("reasoning" if part.get("thought") else "text", role, part["text"])
            else:
                yield from images(part, role)


def images(part, role):
    media = camel(part.get("inlineData") or part.get("fileData"))
    if media.get("mimeType", "").startswith("image/"):
        yield Entry("image", role, json.dumps(media))


def result_text(response):
    """A response has to be an object, so clients wrap plain results. Unwrap them to match the other formats."""
    if isinstance(response, dict) and list(response) in (["return_value"], ["output"], ["error"]):
        (response,) = response.values()
    return response if isinstance(response, str) else json.dumps(response, separators=(",", ":"), ensure_ascii=False)


def check(request, rules, issuer):
    body = camel(request.body)
    only(body, " ".join([FIELDS, *rules.extra_fields]), "", UNKNOWN)
    require(body["contents"], "GenerateContentRequest.contents: contents is not specified")
    waiting, unsigned = [], []
    for index, content in enumerate(body["contents"]):
        where, role = f"contents[{index}]", content.get("role", "user")
        only(content, "role parts", where, UNKNOWN)
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        parts = parts_of(content)
        require(parts, f"{where}.parts: contents.parts must not be empty.")
        for position, part in enumerate(parts):
            check_part(part, f"{where}.parts[{position}]", request, issuer)
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        check_results(waiting, results)
        calls = [part for part in parts if "functionCall" in part]
        waiting = [part["functionCall"] for part in calls]
        require(
            index or not calls,
            "Please ensure that function call turn comes immediately after a user turn or a function response turn.",
        )
        if role == "user" and not results:  # Only the current turn needs signatures,
            unsigned = []
        elif calls and not calls[0].get("thoughtSignature"):  # and only on the first of parallel calls.
            unsigned.append(waiting[0]["name"])
    check_results(waiting, [])
    require(
        not (unsigned and signs_calls(request)),
        f"Function call is missing a thought_signature in functionCall parts: {', '.join(unsigned)}.",
    )


def check_results(calls, results):
    require(calls or not results, "Please ensure that function response turn comes immediately after a function call.")
    require(
        len(calls) == len(results),
        "Please ensure that the number of function response parts is equal to the number of function call parts.",
    )
    ids = {call.get("id") for call in calls}
    for result in results:
        known = None in ids or result.get("id") in (None, *ids)
        require(known, f"No function call matches the function response with id '{result.get('id')}'.")


def check_part(part, where, request, issuer):
    only(part, PART_FIELDS, where, UNKNOWN)
    signature = part.get("thoughtSignature")
    if signature and signature not in PLACEHOLDERS:
        standard = signature.replace("-", "+").replace("_", "/")
        require(issuer.signed(request, standard), f"{where}: Corrupted thought signature.")
    for kind, field in (("functionCall", "args"), ("functionResponse", "response")):
        if kind in part:
            valid = isinstance(part[kind].get(field, {}), dict)
            require(valid, f"Invalid value at '{where}.{kind}.{field}' (type.googleapis.com/google.protobuf.Struct)")


def usage_fields(usage):
    return {
        "promptTokenCount": usage.input,
        "candidatesTokenCount": usage.output,
        "totalTokenCount": usage.input + usage.output,
        **({"cachedContentTokenCount": usage.cache_read} if usage.cache_read else {}),
    }


def render(request, reply, usage, issuer):
    thoughts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    texts = [{"text": reply.text}] if reply.text or not reply.calls else []
    calls = [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in reply.calls]
    # Gemini 3 signs its calls whether or not it shows any thoughts.
    if reply.reasoning or (calls and signs_calls(request)):
        (calls or texts)[0]["thoughtSignature"] = issuer.sign(request)
    candidate = {"index": 0, "finishReason": {"length": "MAX_TOKENS", "refusal": "SAFETY", None: "STOP"}[reply.finish]}
    if reply.finish != "refusal":
        candidate["content"] = {"role": "model", "parts": thoughts + texts + calls}
    return {
        "candidates": [candidate],
        "modelVersion": request.model,
        "responseId": new_id(""),
        **({"usageMetadata": usage_fields(usage)} if usage else {}),
    }


def events(request, body, figures):
    candidate, parts = body["candidates"][0], []
    for part in candidate.get("content", {}).get("parts", []):
        if part.get("text"):
            *early, last = pieces(part["text"])
            unsigned = {name: value for name, value in part.items() if name != "thoughtSignature"}
            parts += [{**unsigned, "text": piece} for piece in early] + [{**part, "text": last}]
        else:
            parts.append(part)  # Calls arrive whole.
    if len(figures) == 1 and len(parts) > 1:  # Every chunk carries running totals.
        figures = [replace(figures[0], output=0), *figures]
    parts += [{"text": ""}] * (len(figures) - len(parts))
    for index, part in enumerate(parts[:-1]):
        chunk = {**body, "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        if len(figures) > 1:
            chunk["usageMetadata"] = usage_fields(figures[min(index, len(figures) - 2)])
        yield None, chunk
    if "content" in candidate:
        candidate = {**candidate, "content": {"role": "model", "parts": parts[-1:]}}
    yield None, {**body, "candidates": [candidate]}
