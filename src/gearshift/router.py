"""The router: tiers, a decider and a policy, shared by any number of threads."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from gearshift.catalog import catalogued
from gearshift.config import Config, load_config
from gearshift.deciders import Decider, build_decider, prepare
from gearshift.deciders.asker import Asker, StateSetting
from gearshift.errors import ConfigError
from gearshift.routing.experiments import ENDS
from gearshift.routing.questions import Decision
from gearshift.routing.results import Effect
from gearshift.routing.rules import Cadence, Policy
from gearshift.routing.tiers import DEFAULT_TIERS, Tier, index_of
from gearshift.sinks import Sink, Sinks
from gearshift.thread import Thread
from gearshift.trial import Trial

KEPT_THREADS = 1_024


class Router:
    """Chooses a tier for each step. One router serves any number of threads."""

    def __init__(
        self,
        tiers: Sequence[Tier] = DEFAULT_TIERS,
        decider: Decider | None = None,
        *,
        model: str | None = None,
        decision: Decision | None = None,
        instructions: str | None = None,
        cadence: Cadence = "step",
        min_confidence: float = 0.85,
        fallback: str | None = None,
        on_error: Literal["fallback", "fail"] = "fallback",
        state: StateSetting = "auto",
        effects: Mapping[str, Effect] | None = None,
        sinks: Iterable[Sink] = (),
        verbose: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.tiers = tuple(tiers)
        names = [tier.name for tier in self.tiers]
        if not names or len(set(names)) < len(names) or not all(name.strip() for name in names):
            raise ConfigError(f"a router needs tiers with distinct names, not {names}")
        _one_of("cadence", cadence, get_args(Cadence))
        _one_of("on_error", on_error, ("fallback", "fail"))
        if not callable(state):
            _one_of("state", state, ("auto", "full", "focused"))
        if not 0 <= min_confidence <= 1:
            raise ConfigError(f"min_confidence must be from 0 to 1, not {min_confidence}")
        self.declared = None if model is None else index_of(self.tiers, model, "model")
        self.on_error = on_error
        self.effects = dict(effects or {})
        self.sinks = Sinks(sinks)
        self.verbose = verbose
        self.clock = clock
        self.config: Config | None = None
        self.trial: Trial | None = None
        """The experiment that its threads are assigned to."""
        fallback_index = None if fallback is None else index_of(self.tiers, fallback, "fallback")
        self.stated_policy = Policy(self.tiers, cadence, min_confidence, fallback_index)
        """The rules over the tiers as stated, which is enough for a short first step."""
        self._threads: OrderedDict[str, Thread] = OrderedDict()
        self._lock = threading.Lock()

        self.asker: Asker | None = None
        if len(names) > 1:
            self.decision = decision or Decision.between(self.tiers, instructions)
            options = self.decision.questions[self.decision.route].labels
            if set(options) != set(names):
                raise ConfigError(f"the tiers {names} must equal the routing question's options, which are {options}")
            decider = prepare(decider or build_decider(Config()), self.decision, self.tiers)
            self.asker = Asker(decider, self.decision, state, clock)

    @classmethod
    def load(cls, path: str | Path | Config | None = None, *, experiments: bool = True, **overrides: Any) -> Router:
        """The router of the named file, or of `gearshift.toml` in this folder, or the default one.

        With `experiments=False` every thread is routed, whatever experiment the file declares.
        """
        config = path if isinstance(path, Config) else load_config(path)
        settings = {"tiers": config.build_tiers(), "model": config.model, **dict(config.router), **overrides}
        if "decider" not in settings and len(settings["tiers"]) > 1:
            settings["decider"] = build_decider(config)
        router = cls(**settings)
        router.config = config
        if experiments and (experiment := config.experiment):
            if refusal := config.refusal("experiments"):
                raise ConfigError(refusal)
            for arm in experiment.arms:
                if arm.tier and arm.tier not in ENDS:
                    index_of(router.tiers, arm.tier, f"the tier of arm {arm.name}")
            shared: dict[str, Any] = {"sinks": router.sinks.sinks, "verbose": router.verbose, "clock": router.clock}
            others = {arm: cls.load(own, experiments=False, **shared, **own.only()) for arm, own in config.arms.items()}
            router.trial = Trial(experiment, others)
        return router

    @cached_property
    def policy(self) -> Policy:
        """The rules, over tiers whose prices and windows have been looked up."""
        return replace(self.stated_policy, tiers=tuple(catalogued(tier) for tier in self.tiers))

    @property
    def key_variables(self) -> list[str]:
        """The environment variables that its decider and tiers name."""
        holders = [self.asker and self.asker.decider, *self.tiers]
        return [name for holder in holders if (name := getattr(holder, "api_key_env", None))]

    def adopt(self, tiers: Sequence[Tier]) -> None:
        """Route by these tiers, which are the router's own with more known of them."""
        self.policy = self.stated_policy = replace(self.stated_policy, tiers=tuple(tiers))

    def tier(self, name: str) -> Tier:
        return self.policy.tiers[index_of(self.tiers, name, "the tier")]

    def thread(self, id: str | None = None, *, pin: str | None = None, user: str | None = None) -> Thread:
        """A new thread, or the one with this id if it is among the `KEPT_THREADS` most recently asked for."""
        if id is None:
            return Thread(self, pin=pin).enrol(user)
        thread = self._threads.get(id) or Thread(self, id, pin=pin).enrol(user)
        with self._lock:
            thread = self._threads.pop(id, thread)
            self._threads[id] = thread
            if len(self._threads) > KEPT_THREADS:
                self._threads.popitem(last=False)
        if pin is not None:
            thread.pin(pin)
        return thread


def _one_of(setting: str, value: Any, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ConfigError(f"{setting} must be one of {', '.join(allowed)}, not {value!r}")
