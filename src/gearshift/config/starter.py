"""The configuration that `gearshift init` writes."""

from __future__ import annotations

from collections.abc import Mapping

from gearshift.routing.tiers import DEFAULT_TIERS

_FAST, _BALANCED, _PERFORMANCE = DEFAULT_TIERS
# For each tier, in order of preference: the key, the model and its reasoning.
_OFFERS = {
    _FAST.name: [
        ("ZAI_API_KEY", _FAST.model, "xhigh"),
        ("FIREWORKS_API_KEY", "fireworks:accounts/fireworks/models/glm-5p3-flash", "xhigh"),
        ("OPENROUTER_API_KEY", "openrouter:z-ai/glm-5.3-flash", "xhigh"),
        ("OPENAI_API_KEY", "openai:gpt-5.6-luna", "high"),
        ("ANTHROPIC_API_KEY", "anthropic:claude-haiku-5-5", "medium"),
        ("GOOGLE_API_KEY", "google:gemini-3.5-flash-lite", "medium"),
    ],
    _BALANCED.name: [
        ("OPENAI_API_KEY", _BALANCED.model, "medium"),
        ("OPENROUTER_API_KEY", "openrouter:openai/gpt-5.6-sol", "medium"),
        ("ANTHROPIC_API_KEY", "anthropic:claude-sonnet-5-6", "medium"),
        ("GOOGLE_API_KEY", "google:gemini-3.8-flash", "medium"),
        ("ZAI_API_KEY", "zai:glm-5.3", "high"),
        ("FIREWORKS_API_KEY", "fireworks:accounts/fireworks/models/glm-5p3", "high"),
    ],
    _PERFORMANCE.name: [
        ("OPENAI_API_KEY", _PERFORMANCE.model, "low"),
        ("OPENROUTER_API_KEY", "openrouter:openai/gpt-6-astra", "low"),
        ("ANTHROPIC_API_KEY", "anthropic:claude-opus-5-6", "high"),
        ("GOOGLE_API_KEY", "google:gemini-3.1-pro-preview", "high"),
        ("ZAI_API_KEY", "zai:glm-5.3", "max"),
        ("FIREWORKS_API_KEY", "fireworks:accounts/fireworks/models/glm-5p3", "xhigh"),
    ],
}
_HEAD = """\
# Gearshift's configuration. Keys stay in the environment; never write one here.

[router]
cadence = "step"        # decide at every step; or once a "turn", or once a "thread"
min_confidence = 0.85   # below this, the cheapest tier that is likely enough
# fallback = "performance"   # or name the tier for doubt and for a decider's outage
on_error = "fallback"   # or "fail", when the decider is down

[decider]
kind = "local"          # no key, no server; or "systemone" (Jev, Laya), or "llm"

# [sandbox]
# network = true        # let the agent's commands reach the network

# Tiers, cheapest first. To swap a model, change its one line: provider:name.
# A tier may also have examples, max_output_tokens, price, and for your own server base_url and api_key_env.
"""


def starter(environment: Mapping[str, str]) -> tuple[str, dict[str, str], list[str]]:
    """The file's text, each tier's model, and the keys that it needs but the environment lacks."""
    present = {name for name, value in environment.items() if value.strip()}
    if "GEMINI_API_KEY" in present:
        present.add("GOOGLE_API_KEY")
    text, models, needed = _HEAD, {}, []
    for tier in DEFAULT_TIERS:
        offers = _OFFERS[tier.name]
        key, model, reasoning = next((offer for offer in offers if offer[0] in present), offers[0])
        text += f'\n[tiers.{tier.name}]\nmodel = "{model}"  # uses {key}\n'
        text += f'reasoning = "{reasoning}"\ncriteria = "{tier.criteria}"\n'
        models[tier.name] = model
        needed.append(key)
    return text, models, [key for key in dict.fromkeys(needed) if key not in present]
