"""From outcomes to a stopped arm, by the two ways that need nobody to look."""

import json
import time

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from gearshift.ledger import Ledger, record_check, recorded_thread
from gearshift.web import outcomes
from tests.ledger.common import cli, configured, step


@pytest.fixture
def harmed():
    router = configured('[experiments.x]\nmetric = "check"\nmaturity_days = 0\narms = { router = {}, cheapest = {} }')
    for number in range(300):
        thread = recorded_thread(router, str(number))
        record_check(thread, step(thread).reason != "experiment" and number % 10 > 0)
    return router


def test_sync_stops_a_harmful_arm(harmed):
    assert list(json.loads(cli("outcomes", "sync", "--json").stdout)["stopped"]) == ["cheapest"]
    assert {harmed.thread().assignment.arm for _ in range(30)} == {"router"}


def test_an_outcome_over_http_stops_a_harmful_arm(harmed, monkeypatch):
    monkeypatch.setattr(outcomes, "GUARD_DELAY", 0)
    app = FastAPI()
    app.include_router(outcomes.routes(harmed.config))
    TestClient(app).post("/v1/metrics", json={"thread": "1", "name": "check", "value": 0})
    deadline = time.monotonic() + 60
    with Ledger.open() as ledger:
        while "cheapest" not in ledger.stopped("x"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
