"""Draft each tier's criteria and examples from the task mix, as configuration to edit."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import and_, select

from gearshift.analysis.matching import encoder_of
from gearshift.analysis.tasks.mix import Mix, Share, rows_of
from gearshift.analysis.tasks.types import BUILT_IN, Types
from gearshift.config import Config
from gearshift.deciders.demand import demand
from gearshift.deciders.encoder import published_encoder
from gearshift.deciders.steering import NEAR_SURPRISING, POWER
from gearshift.ledger import Ledger
from gearshift.ledger.schema import messages, threads

EXAMPLES = 5
_SAMPLE = 60  # requests of each type
_SURE = 0.8
_RARE = 0.02  # a type with a smaller share of the threads is left out of the criteria
_MOSTLY = 2 / 3  # and so is one that has less of its requests at any one tier
_LONGEST_EXAMPLE = 240
_FEWEST = 3  # threads that say anything of a type
_HEAD = """\
# Drafted by `gearshift tasks` from {threads:,} threads. Edit it, and put it in place of the tiers in gearshift.toml.
# A model estimated how demanding each request is; no outcome was looked at. The examples are your users' own words.
# Each type's requests, by the tier that they seem to need:
"""


@dataclass(frozen=True)
class _Request:
    text: str
    frustrated: bool
    tier: int
    """The one that the model of demand would choose."""
    sure: bool


def draft_tiers(ledger: Ledger, mix: Mix, config: Config, types: Types = BUILT_IN, since: float | None = None) -> str:
    """The configuration's tiers as TOML, each given the types that suit it and requests that plainly do."""
    tiers = config.build_tiers()
    folder = encoder_of(config)
    requests, homes, text = [], {}, _HEAD.format(threads=mix.all.threads)
    for name, share in mix.types.items():
        rated = [_rate(row, len(tiers), folder) for row in _requests(ledger, name, since)]
        if rated and name in types:
            requests += rated if name != "noop" else []
            split = Counter(request.tier for request in rated)
            [(usual, most)] = split.most_common(1)
            raised = _frustrates(share, mix.all)
            if share.share >= _RARE and len(rated) >= _FEWEST and (most / len(rated) >= _MOSTLY or raised):
                homes[name] = min(usual + raised, len(tiers) - 1)
            parts = ", ".join(f"{tiers[index].name} {split[index] / len(rated):.0%}" for index in sorted(split))
            moved = "; put a tier up for its frustrated users" if raised else ""
            text += f"#   {name}: {share.share:.0%} of threads, {share.frustrated:,} frustrated; {parts}{moved}\n"

    examples = _examples(requests, folder)
    for index, tier in enumerate(tiers):
        default = {"model": tier.model, "reasoning": tier.reasoning}
        settings = config.tiers[tier.name].model_dump(exclude_unset=True) if config.tiers else default
        kinds = [types[name].description or name for name, home in homes.items() if home == index]
        settings["criteria"] = "; ".join(dict.fromkeys(filter(None, [*tier.criteria.split("; "), *kinds])))
        settings["examples"] = list(dict.fromkeys([*tier.examples, *list(examples[index])[:EXAMPLES]]))
        text += f"\n[tiers.{_key(tier.name)}]\n"
        text += "".join(f"{_key(key)} = {_toml(value)}\n" for key, value in settings.items())
    return text


def _rate(row: Any, tiers: int, folder: Path | None) -> _Request:
    odds = demand(folder).of(row.text)
    # Easy work is the cheapest tier's and hard work the strongest's. Of two, the stronger has everyday work.
    tier = (0, tiers // 2, tiers - 1)[odds.argmax()]
    return _Request(" ".join(row.text.split()), bool(row.frustrated), tier, bool(odds.max() >= _SURE))


def _examples(requests: list[_Request], folder: Path | None) -> dict[int, dict[str, None]]:
    """Each tier's, best first. An example draws what resembles it, so the best least resemble other tiers' work."""
    vectors = np.array([published_encoder(folder).embed(request.text) for request in requests])
    tiers = np.array([request.tier for request in requests])
    rivalry = {
        request: float(np.sum(np.maximum(0, vectors[tiers != request.tier] @ vector - NEAR_SURPRISING) ** POWER))
        for request, vector in zip(requests, vectors, strict=True)
        # A request that went badly is no example of what a tier can do.
        if request.sure and not request.frustrated and len(request.text) <= _LONGEST_EXAMPLE
    }
    examples: dict[int, dict[str, None]] = defaultdict(dict)
    for request in sorted(rivalry, key=rivalry.__getitem__):
        examples[request.tier][request.text] = None
    return examples


def _requests(ledger: Ledger, name: str, since: float | None) -> list[Any]:
    query = (
        select(messages.c.text, threads.c.frustrated)
        .join_from(threads, messages, and_(messages.c.thread == threads.c.id, messages.c.turn == 1))
        .where(threads.c.task_type == name, messages.c.text != "")
        .order_by(threads.c.started_at.desc().nulls_last(), threads.c.id)
    )
    return list(rows_of(ledger, query.limit(_SAMPLE), since))


def _frustrates(share: Share, everything: Share) -> bool:
    """Whether users were frustrated in a tenth of the type's threads, and twice as often as in the others."""
    others = (everything.frustrated - share.frustrated) / max(1, everything.threads - share.threads)
    return share.frustrated >= _FEWEST and share.frustrated / share.threads >= max(0.1, 2 * others)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return "[" + "".join(f"\n    {_toml(item)}," for item in value) + ("\n]" if value else "]")
    written = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(r"[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", written)
