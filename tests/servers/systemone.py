"""A System One decision server, as TypeSafe's Jev or as Laya."""

import json
import math

from .common import new_id, tokens
from .loopback import Loopback
from .script import Raw
from .systemone_rules import JEV_MODELS, Refused, check_jev, check_laya, jev_error, options, text_of

LAYA_CHECKPOINTS = {
    "multilingual": "multilingual",
    "ml": "multilingual",
    "typed-decisions": "typed-decisions",
    "typed": "typed-decisions",
}


class SystemOne(Loopback):
    """Answers from `answer`: a dict, or a function from (state, questions) to a dict or a Raw.

    A dict {label: probability} answers every question that offers those labels. A dict keyed by the questions' names
    gives each its own distribution, or a number for a noul. Anything left over gets an even distribution.
    The function gets the state as sent or, when Laya has cut it, the text that was left.
    """

    def __init__(self, answer, dialect="jev", key=None, max_tokens=None):
        if dialect not in ("jev", "laya", "laya-strict"):
            raise ValueError(f"unknown dialect {dialect!r}")
        super().__init__()
        self._answer = answer
        self._dialect = dialect
        self._key = key
        self._max_tokens = max_tokens

    def respond(self, method, request):
        request.wire = "systemone"
        request.model = request.body.get("model") if isinstance(request.body, dict) else None
        self.requests.append(request)
        try:
            return self._route(f"{method} {request.path}", request)
        except Refused as refusal:
            status, detail = refusal.args
            self.rejected.append(text_of(detail))
            return Raw(status, {"detail": detail})

    def _route(self, route, request):
        jev = self._dialect == "jev"
        if route == "GET /health" and not jev:
            return Raw(200, {"status": "ok"})
        if route != "POST /v1/systemone" and not (jev and route == "GET /v1/models"):
            raise Refused(404, "Not Found")
        if self._key is not None and request.headers.get("authorization") != f"Bearer {self._key}":
            raise jev_error(401, "authentication_error", "Invalid API key") if jev else Refused(401, "invalid API key")
        if route == "GET /v1/models":
            models = [{"name": name, "description": "Scripted", "release_date": "2026-10-14"} for name in JEV_MODELS]
            return Raw(200, {"models": models})
        return self._jev(request) if jev else self._laya(request)

    def _ask(self, state, questions):
        return self._answer(state, questions) if callable(self._answer) else self._answer

    def _jev(self, request):
        check_jev(request)
        state, questions = request.body["state"], request.body["questions"]
        state_size = tokens(text_of(state))
        sizes = [tokens(json.dumps(question)) for question in questions.values()]
        long = request.headers.get("typesafe-danger-zone-long-context") == "true"
        limit = self._max_tokens or (262_000 if long else 32_000)
        if state_size + max(sizes) > limit or state_size + sum(sizes) > max(limit, 64_000):
            raise Refused(400, {"error_type": "max_tokens_exceeded"})
        given = self._ask(state, questions)
        if isinstance(given, Raw):
            return given
        body = {
            "model": JEV_MODELS[request.model],
            "answers": {name: self._decide(name, question, given) for name, question in questions.items()},
            "usage": {"input_tokens": state_size + sum(sizes), "output_tokens": 17 * len(questions)},
        }
        return Raw(200, body, {"x-typesafe-request-id": new_id("req_")})

    def _laya(self, request):
        check_laya(request)
        state, questions = request.body["state"], request.body["questions"]
        checkpoint = LAYA_CHECKPOINTS.get(request.model, "english")
        window, head_limit = (512, 192) if checkpoint == "english" else (1024, 256)
        window = request.body.get("max_len") or self._max_tokens or window
        head_limit = request.body.get("head_max_len") or head_limit
        # Each question is a prompt of its own: the question, then as much of the state as still fits.
        heads = {name: min(head_size(question), head_limit) for name, question in questions.items()}
        text = text_of(state)
        size = tokens(text)
        kept = min(size, max(0, window - max(heads.values())))
        if kept < size:
            state = text[len(text) - 4 * kept :] if isinstance(state, list) else text[: 4 * kept]
        given = self._ask(state, questions)
        if isinstance(given, Raw):
            return given
        body = {
            "model": "laya-rl-agent",
            "answers": {name: self._decide(name, question, given) for name, question in questions.items()},
            "usage": {"input_tokens": sum(min(window, head + size) for head in heads.values()), "output_tokens": 0},
        }
        if self._dialect == "laya":
            body["usage"].update(
                state_tokens=size,
                state_tokens_dropped=size - kept,
                truncated=kept < size,
                truncated_questions=[name for name, head in heads.items() if head + size > window],
            )
            body["routing"] = {"model": checkpoint, "repo": "", "reason": "", "detection": {}, "workflow": None}
        return Raw(200, body, {"x-inference-time-ms": "1"})

    def _decide(self, name, question, given):
        kind, offered = question["type"], options(question)
        chances = distribution(name, list(offered), given)
        p, jev = list(chances.values()), self._dialect == "jev"

        def rounded(value):
            return round(value, 2 if jev else 4)

        extras = {"answer_confidence": rounded(max(p)), "action": {"act_probability": 1.0}}
        if kind == "noul":
            answer = {"noul": rounded(chances["true"])}
            extras["confidence"] = rounded(max(p))
        else:
            confidence = jev_confidence(kind, p)
            extras["x_jev_confidence"] = rounded(confidence)
            answer = {
                "confidence": rounded(confidence if jev else entropy_confidence(p)),
                "probabilities": {label: rounded(chance) for label, chance in chances.items()},
            }
            if kind == "choice":
                answer["choice"] = max(chances, key=chances.get)
            else:
                answer.update(score=rounded(sum(level * chance for level, chance in enumerate(p))), legend=offered)
        return {"type": kind, **answer, **(extras if self._dialect == "laya" else {})}


def head_size(question):
    """Tokens that Laya spends on a question. It cuts each option to 48."""
    sizes = [min(48, tokens(f"{label}: {text_of(about or '')}")) + 1 for label, about in options(question).items()]
    return tokens(text_of(question["instructions"])) + sum(sizes) + 4


def distribution(name, labels, given):
    own = given.get(name)
    if isinstance(own, dict):
        given = own
    elif own is not None and labels == ["true", "false"]:
        given = {"true": own, "false": 1 - own}
    given = {str(label): chance for label, chance in given.items()}
    if given and set(given) <= set(labels):
        return {label: float(given.get(label, 0)) for label in labels}
    return dict.fromkeys(labels, 1 / len(labels))


def jev_confidence(kind, p):
    n = len(p)
    if n == 1:
        return 1.0
    if kind == "choice":
        return max(0.0, (n * max(p) - 1) / (n - 1))
    mode = p.index(max(p))
    even_spread = sum(abs(level - (n - 1) / 2) for level in range(n)) / n
    return max(0.0, 1 - sum(chance * abs(level - mode) for level, chance in enumerate(p)) / even_spread)


def entropy_confidence(p):
    if len(p) == 1:
        return 1.0
    return max(0.0, 1 + sum(chance * math.log(chance) for chance in p if chance > 0) / math.log(len(p)))
