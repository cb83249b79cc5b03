"""Gearshift sends each step of an LLM agent to the cheapest model that can do it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gearshift.deciders import Decider as Decider
    from gearshift.deciders.llm import LLMDecider as LLMDecider
    from gearshift.deciders.local import LocalDecider as LocalDecider
    from gearshift.deciders.systemone import SystemOneDecider as SystemOneDecider
    from gearshift.errors import GearshiftError as GearshiftError
    from gearshift.harness import Agent as Agent
    from gearshift.router import Router as Router
    from gearshift.routing.messages import Call as Call
    from gearshift.routing.messages import Message as Message
    from gearshift.routing.questions import Answer as Answer
    from gearshift.routing.questions import Choice as Choice
    from gearshift.routing.questions import Decision as Decision
    from gearshift.routing.questions import Noul as Noul
    from gearshift.routing.questions import Reply as Reply
    from gearshift.routing.questions import Score as Score
    from gearshift.routing.rules import Route as Route
    from gearshift.routing.state import State as State
    from gearshift.routing.tiers import Tier as Tier
    from gearshift.routing.usage import Price as Price
    from gearshift.routing.usage import Usage as Usage
    from gearshift.thread import Thread as Thread
    from gearshift.transcript import replay as replay

# Loaded on first use: the harness and the providers' libraries take a second that routing does not need.
_MODULES = {
    "deciders": "Decider",
    "deciders.llm": "LLMDecider",
    "deciders.local": "LocalDecider",
    "deciders.systemone": "SystemOneDecider",
    "errors": "GearshiftError",
    "harness": "Agent",
    "router": "Router",
    "routing.messages": "Call Message",
    "routing.questions": "Answer Choice Decision Noul Reply Score",
    "routing.rules": "Route",
    "routing.state": "State",
    "routing.tiers": "Tier",
    "routing.usage": "Price Usage",
    "thread": "Thread",
    "transcript": "replay",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gearshift' has no attribute {name!r}")
    return getattr(import_module(f"gearshift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
