import asyncio

import pytest

from gearshift import Choice, Decision, Noul, Router, Tier, Usage
from gearshift.errors import (
    CapabilityError,
    ConfigError,
    DeciderTimeoutError,
    InvalidReplyError,
    QuotaError,
    TruncatedError,
    UnavailableError,
)
from tests.helpers import Scripted, assistant, shell, user

TWO = [Tier("fast", "x:small"), Tier("deep", "x:large")]
THREE = [TWO[0], Tier("mid", "x:middle"), TWO[1]]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def walk(router, *additions, **options):
    thread, messages, routes = router.thread(**options), [], []
    for addition in additions:
        messages += addition
        route = thread.route_sync(messages)
        routes.append((route.tier, route.reason))
    return routes


def two_turns():
    return [user("a task")], shell("ls"), [assistant("Done."), user("Now write the release notes.")], shell("pwd")


@pytest.mark.parametrize(
    ("cadence", "expected", "asked"),
    [
        ("step", [("fast", "selected"), ("deep", "selected"), ("fast", "selected"), ("fast", "selected")], 4),
        ("turn", [("fast", "selected"), ("fast", "held"), ("deep", "selected"), ("deep", "held")], 2),
        ("thread", [("fast", "selected"), ("fast", "held"), ("fast", "held"), ("fast", "held")], 1),
    ],
)
def test_cadences(cadence, expected, asked):
    decider = Scripted("fast", "deep", "fast")
    assert walk(Router(TWO, decider, cadence=cadence), *two_turns()) == expected
    assert len(decider.states) == asked


def test_a_reminder_begins_no_turn():
    reminder = [user("<system-reminder>Check the todo list.</system-reminder>")]
    routes = walk(Router(TWO, Scripted("fast", "deep"), cadence="turn"), [user("a task")], shell("ls") + reminder)
    assert routes[1] == ("fast", "held")


@pytest.mark.parametrize(
    ("odds", "options", "expected"),
    [
        ((0.9, 0.05, 0.05), {}, ("fast", "selected")),  # exactly 0.85
        ((0.89, 0.06, 0.05), {}, ("mid", "confidence")),
        ((0.6, 0.3, 0.1), {}, ("mid", "confidence")),
        ((0.6, 0.29, 0.11), {}, ("deep", "confidence")),
        ((0.33, 0.33, 0.33), {"min_confidence": 0.99}, ("deep", "confidence")),
        ((0.1, 0.1, 0.8), {"fallback": "mid"}, ("mid", "confidence")),
        ((0.4, 0.3, 0.3), {"min_confidence": 0}, ("fast", "selected")),
    ],
)
def test_doubt(odds, options, expected):
    decider = Scripted(dict(zip(("fast", "mid", "deep"), odds, strict=True)))
    assert walk(Router(THREE, decider, **options), [user("a task")]) == [expected]


@pytest.mark.parametrize("outage", [UnavailableError("down"), DeciderTimeoutError("slow")])
@pytest.mark.parametrize(("options", "tier"), [({}, "deep"), ({"model": "fast"}, "fast"), ({"fallback": "mid"}, "mid")])
def test_an_outage_on_a_first_step(outage, options, tier):
    route = Router(THREE, Scripted(outage), **options).thread().route_sync([user("a task")])
    assert (route.tier, route.reason, route.choice, route.confidence) == (tier, "unavailable", None, None)


def test_an_outage_keeps_the_active_tier_and_is_never_held():
    down = UnavailableError("down")
    assert walk(Router(TWO, Scripted("fast", down)), *two_turns())[1] == ("fast", "unavailable")
    routes = walk(Router(TWO, Scripted(down, "fast"), cadence="thread"), *two_turns())
    assert [reason for _, reason in routes] == ["unavailable", "selected", "held", "held"]


@pytest.mark.parametrize("error", [QuotaError, InvalidReplyError, TruncatedError, ConfigError])
def test_other_faults_reach_the_caller(error):
    with pytest.raises(error):
        walk(Router(TWO, Scripted(error("no")), fallback="deep"), [user("a task")])


def test_on_error_fail():
    with pytest.raises(UnavailableError):
        walk(Router(TWO, Scripted(UnavailableError("down")), on_error="fail"), [user("a task")])


def test_a_pin_outranks_the_decider_and_evidence_and_survives_a_restore():
    decider, failing = Scripted("deep"), [m for _ in range(3) for m in shell("pytest", "1 failed", 1)]
    router = Router(TWO, decider)
    assert walk(router, [user("a task")], failing, pin="fast") == [("fast", "pinned")] * 2
    restored = router.thread()
    restored.restore(router.thread(pin="fast").save())
    assert restored.route_sync([user("a task")]).reason == "pinned"
    assert decider.states == []


def test_a_pin_that_cannot_serve_is_an_error():
    router = Router([Tier("fast", "x:small", context_window=1000), TWO[1]], Scripted("deep"))
    with pytest.raises(CapabilityError, match="window of 1,000"):
        walk(router, [user("word " * 2000)], pin="fast")


@pytest.mark.parametrize(
    ("limit", "messages"),
    [
        ({"context_window": 1000}, [user("word " * 2000)]),
        ({"context_window": 3000, "max_output_tokens": 2900}, [user("word " * 200)]),
        ({"context_window": 1000}, [user("漢" * 1000)]),
        ({"vision": False}, [user([IMAGE, {"type": "text", "text": "what is wrong here?"}])]),
        ({"vision": False}, [user([{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]), user("next")]),
        ({"tools": False}, [user("a task"), *shell("ls")]),
    ],
)
def test_a_tier_that_cannot_take_the_step_is_passed_over(limit, messages):
    tiers = [Tier("fast", "x:small", **limit), *THREE[1:]]
    assert walk(Router(tiers, Scripted("fast")), messages) == [("mid", "capability")]


def test_windows_come_from_the_price_list_and_reported_usage_corrects_the_estimate():
    thread = Router([Tier("fast", "anthropic:claude-haiku-4-5"), TWO[1]], Scripted("fast")).thread()
    assert thread.route_sync(messages := [user("a task")]).tier == "fast"
    thread.record(Usage(199_000, 10))
    assert thread.route_sync(messages + shell("ls")).reason == "capability"


def test_no_tier_fits():
    tiers = [Tier(name, "x:y", vision=False) for name in ("fast", "deep")]
    with pytest.raises(CapabilityError, match="cannot see images"):
        walk(Router(tiers, Scripted("fast")), [user([IMAGE])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decision": Decision({"tier": Choice("Which?", {"fast": "a", "slow": "b"})})}, "must equal"),
        ({"fallback": "huge"}, "use one of fast, deep"),
        ({"cadence": "daily"}, "cadence must be"),
        ({"min_confidence": 85}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_refused_when_the_router_is_built(options, message):
    with pytest.raises(ConfigError, match=message):
        Router(TWO, Scripted("fast"), **options)


def test_only_a_choice_routes():
    with pytest.raises(ConfigError, match="must be a Choice"):
        Decision({"tier": Noul("Stuck?")})


async def test_interleaved_threads_get_the_routes_that_they_would_get_alone():
    async def converse(router, failing):
        thread, messages, tiers = router.thread(), [user("a task")], []
        for step in range(5):
            tiers.append((await thread.route(messages)).tier)
            messages += shell("pytest", "1 failed", 1) if failing else shell(f"cat {step}.py")
            await asyncio.sleep(0)
        return tiers

    router = Router(TWO, Scripted("fast"))
    together = await asyncio.gather(*(converse(router, number % 2) for number in range(50)))
    assert together == [["fast"] * 5, ["fast"] * 3 + ["deep"] * 2] * 25


async def test_route_sync_works_under_a_running_loop():
    assert walk(Router(TWO, Scripted("deep")), [user("a task")]) == [("deep", "selected")]
