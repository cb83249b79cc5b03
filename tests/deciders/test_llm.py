import json

import pytest

from gearshift import LLMDecider, Router, Tier, errors
from tests.helpers import MODELS, shell, tier, user
from tests.servers import Call, Failure, Provider, Reply

TIERS = [Tier("fast", "x:a", "Routine work"), Tier("deep", "x:b", "Repairs")]
ANSWER = {"tier": {"fast": 4, "deep": 96}}


def route(server, wire="openai-chat", model=None):
    thread = Router(TIERS, LLMDecider(tier("decider", server, wire, model))).thread()
    return thread, thread.route_sync([user("a task"), *shell("pytest", "1 failed", 1)])


@pytest.mark.parametrize("wire", MODELS)
def test_it_answers_over_each_wire_and_sees_the_state_as_data(wire):
    with Provider([json.dumps(ANSWER)]) as server:
        thread, chosen = route(server, wire)
    (request,) = server.requests
    assert (chosen.tier, chosen.confidence, request.results) == ("deep", 0.92, [])
    assert "1 failed" in json.loads(request.texts[0])["messages"][-1]["content"] and "Repairs" in request.system
    assert thread.usage.input_tokens > 0


def test_a_model_without_json_schemas_answers_through_a_tool():
    with Provider([Reply(calls=[Call("answer", ANSWER)])]) as server:
        assert route(server, "anthropic", "anthropic:other")[1].tier == "deep"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("deep, I think", errors.InvalidReplyError),
        ('{"tier": {"fast": 100}}', errors.InvalidReplyError),
        (Failure("overloaded-429"), errors.QuotaError),
        (Failure("quota"), errors.QuotaError),
        (Failure("auth"), errors.ConfigError),
    ],
)
def test_faults_reach_the_caller(reply, error):
    with Provider([reply]) as server, pytest.raises(error):
        route(server)
    assert len(server.requests) == 1


def test_overload_falls_back_and_a_long_state_is_asked_again():
    with Provider([Failure("overloaded"), Failure("context"), json.dumps(ANSWER)]) as server:
        assert [route(server)[1].reason for _ in range(2)] == ["unavailable", "selected"]
    assert "left_out" in server.requests[-1].texts[0]
