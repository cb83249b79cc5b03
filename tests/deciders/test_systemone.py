import asyncio
import json

import pytest

from gearshift import Choice, Decision, Noul, Router, Score, SystemOneDecider, Tier, errors
from tests.helpers import shell, user
from tests.servers import Raw, SystemOne

TIERS = [Tier("fast", "x:a", "Routine work"), Tier("deep", "x:b", "Repairs")]
FAST = {"fast": 0.97, "deep": 0.03}
TASK = [user("a task")]
LONG = [user("a task"), *(m for n in range(40) for m in shell(f"cat {n}", "word " * 60)), *shell("make", "NEWEST")]


def router(server, decider=None, **options):
    return Router(TIERS, SystemOneDecider(server.url, **(decider or {})), **options)


def reply(probabilities=FAST, choice="fast", **extra):
    answer = {"type": "choice", "choice": choice, "confidence": 0.5, "probabilities": probabilities}
    usage = {"input_tokens": 1000, "output_tokens": 1}
    return lambda *_: Raw(200, {"model": "jev-1.14.0", "answers": {"tier": answer}, "usage": usage, **extra})


@pytest.mark.parametrize("dialect", ["jev", "laya", "laya-strict"])
@pytest.mark.parametrize("suffix", ["", "/v1", "/v1/"])
def test_one_threshold_means_the_same_on_every_server(dialect, suffix):
    with SystemOne(FAST, dialect) as server:
        route = Router(TIERS, SystemOneDecider(server.url + suffix)).thread().route_sync(TASK)
    assert (route.tier, route.reason, route.confidence) == ("fast", "selected", 0.94)


def test_typed_questions_and_a_base_prompt():
    questions = {
        "risk": Score("How costly is a mistake?", ["Harmless", "Rework", "Data loss"]),
        "pick": Choice("Which tier?", {"deep": "Repairs", "fast": "Routine work"}),
        "stuck": Noul("Is it stuck?"),
    }
    with SystemOne(FAST) as server:
        thread = router(server, decision=Decision(questions, route="pick", prompt="You route.")).thread()
        assert thread.route_sync(TASK).tier == "fast"
    asked = server.requests[0].body["questions"]["pick"]
    assert (asked["instructions"], list(asked["criteria"])) == ("You route.\n\nWhich tier?", ["deep", "fast"])
    assert (thread.answers["risk"].value, thread.answers["stuck"].value) == pytest.approx((1, 0.5), abs=0.02)


def test_a_key_goes_to_another_address_only_by_name(monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "the-hosted-key")
    with SystemOne(FAST) as server:
        router(server).thread().route_sync(TASK)
        router(server, {"api_key_env": "TYPESAFE_API_KEY"}).thread().route_sync(TASK)
    assert [r.headers.get("authorization") for r in server.requests] == [None, "Bearer the-hosted-key"]


def test_rounded_probabilities_pass_and_the_call_is_priced():
    with SystemOne(reply({"fast": 0.95, "deep": 0.04})) as server:
        thread = router(server).thread()
        assert thread.route_sync(TASK).confidence == 0.9
    assert thread.usage.cost == pytest.approx(0.042 / 1000)


@pytest.mark.parametrize(
    "answer",
    [
        reply({"fast": 0, "deep": 0}),
        reply({"fast": 0.9, "deep": 0.3}),
        reply({"fast": 1.0}),
        reply({"fast": 0.9, "deep": 0.1, "other": 0}),
        reply({"fast": "0.9", "deep": 0.1}),
        reply({"fast": float("nan"), "deep": 0.1}),
        reply(choice="deep"),
        reply(answers={}),
        reply(truncated=True, usage={"truncated": False}),
        lambda *_: Raw(200, "<html>"),
    ],
)
def test_an_invalid_reply_never_falls_back(answer):
    with SystemOne(answer) as server, pytest.raises(errors.InvalidReplyError):
        router(server, fallback="deep").thread().route_sync(TASK)


@pytest.mark.parametrize(
    ("status", "error"),
    [(429, errors.QuotaError), (402, errors.QuotaError), *((s, errors.ConfigError) for s in (302, 400, 401, 404, 422))],
)
def test_refusals_reach_the_caller_without_a_retry_or_the_state(status, error):
    detail = [{"loc": ["body", "state"], "msg": "overloaded", "input": "a task"}]
    with SystemOne(lambda *_: Raw(status, {"detail": detail})) as server, pytest.raises(error) as raised:
        router(server).thread().route_sync(TASK)
    assert len(server.requests) == 1 and "a task" not in str(raised.value)


@pytest.mark.parametrize("status", [408, 500, 502, 503, 504, 529])
def test_unavailability_falls_back_and_leaves_usage_incomplete(status):
    with SystemOne(lambda *_: Raw(status, {})) as server:
        thread = router(server).thread()
        assert thread.route_sync(TASK).reason == "unavailable"
    assert not thread.usage.complete


def test_a_dead_server_falls_back():
    with SystemOne(FAST) as server:
        thread = router(server).thread()
    assert "cannot reach the decider" in thread.route_sync(TASK).detail


def test_a_decider_that_keeps_timing_out_rests():
    now, asked = [0.0], []

    class Silent:
        timeout = 0.01

        async def decide(self, state, decision):
            asked.append(now[0])
            await asyncio.sleep(60)

    thread = Router(TIERS, Silent(), clock=lambda: now[0]).thread()
    for now[0] in [*range(10), 40, 41, 80, 101]:
        assert thread.route_sync(TASK).reason == "unavailable"
    assert asked == [0, 1, 40, 101]


def test_a_slow_server_times_out():
    with SystemOne(lambda *_: Raw(200, {}, delay=2)) as server, pytest.raises(errors.DeciderTimeoutError):
        router(server, {"timeout": 0.05}, on_error="fail").thread().route_sync(TASK)


@pytest.mark.parametrize(("dialect", "limit"), [("laya", None), ("laya-strict", None), ("jev", 900)])
def test_auto_learns_the_limit_and_the_newest_event_is_always_seen(dialect, limit):
    seen, events = [], []
    with SystemOne(lambda state, _: seen.append(str(state)) or FAST, dialect, max_tokens=limit) as server:
        routing = router(server, sinks=[events.append])
        for _ in range(2):
            assert routing.thread().route_sync(LONG).tier == "fast"
    routing.sinks.flush()
    assert events[0].state_form == "full"
    assert [e.state_form for e in events if e.type == "decision" and not e.error] == ["focused", "focused"]
    assert events[-3].type == "decision" and events[-4].type == "model-route"  # the second thread asked once
    assert all("NEWEST" in state for state in seen) and "a task" in seen[-1] and "left_out" in seen[-1]


def test_a_known_limit_needs_no_second_request():
    with SystemOne(FAST, "laya") as server:
        thread = router(server, {"max_state_tokens": 350}).thread()
        thread.route_sync(TASK)
        thread.route_sync(LONG)
    assert ["left_out" in json.dumps(r.body) for r in server.requests] == [False, True]


@pytest.mark.parametrize("state", ["full", lambda state: "word " * 5000])
@pytest.mark.parametrize("decider", [{}, {"max_state_tokens": 350}])
def test_nothing_else_is_ever_cut(state, decider):
    with SystemOne(FAST, "laya") as server, pytest.raises(errors.TruncatedError):
        router(server, decider, state=state).thread().route_sync(LONG)


def test_truncation_of_the_focused_state_is_an_error():
    with SystemOne(reply(truncated=True)) as server, pytest.raises(errors.TruncatedError):
        router(server).thread().route_sync(LONG)
    assert len(server.requests) == 2


async def test_an_async_callback_is_sent_as_it_is_and_is_cancelled_with_the_run():
    cancelled = asyncio.Event()

    async def state(view):
        if view.step == 1:
            return {"last": view.messages[-1].text}
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    with SystemOne(FAST) as server:
        thread = router(server, state=state).thread()
        await thread.route(TASK)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(thread.route(TASK), 0.05)
    assert [r.body["state"] for r in server.requests] == [{"last": "a task"}] and cancelled.is_set()


def test_one_router_outlives_its_callers_event_loops():
    with SystemOne(FAST) as server:
        routing = router(server)
        assert [asyncio.run(routing.thread().route(TASK)).reason for _ in range(3)] == ["selected"] * 3
