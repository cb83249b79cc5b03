"""The System One endpoint, with its real clients and the local decider."""

import json
from pathlib import Path

import httpx2
import pytest
import typesafe_sdk
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_typesafe import Choice, TypeSafeClassifier
from langchain_typesafe.experimental.middleware import ModelChoice, ModelRouterMiddleware
from typer.testing import CliRunner

from gearshift import Router, SystemOneDecider
from gearshift.cli import build
from gearshift.config import Config, load_config
from gearshift.routing.steps import steps_of
from gearshift.routing.tiers import DEFAULT_TIERS
from gearshift.web import systemone
from gearshift.web.app import create_app
from tests.helpers import EASY, EVERYDAY, HARD, assistant, shell, user
from tests.web.serving import served

pytestmark = pytest.mark.filterwarnings("ignore:.*in beta")
THREE = {tier.name: tier.criteria for tier in DEFAULT_TIERS}
TWO = {"deep": "Reasoning or repairs", "fast": "Routine tool use"}
WHICH = "Which model should take the next step?"


@pytest.fixture(scope="module")
def client():
    with served(create_app(Config())) as url, httpx2.Client(base_url=url, timeout=60) as client:
        yield client


def post(client, state, criteria=THREE, instructions=WHICH, **question):
    questions = {"q": {"type": "choice", "instructions": instructions, "criteria": criteria, **question}}
    return client.post("/v1/systemone", content=json.dumps({"model": "auto", "state": state, "questions": questions}))


def answer(client, state, *question):
    response = post(client, state, *question)
    assert response.status_code == 200, response.text
    return response.json()["answers"]["q"]


def outpost(request, results=()):
    messages = [{"role": "user", "content": [{"type": "text", "text": request}]}]
    for number, result in enumerate(results):
        call = {"type": "tool-call", "id": f"c{number}", "name": "run_tests", "input": {"attempt": number}}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "user", "content": [{"type": "tool-result", "callId": call["id"], **result}]})
    return {"system": HARD * 50, "step": len(results) + 1, "model": {"name": "x"}, "tools": [], "messages": messages}


@pytest.mark.parametrize("compression", [False, "zstd"])
def test_the_official_sdk_reads_a_long_state_to_its_end(client, compression):
    sent = []
    http = httpx2.Client(event_hooks={"request": [sent.append]})
    history = [user(EASY), *(m for n in range(100) for m in shell(f"cat f{n}", "x = 1\n" * 300)), assistant("Done.")]
    question = typesafe_sdk.Choice(instructions=WHICH, criteria=THREE)
    with typesafe_sdk.TypeSafeClient(
        api_key="none", base_url=str(client.base_url), compression=compression, http_client=http
    ) as sdk:
        reply = sdk.system_one([*history, user(HARD)], {"tier": question})
        assert [model.name for model in sdk.models.list().models] == [reply.model] == ["gearshift-local"]
    assert (reply.answers["tier"].choice, reply.usage.input_tokens > 40_000) == ("performance", True)
    assert sent[0].headers.get("content-encoding") == (compression or None)


async def test_open_swes_classifier_gets_a_confident_answer(client):
    classifier = TypeSafeClassifier(model="jev-1.13.0", api_key="none", base_url=str(client.base_url))
    for task, tier in zip((EASY, EVERYDAY, HARD), THREE, strict=True):
        reply = await classifier.ainvoke(
            {"state": task, "questions": {"route": Choice(instructions=WHICH, criteria=THREE)}}
        )
        assert (reply.choices["route"].choice, reply.choices["route"].confidence >= 0.6) == (tier, True)


def test_langchains_own_router_middleware_can_point_at_it(client, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "none")
    monkeypatch.setenv("TYPESAFE_BASE_URL", str(client.base_url))
    choices = {name: ModelChoice(FakeListChatModel(responses=[name]), criteria) for name, criteria in TWO.items()}
    middleware = ModelRouterMiddleware(choices=choices, instructions="Choose the least costly model.")
    agent = create_agent(choices["deep"].model, middleware=[middleware])
    assert [agent.invoke({"messages": [user(text)]})["messages"][-1].text for text in (EASY, HARD)] == ["fast", "deep"]


@pytest.mark.parametrize("state", ["full", "focused"])
def test_gearshift_gets_the_routes_that_it_would_get_alone(client, state):
    remote = Router(decider=SystemOneDecider(str(client.base_url), "auto"), state=state)
    stalled = [user(EASY), *(m for _ in range(3) for m in shell("pytest", "1 failed", 1))]
    approved = [user(HARD), assistant("I would add a sequence."), user("yes, go on")]
    for messages in ([user(EASY)], [user(EVERYDAY), *shell("ls")], approved, stalled):
        threads = remote.thread(), Router().thread()
        for seen, _ in steps_of([*messages, assistant("Done.")]):
            assert len({thread.route_sync(seen).tier for thread in threads}) == 1


@pytest.mark.parametrize(
    "shape",
    [
        user,
        outpost,
        lambda text: [{"role": "system", "content": HARD}, user(text), user("<system-reminder>Hi</system-reminder>")],
        lambda text: [{"type": "human", "content": text}],
        lambda text: {"task": text, "last_tool": "ls"},
        lambda text: {"history": [{"system": HARD}], "text": text, "done": [{"tool_call": {"name": "ls", "args": {}}}]},
    ],
)
def test_every_shape_of_state_gives_the_requests_own_answer(client, shape):
    assert [answer(client, shape(text)) for text in (EASY, HARD)] == [answer(client, text) for text in (EASY, HARD)]


def test_a_stall_moves_the_answer_up_until_it_ends(client):
    failed, passed = {"content": "", "isError": True}, {"content": "ok", "isError": False}
    runs = [[failed] * 2, [failed] * 3, [*[failed] * 3, passed], [failed] * 3, [failed] * 2]
    answers = [answer(client, outpost(EASY, results), TWO) for results in runs]
    assert [a["choice"] for a in answers] == ["fast", "deep", "fast", "deep", "fast"]
    assert (answers[1]["confidence"], answers[1]["probabilities"]) == (
        pytest.approx(1),
        {"deep": pytest.approx(1), "fast": 0},
    )
    assert answers[3:] == answers[1::-1]


def test_a_running_thread_is_read_only_where_it_is_new(client, monkeypatch):
    messages = [user(EVERYDAY), *shell("ls"), *shell("pwd")]
    answer(client, messages)
    seen, read = [], systemone.read
    monkeypatch.setattr(systemone, "read", lambda raw: seen.append(raw) or read(raw))
    answer(client, [*messages, *(new := shell("date"))])
    assert seen == new


@pytest.mark.parametrize(
    ("criteria", "cheapest", "strongest"),
    [
        ({"heavy": None, "light": None, "middle": None}, "light", "heavy"),
        (["POWERFUL", "FastModel"], "FastModel", "POWERFUL"),
        ({"a": "Complex debugging, not simple edits", "b": {"for": "Simple look-ups"}}, "b", "a"),
        ({"gpt-6-astra": "", "gpt-5.6-luna": ""}, "gpt-5.6-luna", "gpt-6-astra"),
    ],
)
def test_options_are_ranked_whatever_their_order(client, criteria, cheapest, strongest):
    answers = [answer(client, text, criteria) for text in (EASY, HARD)]
    assert [a["choice"] for a in answers] == [cheapest, strongest]
    assert list(answers[0]["probabilities"]) == list(criteria)


@pytest.mark.parametrize(
    ("state", "question", "why"),
    [
        (EASY, {"type": "noul"}, 'only "type": "choice"'),
        (EASY, {"type": "score", "criteria": ["low", "high"]}, 'only "type": "choice"'),
        (
            EASY,
            {"criteria": {"billing": "Invoices", "sales": "Quotes"}, "instructions": "Route it."},
            "not a choice between",
        ),
        (EASY, {"criteria": ["low", "high"], "instructions": "How urgent is the ticket?"}, "not a choice between"),
        (EASY, {"criteria": {"red": "One", "blue": "Other"}}, "nothing says how strong a model 'red' is"),
        (EASY, {"criteria": ["fast", "cheap"]}, "unclear which of"),
        (EASY, {"criteria": list("abcdef")}, "2 to 5 tiers"),
        (EASY, {"criteria": {"fast": "x" * 5_000, "deep": ""}}, "at most 4,000"),
        (EASY, {"criteria": "fast or deep"}, "must map"),
        (" ", {}, "empty"),
        (None, {}, "empty"),
        ({"system": HARD, "messages": []}, {}, "empty"),
        ([{"role": "narrator", "content": "x"}], {}, "message 1: unknown role"),
        pytest.param(["x"] * 20_001, {}, "20,000 messages", id="too many messages"),
    ],
)
def test_what_it_cannot_answer_is_a_422_that_says_why(client, state, question, why):
    response = post(client, state, **question)
    assert (response.status_code, why in response.json()["detail"]) == (422, True), response.text


def test_a_body_that_is_no_request_is_refused(client):
    bodies = [b"{", b"\xff", b"[" * 100_000, b"[]", b'{"state": "x", "questions": {}}']
    assert [client.post("/v1/systemone", content=body).status_code for body in bodies] == [400, 400, 400, 422, 422]


KEYS = "role content type text name id input tool_calls function arguments messages task tool_call source callId"
WORDS = st.sampled_from(
    ["user", "assistant", "tool", "text", "tool-call", "tool-result", "\ud800", "", 1, None, [], {}]
)
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner))
CALLS = st.builds(lambda name: [user("x"), {"tool_call": {"name": name}}, {"tool_return": {"name": name}}], VALUES)


@settings(max_examples=150)
@given(state=VALUES | CALLS | st.lists(st.fixed_dictionaries({"role": WORDS, "content": VALUES})))
def test_no_state_is_a_server_error(client, state):
    assert post(client, state).status_code in (200, 422)


def test_the_configured_tiers_give_their_order_and_examples(tmp_path):
    (tmp_path / "own.toml").write_text(
        f'[tiers.wren]\nmodel = "a:b"\n[tiers.condor]\nmodel = "a:c"\nexamples = ["{EASY}"]\n'
    )
    with served(create_app(load_config(tmp_path / "own.toml"))) as url, httpx2.Client(base_url=url) as client:
        choices = [answer(client, text, ["condor", "wren"], None)["choice"] for text in ("list the git branches", EASY)]
    assert choices == ["wren", "condor"]


def test_a_fitted_router_answers_for_its_own_tiers():
    # The reverse of what the local decider believes: only the strong model gets the typos right.
    rows = [(f"{text} ({n})", score) for n in range(60) for text, score in ((EASY, 0), (HARD, 1))]
    outcomes = [{"fast": {"score": score, "cost": 1}, "deep": {"score": 1, "cost": 9}} for _, score in rows]
    matrix = [{"id": n, "prompt": text, "outcomes": outcomes[n]} for n, (text, _) in enumerate(rows)]
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, matrix)))
    Path("own.toml").write_text(
        '[decider]\nfitted = "router.json"\n[tiers.fast]\nmodel = "a:b"\n[tiers.deep]\nmodel = "a:c"\n'
    )
    fit = CliRunner().invoke(build(["fit"]), ["fit", "runs.jsonl", "--tiers", "fast,deep", "--config", "own.toml"])
    assert fit.exit_code == 0, (fit.output, fit.exception)
    with served(create_app(load_config("own.toml"))) as url, httpx2.Client(base_url=url, timeout=60) as client:
        replies = [post(client, f"{EASY} (7)", criteria).json() for criteria in (TWO, ["light", "heavy"])]
    answers = [(reply["model"], reply["answers"]["q"]["choice"]) for reply in replies]
    assert answers == [("gearshift-fitted", "deep"), ("gearshift-local", "light")]
