import hmac
import json
import uuid
from pathlib import Path
from urllib.parse import urlencode

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langsmith import Client, trace, tracing_context, utils

from gearshift import GearshiftError
from gearshift.config import Config, load_config
from gearshift.config.trust import trust
from gearshift.errors import InputError
from gearshift.ledger import (
    Ledger,
    feedback,
    record_check,
    record_metric,
    record_work,
    recorded_thread,
    records,
    schema,
)
from gearshift.ledger.github import SECRET, is_signed
from gearshift.web.outcomes import routes
from tests.ledger.common import Rest, cli, pull, router, rows, step
from tests.servers.script import Raw


@pytest.fixture
def http(monkeypatch):
    monkeypatch.setenv(SECRET, "hush")
    app = FastAPI()
    app.include_router(routes(Config()))
    return TestClient(app)


def test_each_raters_latest_rating_counts_whichever_way_it_comes(database, http):
    late = records.rating("t", True, "stale")
    feedback("t", True, rater="python")
    assert cli("feedback", "t", "DOWN", "-m", "<b>wrong</b> file").exit_code == 0
    for rating in ("up", "down"):
        assert http.post("/v1/feedback", json={"thread": "t", "rating": rating, "rater": "web"}).json()["stored"]
    with Ledger.open() as ledger:
        ledger.write(late)
    expected = [("", False, "<b>wrong</b> file"), ("python", True, None), ("web", False, None)]
    assert rows(schema.ratings, "rater", "up", "comment") == expected


def test_metrics_and_checks(database, http):
    thread = recorded_thread(router(), "t")
    record_check(thread, False)
    record_metric(recorded_thread(router(), parent=thread), "lines", 12)
    cli("outcomes", "check", "t", "passed")
    cli("outcomes", "metric", "t", "delta", "-1.5")
    http.post("/v1/metrics", json={"thread": "t", "name": "csat", "value": 4})
    expected = [("t", "check", 1), ("t", "csat", 4), ("t", "delta", -1.5), ("t", "lines", 12)]
    assert rows(schema.metrics, "thread", "name", "value") == expected


def test_a_pull_requests_state_can_be_given_by_hand(http):
    cli("outcomes", "link", "t", "acme/shop#1", "--state", "merged")
    for id in ("acme/shop#1", "acme/shop#2"):
        http.post("/v1/pull-requests", json={"thread": "u", "pull_request": id})
    assert rows(schema.pull_requests, "id", "state") == [("acme/shop#1", "merged"), ("acme/shop#2", "open")]
    assert len(rows(schema.links)) == 3


def test_bad_outcomes_are_refused(http):
    for wrong in (
        lambda: feedback("t", "down"),
        lambda: feedback(" ", True),
        lambda: feedback("t", True, "x" * 20_001),
        lambda: record_metric("t", "m", float("nan")),
        lambda: record_metric("t", "m", "3"),
        lambda: record_metric("t", "m", 10**400),
        lambda: record_work("t", commits=["abc123"]),
        lambda: record_work("t", branch="b", repo="shop"),
    ):
        with pytest.raises(InputError):
            wrong()
    assert http.post("/v1/feedback", json={"thread": "t", "rating": "meh"}).status_code == 422
    assert http.post("/v1/metrics", json={"thread": "t", "name": "m", "value": "inf"}).status_code == 422
    assert rows(schema.ratings) == rows(schema.metrics) == []


def test_an_unknown_thread_is_pointed_out(gearshift):
    done = gearshift("feedback", "typo", "up", "--json")
    assert json.loads(done.stdout) == {"thread": "typo", "rating": "up", "forwarded": False}
    assert "no thread 'typo' yet" in done.stderr


def deliver(http, payload, secret="hush", event="pull_request", form=False):
    body = (urlencode({"payload": json.dumps(payload)}) if form else json.dumps(payload)).encode()
    headers = {
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
    }
    return http.post("/v1/github", content=body, headers=headers).status_code


def event(state):
    return {"repository": {"full_name": "Acme/Shop"}, "pull_request": pull(7, state, "fix/ü")}


def test_githubs_published_signature():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert is_signed(b"Hello, World!", signature, "It's a Secret to Everybody")
    assert not is_signed(b"Hello, World!", "sha256=é", "It's a Secret to Everybody")


@pytest.mark.parametrize("form", [False, True])
def test_the_webhook_takes_deliveries_twice_and_out_of_order(http, form):
    assert [deliver(http, event(state), form=form) for state in ("merged", "open", "merged", "open")] == [200] * 4
    record_work("t", branch="fix/ü", repo="acme/shop")
    assert rows(schema.pull_requests, "id", "state") == [("acme/shop#7", "merged")]
    assert rows(schema.links) == [("t", "acme/shop#7")]


def test_the_webhook_takes_nothing_else(http, monkeypatch):
    assert deliver(http, event("merged"), secret="guess") == 401
    assert http.post("/v1/github", json=event("merged")).status_code == 401
    assert deliver(http, {"zen": "hi"}, event="ping") == 200
    assert deliver(http, {"pull_request": 3}) == 422
    monkeypatch.delenv(SECRET)
    assert deliver(http, event("merged"), secret="") == 503
    assert rows(schema.pull_requests) == []


class LangSmith(Rest):
    project = str(uuid.uuid4())

    def __init__(self):
        super().__init__()
        self.feedback, self.refuses = {}, False

    def respond(self, method, request):
        if self.refuses:
            return Raw(403, {"detail": "Forbidden"})
        match method, request.path.split("/")[1:]:
            case "GET", ["sessions"]:
                assert self.query["name"] == "shop"
                return Raw(200, [{"id": self.project, "tenant_id": self.project, "reference_dataset_id": None}])
            case "POST", ["feedback"] if request.body["id"] in self.feedback:
                return Raw(409, {"detail": "exists"})
            case "POST", ["feedback"]:
                self.feedback[request.body["id"]] = request.body
            case "PATCH", ["feedback", id]:
                self.feedback[id] |= request.body
        return Raw(200, {})


@pytest.fixture
def langsmith(monkeypatch):
    with LangSmith() as server:
        monkeypatch.setenv("LANGSMITH_ENDPOINT", server.url)
        monkeypatch.setenv("LANGSMITH_API_KEY", "ls-0123456789")
        utils.get_env_var.cache_clear()
        with tracing_context(enabled="local"), trace("agent", project_name="shop", client=Client()) as run:
            step(recorded_thread(router(), "t"))
        server.trace = str(run.trace_id)
        yield server
    utils.get_env_var.cache_clear()


def test_a_rating_goes_to_the_trace_that_the_thread_ran_in(langsmith):
    cli("feedback", "t", "up")
    assert langsmith.feedback == {}
    for rating in ("up", "down"):
        cli("feedback", "t", rating, "-m", "because", "--langsmith")
    [sent] = langsmith.feedback.values()
    assert (sent["run_id"], sent["session_id"]) == (langsmith.trace, langsmith.project)
    assert (sent["key"], sent["score"], sent["comment"]) == ("user_rating", 0, "because")


def test_a_found_file_forwards_only_with_consent(langsmith, caplog):
    Path("gearshift.toml").write_text("[outcomes]\nlangsmith = true")
    feedback("t", True)
    assert langsmith.feedback == {}
    assert "gearshift trust" in caplog.text
    trust(load_config())
    feedback("t", True)
    assert len(langsmith.feedback) == 1


def test_a_rating_is_kept_when_langsmith_refuses(langsmith):
    langsmith.refuses = True
    with pytest.raises(GearshiftError, match="recorded, but was not sent") as caught:
        cli("feedback", "t", "up", "--langsmith")
    assert "ls-0123456789" not in str(caught.value)
    assert rows(schema.ratings, "up") == [(True,)]
