"""One scripted server for all four model APIs."""

import secrets
import threading
from dataclasses import replace

from . import anthropic_messages, gemini, openai_chat, openai_responses
from .cache import PrefixCache, size
from .common import Issuer, Rejected, Rules, check_ids, new_id, require, tokens
from .loopback import Drop, Loopback, Stream
from .script import Failure, Raw, Reply, Usage

WIRES = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic_messages,
    "google": gemini,
}


class Provider(Loopback):
    """Answers from `script`: a list of Reply, Failure, Raw or str, or a function from a Request to one of them.

    `models` maps a model's name to keyword arguments of `Rules`. Other names are served without limits.
    """

    def __init__(self, script=(), key=None, models=None):
        super().__init__()
        self._script = script if callable(script) else list(script)
        self._key = key
        self._models = {name: Rules(**rules) for name, rules in (models or {}).items()}
        self._issuer = Issuer()
        self._cache = PrefixCache()
        self._lock = threading.Lock()

    def base_url(self, wire):
        return self.url + WIRES[wire].BASE

    def respond(self, method, request):
        request.wire = next((name for name, wire in WIRES.items() if wire.PATH.fullmatch(request.path)), None)
        if request.wire is None or method != "POST":
            self.requests.append(request)
            reason = f"Unknown endpoint: {method} {request.path}"
            return self._refuse(reason, Raw(404, {"error": {"message": reason}}))
        wire = WIRES[request.wire]
        try:
            rules, settings = self._admit(wire, request)
        except Rejected as error:
            refusal = self._authenticate(wire, request)
            return refusal or self._refuse(str(error), wire.invalid(str(error)))
        finally:
            self.requests.append(request)
        if refusal := self._authenticate(wire, request):
            return refusal

        prompt = sum(map(size, request.entries))
        # Only Chat Completions counts the requested output against the window.
        needed = prompt + ((settings.max_output or 0) if wire is openai_chat else 0)
        if rules.context_window and needed > rules.context_window:
            reason = f"{needed} tokens exceed the context window of {request.model}, {rules.context_window}."
            return self._refuse(reason, wire.too_long(needed, rules.context_window))

        step = self._next(request)
        if step is None:
            reason = "The test server's script ran out of replies."
            return self._refuse(reason, wire.invalid(reason))
        if isinstance(step, Raw):
            return step
        if not isinstance(step, Failure):
            return self._answer(wire, request, rules, settings, step, prompt)
        if step.kind == "hang":
            return Drop()
        if step.kind == "context":
            window = rules.context_window or 200_000
            return wire.too_long(window + prompt + 1, window)
        failure = wire.FAILURES[step.kind]
        # Keeps the SDKs' own retries from slowing tests down.
        return replace(failure, headers={"retry-after-ms": "10"}) if step.kind == "rate-limit" else failure

    def _refuse(self, reason, response):
        self.rejected.append(reason)
        return response

    def _authenticate(self, wire, request):
        if self._key is not None and wire.key(request.headers) != self._key:
            return self._refuse("The API key is wrong.", wire.WRONG_KEY)
        return None

    def _admit(self, wire, request):
        require(isinstance(request.body, dict), "The body is not a JSON object.")
        try:
            request.model = wire.model(request)
            request.entries.extend(wire.read(request.body))
            rules = self._models.get(request.model, Rules())
            wire.check(request, rules, self._issuer)
            settings = wire.settings(request)
            self._check_model(request, rules, settings)
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise Rejected(f"The request is malformed: {error!r}") from error
        return rules, settings

    def _check_model(self, request, rules, settings):
        model = request.model
        check_ids(request.entries, rules.id_pattern)
        if rules.max_output and settings.max_output:
            require(
                settings.max_output <= rules.max_output,
                f"max_tokens is too large: {settings.max_output}. {model} allows {rules.max_output} output tokens.",
            )
        require(rules.vision or all(e.kind != "image" for e in request.entries), f"{model} does not support images.")
        require(not rules.no_temperature or settings.temperature is None, f"{model} does not support 'temperature'.")
        require(rules.reasoning or settings.reasoning is None, f"{model} does not support reasoning settings.")

    def _next(self, request):
        if callable(self._script):
            step = self._script(request)
        else:
            with self._lock:
                if not self._script:
                    return None
                step = self._script.pop(0)
        if not isinstance(step, Reply | Failure | Raw | str):
            raise TypeError(f"a script must give a Reply, a Failure, a Raw or a str, not {step!r}")
        return Reply(step) if isinstance(step, str) else step

    def _answer(self, wire, request, rules, settings, reply, prompt):
        def call_id():
            # A model with Mistral's rule has to accept its own ids.
            return secrets.token_hex(5)[:9] if rules.id_pattern else new_id(wire.CALL_PREFIX)

        reply = replace(reply, calls=[replace(call, id=call.id or call_id()) for call in reply.calls])
        read, written = self._cache.use(request)
        figures = reply.figures()
        if not figures and reply.usage:
            output = reply.text + (reply.reasoning or "") + "".join(call.name + call.json for call in reply.calls)
            figures = [Usage(prompt, max(1, tokens(output)), read, written)]
        body = wire.render(request, reply, figures[-1] if figures else None, self._issuer)
        if settings.stream:
            return Stream(list(wire.events(request, body, figures))[: reply.end_after], reply.delay, reply.break_after)
        return Raw(200, body, delay=reply.delay) if reply.break_after is None else Drop(reply.delay)
