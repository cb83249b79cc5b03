"""Draft each tier's criteria and examples from the task mix, as configuration to edit."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from sqlalchemy import and_, select

from gearshift.analysis.tasks.mix import Mix, Share, rows_of
from gearshift.analysis.tasks.types import BUILT_IN, Types
from gearshift.config import Config
from gearshift.deciders.demand import demand
from gearshift.ledger import Ledger
from gearshift.ledger.schema import messages, threads

EXAMPLES = 5
_SAMPLE = 60  # requests of each type
_SURE = 0.8
_RARE = 0.02  # a type with a smaller share of the threads is left out of the criteria
_LONGEST_EXAMPLE = 240
_FEWEST_FRUSTRATED = 3
_HEAD = """\
# Drafted by `gearshift tasks` from {threads:,} threads. Edit it, and put it in place of the tiers in gearshift.toml.
# A model estimated how demanding each request is; no outcome was looked at. The examples are your users' own words.
"""


@dataclass
class _Draft:
    types: list[str] = field(default_factory=list)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By type."""


def draft_tiers(ledger: Ledger, mix: Mix, config: Config, types: Types = BUILT_IN, since: float | None = None) -> str:
    """The configuration's tiers as TOML, each given the types that suit it and requests that plainly do."""
    tiers = config.build_tiers()
    model = demand(config.locate(config.decider.encoder) if config.decider.encoder else None)
    drafts = [_Draft() for _ in tiers]
    for name in (name for name in mix.types if name in types):
        requests = _requests(ledger, name, since)
        if not requests:
            continue
        levels = np.array([model.of(row.text) for row in requests])
        # The lowest level that covers two thirds of the type: too low a tier costs more than too high a one.
        usual = _tier(int(np.argmax(levels.mean(axis=0).cumsum() >= 2 / 3)), len(tiers))
        if mix.types[name].share >= _RARE:
            drafts[min(usual + _frustrates(mix.types[name], mix.all), len(tiers) - 1)].types.append(name)
        for row, odds in sorted(zip(requests, levels, strict=True), key=lambda pair: -pair[1].max()):
            # A request that went badly is no example of what a tier can do.
            if odds.max() >= _SURE and len(row.text) <= _LONGEST_EXAMPLE and not row.frustrated:
                drafts[_tier(int(odds.argmax()), len(tiers))].examples[name].append(" ".join(row.text.split()))

    text = _HEAD.format(threads=mix.all.threads)
    for tier, draft in zip(tiers, drafts, strict=True):
        stated = config.tiers.get(tier.name)
        settings = (
            stated.model_dump(exclude_unset=True) if stated else {"model": tier.model, "reasoning": tier.reasoning}
        )
        kinds = [types[name].description or name for name in draft.types]
        settings["criteria"] = "; ".join(dict.fromkeys(filter(None, [*tier.criteria.split("; "), *kinds])))
        by_turns = [example for row in zip_longest(*draft.examples.values()) for example in row if example]
        settings["examples"] = list(dict.fromkeys([*tier.examples, *list(dict.fromkeys(by_turns))[:EXAMPLES]]))
        text += f"\n[tiers.{_key(tier.name)}]\n"
        text += "".join(f"# {name}: {_figures(mix.types[name], mix.all)}\n" for name in draft.types)
        text += "".join(f"{_key(key)} = {_toml(value)}\n" for key, value in settings.items())
    return text


def _requests(ledger: Ledger, name: str, since: float | None) -> list[Any]:
    query = (
        select(messages.c.text, threads.c.frustrated)
        .join_from(threads, messages, and_(messages.c.thread == threads.c.id, messages.c.turn == 1))
        .where(threads.c.task_type == name, messages.c.text != "")
        .order_by(threads.c.started_at.desc().nulls_last(), threads.c.id)
    )
    return list(rows_of(ledger, query.limit(_SAMPLE), since))


def _tier(level: int, tiers: int) -> int:
    """Easy work is the cheapest tier's and hard work the strongest's. Of two, the stronger has everyday work."""
    return (0, tiers // 2, tiers - 1)[level]


def _frustrates(share: Share, everything: Share) -> bool:
    """Whether users were frustrated in a tenth of the type's threads, and twice as often as in the others."""
    others = (everything.frustrated - share.frustrated) / max(1, everything.threads - share.threads)
    return share.frustrated >= _FEWEST_FRUSTRATED and share.frustrated / share.threads >= max(0.1, 2 * others)


def _figures(share: Share, everything: Share) -> str:
    moved = "; one tier up, for its frustrated users" if _frustrates(share, everything) else ""
    return f"{share.share:.0%} of threads, {share.frustrated:,} frustrated{moved}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return "[" + "".join(f"\n    {_toml(item)}," for item in value) + ("\n]" if value else "]")
    written = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(r"[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", written)
