import itertools
import random

import pytest

from benchmarks.cache import TIER_SETS, bill, bound, routed, stream
from gearshift import Price, Router, Tier, Usage
from tests.helpers import Scripted, assistant, shell, user

TIERS = [Tier("fast", "x:a", price=Price(1, 5, 0.1)), Tier("deep", "x:b", price=Price(3, 15, 0.3, 3.75))]


class Warm:
    """A thread that has just served a long history on the dear tier."""

    def __init__(self, tiers=TIERS, tokens=100_000, picks=("deep", "fast")):
        self.now = 0.0
        self.thread = Router(tiers, Scripted(*picks), clock=lambda: self.now).thread()
        self.messages = [user("a task"), *shell("cat big", "word" * tokens)]
        self.thread.route_sync(self.messages)

    def step(self, pause=10, **options):
        self.now += pause
        self.messages += shell(f"cat {len(self.messages)}")
        return self.thread.route_sync(self.messages, **options)


def test_a_short_follow_up_stays_on_the_warm_tier_and_shows_the_estimate():
    route = Warm().step(30)
    assert (route.tier, route.choice, route.reason) == ("deep", "fast", "cache")
    assert "$0.102 lower down against $0.036" in route.detail


def test_after_the_cache_expires_the_move_is_free():
    assert Warm().step(1800).tier == "fast"


def test_a_tier_that_is_cheap_enough_is_moved_to_at_once():
    assert Warm([Tier("fast", "x:a", price=Price(0.05, 0.2)), TIERS[1]]).step().tier == "fast"


def test_a_move_that_was_put_off_is_made_once_the_cheap_work_goes_on():
    warm = Warm()
    tiers = [warm.step().tier for _ in range(30)]
    assert tiers == sorted(tiers) and tiers[0] == "deep" and tiers[-1] == "fast"


def test_one_remaining_step_never_repays():
    warm = Warm()
    assert {warm.step(remaining=1).tier for _ in range(30)} == {"deep"}


def test_cost_never_blocks_a_move_up():
    assert Warm(picks=("fast", "deep")).step().tier == "deep"


def test_reported_usage_outranks_the_estimate():
    assert Warm(tokens=10).step().tier == "fast"
    warm = Warm(tokens=10)
    warm.thread.record(Usage(100_000, 200))
    assert warm.step().reason == "cache"


def test_a_rewritten_history_has_no_cache_to_lose():
    warm = Warm()
    warm.messages[0] = user("another task")
    assert warm.step().tier == "fast"


def test_hovering_does_not_flap_and_a_hard_request_still_goes_up():
    hovering = [{"fast": p, "deep": 1 - p} for p in [0.93, 0.92] * 5]
    thread = Router([Tier("fast", "x:a"), Tier("deep", "x:b")], Scripted(*hovering, *["fast"] * 3, "deep")).thread()
    messages, tiers = [], []
    for number in range(14):
        messages += [user(f"Write report {number}.")]
        tiers.append(thread.route_sync(messages).tier)
        messages += [assistant("Done.")]
    assert tiers == ["fast"] + ["deep"] * 9 + ["fast"] * 3 + ["deep"]


@pytest.mark.parametrize("tiers", TIER_SETS.values(), ids=TIER_SETS)
@pytest.mark.parametrize("seed", range(5))
def test_the_hindsight_bound_is_the_cheapest_schedule(tiers, seed):
    rng, steps, now, tokens = random.Random(seed), [], 0, 20_000
    for _ in range(7):
        reused = rng.choice([tokens, tokens, tokens // 2])
        now, tokens = now + rng.choice([5, 200, 400, 2000]), tokens + rng.randrange(9000)
        steps.append((now, tokens, rng.randrange(900), reused))
    wanted = stream(7, len(tiers), 1, rng)
    cheapest = min(bill(steps, s, tiers) for s in itertools.product(*(range(w, len(tiers)) for w in wanted)))
    assert bound(steps, wanted, tiers) == pytest.approx(cheapest)
    assert all(served >= want for served, want in zip(routed(steps, wanted, tiers), wanted, strict=True))
