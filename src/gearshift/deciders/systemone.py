"""A System One client, for Jev and Laya."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2

from gearshift.blocking import in_background
from gearshift.catalog import look_up
from gearshift.deciders.answers import distribution, is_probability
from gearshift.errors import (
    ConfigError,
    DeciderError,
    DeciderTimeoutError,
    InvalidReplyError,
    QuotaError,
    TruncatedError,
    UnavailableError,
)
from gearshift.keys import read_key, redact
from gearshift.routing.messages import as_text, estimate_tokens
from gearshift.routing.questions import Answer, Choice, Decision, Noul, Question, Reply, Score
from gearshift.routing.state import State
from gearshift.routing.usage import UNMEASURED, Price, Usage

JEV = "https://api.typesafe.ai"
JEV_STATE_TOKENS = 24_000  # of 32,000, because the question counts too and our token counts are estimates
MAX_REPLY_BYTES = 8 * 2**20
_UNAVAILABLE = (408, 500, 502, 503, 504, 529)
_LAYA_WINDOWS = (512, 1024)


class SystemOneDecider:
    """With no `base_url` this is hosted Jev. Any other address is sent a key only if `api_key_env` names one."""

    def __init__(
        self,
        base_url: str | None = None,
        model: str | None = None,
        *,
        api_key_env: str | None = None,
        timeout: float = 3.0,
        max_state_tokens: int | None = None,
        price: Price | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        if base_url is None:
            api_key_env = api_key_env or "TYPESAFE_API_KEY"
            base_url = os.environ.get("TYPESAFE_BASE_URL") or JEV
        self._hosted = urlsplit(base_url)[:2] == urlsplit(JEV)[:2]
        if self._hosted:
            api_key_env = api_key_env or "TYPESAFE_API_KEY"
        self.url = base_url.rstrip("/").removesuffix("/systemone").removesuffix("/v1") + "/v1/systemone"
        self.model = model or "jev-latest"
        self.timeout = timeout
        self.max_state_tokens = max_state_tokens or (JEV_STATE_TOKENS if self._hosted else None)
        self.api_key_env = api_key_env
        self._key = read_key(api_key_env, "the decider") if api_key_env else None
        self._price = price
        self._extra = dict(extra or {})

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return httpx2.AsyncClient(headers={"Content-Type": "application/json", **headers}, timeout=None)

    async def decide(self, state: State, decision: Decision) -> Reply:
        questions = {name: _question(decision, name) for name in decision.questions}
        content = state.content() if state.form == "custom" else _as_array(state.content())
        request = {"model": self.model, "state": content, "questions": questions, **self._extra}
        try:
            body = json.dumps(request, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the state callback must return JSON data: {error}") from None
        status, text = await in_background(self._post(body))
        if status != 200:
            raise self._refusal(status, text)
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise InvalidReplyError(f"the decider at {self.url} did not answer with a JSON object; check base_url")
        usage = self._usage(reply)
        try:
            self._check_whole(reply, content, len(questions))
            sent = reply["answers"] if isinstance(reply.get("answers"), dict) else {}
            answers = {name: _answer(name, question, sent.get(name)) for name, question in decision.questions.items()}
        except DeciderError as error:
            error.usage = usage  # it was billed all the same
            raise
        return Reply(answers, usage, str(reply.get("model") or self.model), reply)

    async def _post(self, body: bytes) -> tuple[int, str]:
        try:
            async with self._client.stream("POST", self.url, content=body) as response:
                data = bytearray()
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise InvalidReplyError(f"the decider's reply is over {MAX_REPLY_BYTES:,} bytes")
        except httpx2.TimeoutException:
            raise DeciderTimeoutError(f"the decider at {self.url} timed out") from None
        except httpx2.DecodingError:
            raise InvalidReplyError(f"the reply of the decider at {self.url} cannot be decompressed") from None
        except httpx2.TransportError as error:
            problem = f"cannot reach the decider at {self.url} ({type(error).__name__})"
            raise UnavailableError(f"{problem}; start it or correct [decider] base_url") from None
        return response.status_code, redact(data.decode(errors="replace"), (self._key,) if self._key else ())

    def _refusal(self, status: int, text: str) -> Exception:
        detail = _detail(text)
        said = f"the decider at {self.url} answered {status}{f' ({detail})' if detail else ''}"
        if status in (402, 429):
            return QuotaError(f"{said}; wait, add credit, or use the local decider")
        if status in _UNAVAILABLE:
            return UnavailableError(f"{said}; try again later")
        if status == 413 or "max_tokens_exceeded" in detail:
            return TruncatedError(f"{said}: the state is too long")
        if status in (401, 403):
            return ConfigError(f"{said}; check the key named by [decider] api_key_env")
        return ConfigError(f"{said}; check [decider] base_url and model")

    def _usage(self, reply: dict[str, Any]) -> Usage:
        counts = [_sent_usage(reply).get(name) for name in ("input_tokens", "output_tokens")]
        if not all(type(count) is int and count >= 0 for count in counts):
            return UNMEASURED
        usage = Usage(*counts)  # type: ignore[arg-type]
        if (price := self._price or look_up(f"typesafe:{reply.get('model')}")[0]) is not None:
            return replace(usage, cost=price.cost(usage))
        return replace(usage, cost=0.0) if str(reply.get("model")).startswith(("laya", "gearshift")) else usage

    def _check_whole(self, reply: dict[str, Any], content: Any, questions: int) -> None:
        usage = _sent_usage(reply)
        flags = {flag for flag in (reply.get("truncated"), usage.get("truncated")) if isinstance(flag, bool)}
        if len(flags) > 1:
            raise InvalidReplyError("the decider's reply says both that the state was truncated and that it was not")
        cut = True in flags or bool(usage.get("state_tokens_dropped"))
        read = usage.get("input_tokens")
        read = read // questions if type(read) is int else None
        if not flags and read and str(reply.get("model")).startswith("laya"):
            # Strict Laya drops the flag. It then shows a cut by a full window, or by reading far less than was sent.
            cut = cut or read in (*_LAYA_WINDOWS, self._extra.get("max_len")) or read < _tokens(content) * 0.6
        if cut:
            error = TruncatedError(f"the decider at {self.url} truncated the state")
            error.limit = read and read * 2 // 3  # the question takes its share, and JSON is dense in tokens
            raise error


def _tokens(content: Any) -> int:
    return estimate_tokens(as_text(content))


def _sent_usage(reply: dict[str, Any]) -> dict[str, Any]:
    return reply["usage"] if isinstance(reply.get("usage"), dict) else {}


def _as_array(content: dict[str, Any]) -> list[Any]:
    """Laya keeps the start of an object but the end of an array, and the newest events are at the end."""
    *context, (_, events) = content.items()
    return [dict(context), *events]


def _question(decision: Decision, name: str) -> dict[str, Any]:
    question, asked = decision.questions[name], {"instructions": decision.instructions(name)}
    if isinstance(question, Choice):
        return {
            "type": "choice",
            **asked,
            "criteria": {label: text or label for label, text in question.options.items()},
        }
    if isinstance(question, Score):
        return {"type": "score", **asked, "criteria": list(question.levels)}
    criteria = {"criteria": {"true": question.true, "false": question.false}} if question.true else {}
    return {"type": "noul", **asked, **criteria}


def _answer(name: str, question: Question, sent: Any) -> Answer:
    kind = type(question).__name__.lower()
    if not isinstance(sent, dict) or sent.get("type", kind) != kind:
        raise InvalidReplyError(f"the decider's reply has no {kind} answer to {name!r}")
    confidence = sent.get("confidence") if is_probability(sent.get("confidence")) else None
    if isinstance(question, Noul):
        if not is_probability(yes := sent.get("noul")):
            raise InvalidReplyError(f"the answer to {name!r} is not a number from 0 to 1")
        return Answer({"false": 1 - yes, "true": yes}, confidence)  # type: ignore[operator,dict-item]
    probabilities = distribution(name, question, sent.get("probabilities"))
    picked = probabilities.get(str(sent.get("choice")), -1.0)
    if isinstance(question, Choice) and picked < max(probabilities.values()) - 0.011:
        raise InvalidReplyError(f"the choice for {name!r} is not its most probable option")
    return Answer(probabilities, confidence)


def _detail(text: str) -> str:
    """The server's own words for an error, without the state that a 422 may echo."""
    try:
        body = json.loads(text)
        detail = body.get("detail") or body.get("error") or body.get("message") or ""
        if isinstance(detail, list):
            detail = "; ".join(f"{'.'.join(map(str, entry['loc']))}: {entry['msg']}" for entry in detail)
        elif isinstance(detail, dict):
            detail = ": ".join(str(detail[key]) for key in ("error_type", "message") if key in detail)
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError):
        return ""
    return " ".join(str(detail).split())[:200]
