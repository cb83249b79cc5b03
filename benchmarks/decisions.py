"""Score the local decider on the held-out, model-labelled sets, which training never reads.

usage: python -m benchmarks.decisions
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gearshift import Router
from gearshift.deciders.intent import intent_of
from gearshift.files import json_records
from gearshift.routing.tiers import DEFAULT_TIERS

SETS = Path(__file__).parent.parent / "training"
NAMES = [tier.name for tier in DEFAULT_TIERS]
TUNED_DOMAINS = 2  # the constants in deciders/steering.py were chosen on the first two, in alphabetical order


def rows(name):
    return [row for _, row in json_records(SETS / name)]


def score(router, requests):
    routes = [router.thread().route_sync([{"role": "user", "content": row["text"]}]) for row in requests]
    level = np.array([row["level"] for row in requests])
    choice, tier = (np.array([NAMES.index(getattr(route, field)) for route in routes]) for field in ("choice", "tier"))
    top, right = np.array([max(route.probabilities.values()) for route in routes]), choice == level
    bins = np.minimum(9, (top * 10).astype(int))
    return {
        "choice right": right.mean(),
        "tier too low": (tier < level).mean(),
        "hard on the cheapest": (tier[level == 2] == 0).mean(),
        "easy on the cheapest": (tier[level == 0] == 0).mean(),
        "tier right": (tier == level).mean(),
        "calibration error": sum(abs((top - right)[bins == b].sum()) for b in range(10)) / len(level),
        "confident": np.mean([route.reason == "selected" for route in routes]),
    }


def with_examples(requests):
    """Accuracy on a domain's other requests, without and with its first ten as examples."""
    examples = [[row["text"] for row in requests[:10] if row["level"] == level] for level in range(3)]
    steered = Router([replace(tier, examples=texts) for tier, texts in zip(DEFAULT_TIERS, examples, strict=True)])
    return [score(router, requests[10:])["choice right"] for router in (Router(), steered)]


def domains():
    requests = rows("requests/domains.jsonl")
    return {
        name: [row for row in requests if row["domain"] == name] for name in sorted({r["domain"] for r in requests})
    }


def main():
    for name in ("test", "foreign"):
        requests = rows(f"requests/{name}.jsonl")
        print(f"{name}, {len(requests)} requests:", *(f"{k} {v:.1%};" for k, v in score(Router(), requests).items()))
    for name, requests in list(domains().items())[TUNED_DOMAINS:]:
        print("{}: choice right {:.0%} without examples, {:.0%} with ten".format(name, *with_examples(requests)))
    followups = rows("followups/test.jsonl")
    for intent in ("approval", "thanks", "complaint", "request"):
        read = [intent_of(row["text"]) for row in followups if row["intent"] == intent]
        print(f"{intent}, read as:", {name: read.count(name) for name in sorted(set(read))})


if __name__ == "__main__":
    main()
