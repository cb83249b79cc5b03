"""Tell whether a client's choice is between models, and which of its options is the cheapest."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from gearshift.catalog import look_up
from gearshift.deciders.local import MOST_TIERS
from gearshift.errors import InputError
from gearshift.routing.tiers import Tier

LONGEST_CRITERIA = 4_000
# From the cheapest to the strongest. The words before `|` also name sizes, plans and priorities.
_SCALE = (
    "none minimal tiny cheapest fastest | nano lite trivial",
    "fast quick cheap low small light basic economy budget local | mini flash haiku luna simple easy routine weak "
    "lightweight efficient straightforward lookup lookups chores mechanical",
    "medium middle mid standard default normal regular moderate general | balanced sonnet terra everyday ordinary",
    "high large big heavy pro premium expensive slow advanced | performance deep strong powerful capable smart complex "
    "hard difficult opus reasoning thinking expert careful architecture design ambiguous subtle",
    "max best ultra | xhigh frontier strongest",
)
_RANKS = {word: rank for rank, words in enumerate(_SCALE) for word in words.replace("|", "").split()}
_TELLING = {word for words in _SCALE for word in words.partition("|")[2].split()}
_TOPIC = {"model", "models", "llm", "tier", "tiers", "effort", "reasoning", "difficulty", "complexity", "step"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NEGATED = re.compile(r"\b(not|no|never|without|except|unless)\b[^.,;]*", re.IGNORECASE)
_REMEDY = "name them like fast, balanced and deep, or as the tiers in the server's gearshift.toml"


def tiers_of(question: str, options: Mapping[str, str], configured: Sequence[Tier]) -> list[Tier]:
    """The options as tiers, cheapest first. Their order is no guide: many languages sort a map's keys."""
    if not 2 <= len(options) <= MOST_TIERS:
        raise InputError(f"the local decider tells 2 to {MOST_TIERS} tiers apart, not {len(options)}")
    if any(not label.strip() or len(label) + len(text) > LONGEST_CRITERIA for label, text in options.items()):
        raise InputError(f"each option needs a label, and at most {LONGEST_CRITERIA:,} characters with its criteria")
    known = [tier for tier in configured if tier.name in options]
    if len(known) == len(options):
        return [tier if tier.criteria else replace(tier, criteria=options[tier.name]) for tier in known]
    ranks = _by_price(options) or _by_words(question, options)
    return [_tier(label, options[label]) for label in sorted(options, key=ranks.__getitem__)]


def _by_price(options: Mapping[str, str]) -> dict[str, float] | None:
    prices = {label: price.input + price.output for label in options if (price := look_up(label)[0])}
    return prices if len(set(prices.values())) == len(options) else None


def _by_words(question: str, options: Mapping[str, str]) -> dict[str, float]:
    named = _TELLING.intersection(_words(" ".join(options)))
    if not (named or _TOPIC.intersection(_words(" ".join([question, *options.values()])))):
        raise InputError(
            f"it is not a choice between models, which is all that this server answers; if it is, {_REMEDY}"
        )
    ranks = {}
    for label, criteria in options.items():
        found = _ranks(label) or _ranks(_NEGATED.sub("", criteria))
        if not found:
            raise InputError(f"nothing says how strong a model {label[:60]!r} is; if the options are models, {_REMEDY}")
        ranks[label] = fmean(found)
    for low, high in pairwise(sorted(ranks, key=ranks.__getitem__)):
        if ranks[high] - ranks[low] < 0.5:
            raise InputError(f"it is unclear which of {low[:60]!r} and {high[:60]!r} is the stronger; {_REMEDY}")
    return ranks


def _ranks(text: str) -> list[int]:
    return [_RANKS[word] for word in _words(text) if word in _RANKS]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _tier(label: str, description: str) -> Tier:
    criteria, _, examples = description.partition("\nExamples: ")  # as Gearshift itself sends them
    return Tier(label, label, criteria, examples=examples.split(" | ") if examples else ())
