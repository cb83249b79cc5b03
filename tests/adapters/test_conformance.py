"""The same conversation gets the same routes in every adapter and in our own harness."""

import pytest

from gearshift import Price
from gearshift.errors import UnavailableError
from tests.adapters.frameworks import ADAPTERS, Harness, Watched, runs
from tests.helpers import EASY, HARD, Scripted, tier
from tests.servers import Provider

LONG = runs("cat 5", text="The total is summed twice. " * 5_000)
UNSURE = {"fast": 0.5, "balanced": 0.45, "deep": 0.05}


def tiers(server):
    return [
        tier("fast", server, price=Price(4, 8, 0.4), context_window=20_000),
        tier("balanced", server, model="openai-chat:middle", price=Price(5, 10, 0.5)),
        tier("deep", server, "openai-responses", price=Price(6, 12, 0.6)),
    ]


async def routes_in(framework, script, turns, decider, **options):
    with Provider(script) as server:
        router = Watched(tiers(server), decider, **options)
        agent = framework(router)
        for text in turns:
            await agent.say(text)
    assert server.rejected == []
    names = {tier.model.partition(":")[2]: tier.name for tier in router.tiers}
    assert [names[request.model] for request in server.requests] == [tier for tier, _ in router.routes()]
    assert len({event.thread for event in router.events("model-route")}) == 1
    return router.routes()


CASES = {
    "a stall, then a long history": (
        [runs("pytest"), runs("pytest"), runs("pytest"), LONG, "Fixed.", "Done."],
        ["make the tests pass", "Now rename the variable total to amount in cart.py"],
        ["fast"],
        {},
        [*[("fast", "selected")] * 3, *[("balanced", "escalated")] * 2, ("balanced", "cache")],
    ),
    "doubt, an outage and a full window": (
        [LONG, runs("ls"), runs("pwd"), "Done."],
        [EASY],
        ["fast", "fast", UnavailableError("down"), UNSURE],
        {},
        [("fast", "selected"), ("balanced", "capability"), ("balanced", "unavailable"), ("balanced", "confidence")],
    ),
    "once a turn": (
        [runs("ls"), "Done.", runs("ls"), "Done."],
        [EASY, HARD],
        ["fast", "deep"],
        {"cadence": "turn"},
        [("fast", "selected"), ("fast", "held"), ("deep", "selected"), ("deep", "held")],
    ),
}


@pytest.mark.parametrize("framework", [Harness, *ADAPTERS], ids=lambda framework: framework.__name__)
@pytest.mark.parametrize("case", CASES)
async def test_each_rule_gives_the_same_route(framework, case):
    script, turns, picks, options, expected = CASES[case]
    assert await routes_in(framework, script, turns, Scripted(*picks), **options) == expected


async def test_the_local_decider_gives_the_same_routes():
    script = [runs("ls"), "Fixed.", runs("cat 5", "ls"), "I would add a sequence. Shall I?", runs("ls"), "Done."]
    turns = [EASY, HARD, "yes, go on"]
    own, *others = [await routes_in(framework, script, turns, None) for framework in (Harness, *ADAPTERS)]
    assert [tier for tier, _ in own] == ["fast"] * 2 + ["deep"] * 4
    assert others == [own] * 3
