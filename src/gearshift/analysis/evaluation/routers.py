"""Put a matrix's tasks to the real router."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gearshift.analysis.matrix import Floats, Rows
from gearshift.analysis.parallel import in_parallel
from gearshift.analysis.progress import Progress, quiet
from gearshift.config import Config
from gearshift.deciders.local import LocalDecider
from gearshift.errors import CapabilityError, ConfigError
from gearshift.router import Router
from gearshift.routing.questions import Answer, Decision, Reply
from gearshift.routing.rules import Route
from gearshift.routing.state import State
from gearshift.routing.tiers import Tier
from gearshift.thread import Thread


@dataclass(frozen=True)
class Routed:
    picks: Rows
    need: Floats
    """Higher for tasks that the router would sooner send up."""
    fees: Floats
    """What the decider cost."""
    outages: int = 0


def route_all(router: Router, prompts: Sequence[str], progress: Progress = quiet) -> Routed:
    """Each prompt opens a thread of its own. Nothing but the prompt is shown, and nothing is recorded."""
    names = [tier.name for tier in router.tiers]
    only = router.config.model if router.config and not router.config.routed else None

    def first_route(prompt: str) -> tuple[Thread, Route]:
        thread = Thread(router, "evaluation", pin=only)
        try:
            return thread, thread.route_sync([{"role": "user", "content": prompt}])
        except CapabilityError as error:
            raise CapabilityError(f"the task {prompt[:40]!r}: {error}") from None

    # The encoder lets go of the interpreter's lock. A remote decider has a rate limit, and is asked in turn.
    local = router.asker is not None and isinstance(router.asker.decider, LocalDecider)
    picks, need, fees, outages = [], [], [], 0
    for thread, route in in_parallel(first_route, prompts) if local else map(first_route, prompts):
        odds = route.probabilities or {route.tier: 1.0}
        picks.append(names.index(route.tier))
        need.append(sum(names.index(name) * share for name, share in odds.items()))
        fees.append(thread.usage.cost or 0.0)
        outages += route.reason == "unavailable"
        progress(f"of {len(prompts):,} requests routed", 1)
    return Routed(np.array(picks), np.array(need), np.array(fees), outages)


def route_by(shares: Floats, like: Router, prompts: Sequence[str]) -> Routed:
    """What the rules of `like` make of probabilities that are already known, a row of them for each prompt."""
    policy = like.policy
    fallback = None if policy.fallback is None else like.tiers[policy.fallback].name
    router = Router(like.tiers, _Known(shares), min_confidence=policy.min_confidence, fallback=fallback)
    return route_all(router, prompts)


class _Known:
    in_process = True

    def __init__(self, shares: Floats) -> None:
        self._rows = iter(shares.round(6).tolist())

    async def decide(self, state: State, decision: Decision) -> Reply:
        labels = decision.questions[decision.route].labels
        return Reply({decision.route: Answer(dict(zip(labels, next(self._rows), strict=True)))})


def router_for(config: Config, models: Sequence[str]) -> Router:
    """The configured router, whose tiers these models stand for in order. A file with no tiers gets them as its own."""
    tiers = config.build_tiers()
    if len(tiers) != len(models) and config.tiers:
        raise ConfigError(
            f"{config.path} has {len(tiers)} tiers ({', '.join(config.tiers)}) and {len(models)} models are named; "
            "give --tiers one of the matrix's models for each tier"
        )
    if len(tiers) == len(models):
        return Router.load(config, experiments=False)
    return Router.load(config, experiments=False, tiers=[Tier(model, model) for model in models])
