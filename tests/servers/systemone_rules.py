"""What Jev and Laya refuse."""

import json

JEV_MODELS = {
    "jev-latest": "jev-1.14.0",
    "jev-preview": "jev-1.16.0",
    **{name: name for name in ("jev-1.13.0", "jev-1.14.0", "jev-1.16.0")},
}
KINDS = ("choice", "score", "noul")
CONTENT = str | dict | list


class Refused(Exception):
    """Carries a status and the `detail` of the error body."""


def text_of(content):
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def options(question):
    """A question's labels, in order, with their descriptions."""
    criteria = question.get("criteria")
    if question["type"] == "noul":
        return {label: (criteria or {}).get(label) for label in ("true", "false")}
    if question["type"] == "score":
        return {str(level): about for level, about in enumerate(criteria)}
    return criteria if isinstance(criteria, dict) else dict.fromkeys(map(str, criteria))


def jev_error(status, kind, message):
    return Refused(status, {"error_type": kind, "message": message})


def check_jev(request):
    def schema(valid, value, *location):
        if not valid:
            kind, message = ("missing", "Field required") if value is None else ("value_error", "Invalid value")
            raise Refused(422, [{"loc": ["body", *location], "msg": message, "type": kind, "input": value}])

    def usage(valid, message):
        if not valid:
            raise jev_error(400, "api_usage_error", message)

    body = request.body
    if len(request.raw) > 32 * 2**20:
        raise Refused(413, "Request body too large")
    schema(isinstance(body, dict), body)
    for field, kind in (("model", str), ("state", CONTENT), ("questions", dict)):
        schema(isinstance(body.get(field), kind), body.get(field), field)
    schema(body["questions"], {}, "questions")
    for field in body:
        usage(field in ("model", "state", "questions", "assets"), f"Unknown field: {field}")
    usage(body["model"] in JEV_MODELS, f"Unknown model: {body['model']}")
    for name, question in body["questions"].items():
        schema(isinstance(question, dict), question, "questions", name)
        kind, instructions, criteria = (question.get(field) for field in ("type", "instructions", "criteria"))
        usage(kind in KINDS, f"Unknown question type: {kind}")
        schema(isinstance(instructions, CONTENT | None), instructions, "questions", name, "instructions")
        at = (criteria, "questions", name, "criteria")
        if kind == "choice":
            schema(isinstance(criteria, dict) and criteria, *at)
            schema(all(isinstance(about, CONTENT | None) for about in criteria.values()), *at)
            usage(len(criteria) <= 255, "A choice takes at most 255 options")
        elif kind == "score":
            schema(isinstance(criteria, list) and criteria and all(isinstance(c, CONTENT) for c in criteria), *at)
            usage(len(criteria) <= 10, "A score takes at most 10 levels")
        else:
            schema(isinstance(criteria, dict | None), *at)
            schema(instructions or any(options(question).values()), *at)


def check_laya(request):
    def need(valid, status, message):
        if not valid:
            raise Refused(status, message)

    body = request.body
    need(len(request.raw) <= 2 * 2**20, 413, "request body too large")
    need(isinstance(body, dict), 400, "request body must be a JSON object")
    need(body.get("state") is not None, 400, "'state' is required")
    questions = body.get("questions")
    need(isinstance(questions, dict) and questions, 400, "'questions' must be a non-empty object")
    need(len(text_of(body["state"])) <= 50_000, 413, "state is over 50000 characters")
    need(len(questions) <= 64, 413, "more than 64 questions")
    need(isinstance(request.model, str | None) and "/" not in (request.model or ""), 422, "unknown model path")
    for field in ("max_len", "head_max_len"):
        value = body.get(field)
        need(value is None or (isinstance(value, int) and 0 < value <= 8192), 422, f"{field} must be 1 to 8192")
    for name, question in questions.items():
        need(isinstance(question, dict) and question.get("type") in KINDS, 422, f"question {name!r}: unknown type")
        need(question.get("instructions"), 422, f"question {name!r}: instructions are required")
        kind, criteria = question["type"], question.get("criteria")
        if kind == "choice":
            valid = isinstance(criteria, dict | list) and criteria
        elif kind == "score":
            valid = isinstance(criteria, list) and criteria and None not in criteria
        else:
            valid = criteria is None or (isinstance(criteria, dict) and set(criteria) <= {"true", "false"})
        need(valid, 422, f"question {name!r}: invalid criteria")
        need(len(options(question)) <= (32 if kind == "score" else 100), 413, f"question {name!r}: too many options")
    need(sum(len(options(question)) for question in questions.values()) <= 512, 413, "more than 512 options in all")
