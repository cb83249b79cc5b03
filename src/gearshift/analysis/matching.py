"""Recognise a configured tier among the names that a matrix, a leaderboard or a trace gives to models."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from gearshift.config import Config
from gearshift.routing.tiers import Tier

_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


def model_for(tier: Tier, models: Sequence[str]) -> str | None:
    """The one model that is this tier: by its name, or its model with or without provider, date and reasoning."""
    for wanted in (tier.name, f"{tier.model_name}@{tier.reasoning}", tier.model_name):
        for spell in (str, _loosely):
            if len(found := [model for model in models if spell(model) == spell(wanted)]) == 1:
                return found[0]
    return None


def configured_models(config: Config, models: Sequence[str]) -> list[str] | None:
    """The model for each configured tier, if each has one of its own."""
    found = [model for tier in config.build_tiers() if (model := model_for(tier, models))]
    return found if len(set(found)) == len(config.build_tiers()) else None


def with_tiers(config: Config, names: Sequence[str]) -> Config:
    """With only these of its tiers, and none of the settings that may name the others."""
    router = config.router.model_copy(update={"fallback": None})
    tiers = {name: section for name, section in config.tiers.items() if name in names}
    return config.model_copy(update={"model": None, "router": router, "tiers": tiers, "experiments": {}})


def encoder_of(config: Config) -> Path | None:
    return config.locate(config.decider.encoder) if config.decider.encoder else None


def bare_name(model: str) -> str:
    """A model's name without its provider, path or date."""
    return _DATE.sub("", model.split(":", 1)[-1].rpartition("/")[2]).lower()


def _loosely(model: str) -> str:
    return bare_name(re.sub(r"[\s._]", "-", model))
