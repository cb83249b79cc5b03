"""Simulate the bill of recorded conversations under seeded streams of wanted tiers.

usage: python -m benchmarks.cache DATA_FOLDER

The token counts and times are real. What each step needs is drawn at random, so this says nothing of quality.
"""

import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from gearshift.catalog import catalogued
from gearshift.files import json_records
from gearshift.routing.cache import lifetime
from gearshift.routing.rules import Memory, Policy, Proposal
from gearshift.routing.tiers import DEFAULT_TIERS, Needs, Tier
from gearshift.routing.usage import Price, Usage

CLAUDE = ("claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-4-8")


def priced(tier):
    """Without its window, so that every policy may use every tier at every step."""
    return replace(catalogued(tier), context_window=None)


TIER_SETS = {
    "default": [priced(tier) for tier in DEFAULT_TIERS],
    "Haiku, Sonnet, Opus": [priced(Tier(name, f"anthropic:{name}")) for name in CLAUDE],
    "two, one at half price": [
        Tier("half", "half", price=Price(2.5, 12.5, 0.25, 3.125)),
        Tier("full", "full", price=Price(5, 25, 0.5, 6.25)),
    ],
}
FAMILIES = {"steady": 1 / 25, "flapping": 1.0}  # the chance, at each step, that the wanted tier is drawn again


def threads(requests):
    """Each agent's calls to each model share a prefix, and so make one thread."""
    by_model = defaultdict(list)
    for request in requests:
        if "requests" in request:
            yield from threads(request["requests"])
        else:
            by_model[request["model"]].append(
                (request["t"], request["in"], request["out"], request["reused_prefix_tokens"])
            )
    yield from by_model.values()


def stream(length, count, redraw, rng):
    weights = (0.7, 0.3) if count == 2 else (0.4, 0.4, 0.2)
    wanted = rng.choices(range(count), weights)
    for _ in range(length - 1):
        wanted += rng.choices(range(count), weights) if rng.random() < redraw else wanted[-1:]
    return wanted


def bill(steps, served, tiers):
    total, cached, used = 0.0, [0] * len(tiers), [-np.inf] * len(tiers)
    for (now, tokens, output, reused), index in zip(steps, served, strict=True):
        cached = [min(prefix, reused, tokens) for prefix in cached]
        warm = now - used[index] <= lifetime(tiers[index])
        total += tiers[index].price.step(tokens, cached[index] * warm, output)
        cached[index], used[index] = tokens, now
    return total


def routed(steps, wanted, tiers):
    policy, memory = Policy(tiers), Memory()
    for (now, tokens, output, reused), index in zip(steps, wanted, strict=True):
        memory.cache.rewritten(reused)
        policy.adjust(memory, Proposal(index, "selected", ""), None, None, Needs(tokens), now)
        memory.cache.reported(tiers[memory.active], Usage(tokens, output), now)
        yield memory.active


def bound(steps, wanted, tiers):
    """The least that any schedule costs which never serves a step below its wanted tier. Exact.

    A state is the tier that served the last step, with the step at which each other tier last served.
    `best[tier]` has an axis for each tier; its own has length one. Index 0 on the others means "cold".
    """
    count = len(tiers)
    best = [np.zeros((1,) * count) for _ in tiers]
    times, prefixes, last = np.array([-np.inf]), np.zeros(1), (-np.inf, 0)
    for (now, tokens, output, reused), lowest in zip(steps, wanted, strict=True):
        times, prefixes = np.append(times, last[0]), np.minimum(np.append(prefixes, last[1]), min(reused, tokens))
        following = []
        for to, tier in enumerate(tiers):
            costs = tier.price.step(tokens, prefixes * (now - times <= lifetime(tier)), output)
            states = np.full([1 if axis == to else len(times) for axis in range(count)], np.inf)
            along = costs[:-1].reshape([-1 if axis == to else 1 for axis in range(count)])
            for was in range(count) if to >= lowest else ():
                reached = best[was] + costs[-1] if was == to else (best[was] + along).min(axis=to, keepdims=True)
                states[
                    tuple(slice(None) if a == to else slice(-1, None) if a == was else slice(-1) for a in range(count))
                ] = reached
            following.append(states)
        # Steps that every cache has forgotten join the cold index.
        dead = int((now - times > max(map(lifetime, tiers))).cumprod().sum())
        starts = [0, *range(dead, len(times))]
        for to in range(count):
            for axis in set(range(count)) - {to} if dead > 1 else ():
                following[to] = np.minimum.reduceat(following[to], starts, axis=axis)
        best, times, prefixes, last = following, times[starts], prefixes[starts], (now, tokens)
    return min(states.min() for states in best)


def bills(conversations, tiers, redraw, seed, policies=("strongest", "blind", "gearshift", "bound")):
    totals, rng = dict.fromkeys(policies, 0.0), random.Random(seed)
    for steps in (steps for conversation in conversations for steps in threads(conversation["requests"])):
        wanted = stream(len(steps), len(tiers), redraw, rng)
        schedules = {
            "strongest": [len(tiers) - 1] * len(steps),
            "blind": wanted,
            "gearshift": routed(steps, wanted, tiers),
        }
        for name in policies:
            totals[name] += bound(steps, wanted, tiers) if name == "bound" else bill(steps, schedules[name], tiers)
    return totals


def main(folder):
    conversations = [row for _, row in json_records(Path(folder, "claude-code-cache-traces", "sessions.jsonl.gz"))]
    print("| Tiers | Stream | Conversations | Always strongest | Blind | Gearshift | Bound | Over the bound |")
    print("|---|---|---|---|---|---|---|---|")
    for name, tiers in TIER_SETS.items():
        for family, redraw in FAMILIES.items():
            # The constants in routing/cache.py were chosen on every fifth conversation, under other seeds.
            seen = bills(conversations[::5], tiers, redraw, seed=1)
            unseen = bills([c for index, c in enumerate(conversations) if index % 5], tiers, redraw, seed=2)
            total = {policy: seen[policy] + unseen[policy] for policy in seen}
            dollars = " | ".join(f"${amount:,.0f}" for amount in total.values())
            over = [f"{bill['gearshift'] / bill['bound'] - 1:.1%}" for bill in (total, unseen)]
            print(
                f"| {name} | {family} | {len(conversations)} | {dollars} | {over[0]} ({over[1]} held out) |", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
