"""`fit` from threads that were routed, rated and recorded as an application would."""

import random

import pytest
from sqlalchemy import update

from gearshift import Router, Usage
from gearshift.analysis.evaluation.routers import route_all
from gearshift.analysis.fitting.observed import read_observations
from gearshift.errors import InputError
from gearshift.ledger import Ledger, feedback, link_pull_request, record_check, recorded_thread
from gearshift.ledger.schema import threads
from tests.evaluation.samples import BILLING, NEW_BILLING, NEW_STYLING, STYLING, TIERS, configure
from tests.helpers import Scripted, assistant, user


def serve(text, tier, pinned=False, config="own.toml"):
    thread = recorded_thread(Router.load(config, decider=Scripted(tier)), pin=tier if pinned else None)
    thread.route_sync([user(text)])
    thread.record(Usage(1000, 0))
    return thread


def test_tiers_are_compared_on_like_requests(run):
    """The small model mostly got the styling, so its raw rate of success is near 80%. On all work it is 50%."""
    config, draw = configure('model = "deep"'), random.Random(0).random
    for text in (STYLING + BILLING) * 2:
        tier = "fast" if draw() < (0.8 if text in STYLING else 0.2) else "deep"
        record_check(serve(text, tier, pinned=True), tier == "deep" or text in STYLING)
    result = run("fit", "--config", config, "--json")
    assert result["held_out"]["policies"]["fast"]["score"] == pytest.approx(0.5, abs=0.03)
    assert result["held_out"]["policies"]["fast"]["cost"] == pytest.approx(0.001)
    router = Router.load(configure('[decider]\nfitted = "router.json"'))
    assert route_all(router, [NEW_STYLING, NEW_BILLING]).picks.tolist() == [0, 1]


def test_a_tier_gets_no_credit_for_work_it_never_had(run):
    """Every thread on the small model went well, but it was never given billing."""
    config = configure('model = "deep"')
    for number, text in enumerate(STYLING + BILLING):
        record_check(serve(text, "fast" if text in STYLING else "deep"), text in STYLING or number % 3 > 0)
    result = run("fit", "--config", config, "--json")
    assert result["held_out"]["shares"]["fast"] == pytest.approx(0.5, abs=0.02)
    assert any("fast was hardly tried on work like 50%" in note for note in result["held_out"]["notes"])


def test_what_counts_as_enough():
    configure()
    made = {
        text: serve(text, "fast") for text in ["quiet", "up", "down", "merged", "closed", "open", "cross", "failed"]
    }
    feedback(made["up"], True)
    feedback(made["down"], False)
    record_check(made["failed"], False)
    for number, state in enumerate(["merged", "closed", "open"], 1):
        link_pull_request(made[state], f"acme/shop#{number}", state)
    escalated = serve("escalated", "fast")
    route = escalated.route_sync([user("escalated"), assistant("Done."), user("That's wrong, it still doesn't work.")])
    assert route.reason == "escalated"
    feedback(escalated, True)
    serve("on an earlier model", "fast", config=configure(name="old.toml", tiers=TIERS.replace("small", "tiny")))
    with Ledger.open() as ledger:
        with ledger.writing() as connection:
            connection.execute(update(threads).filter_by(id=made["cross"].id).values(frustrated=True))
        seen, notes = read_observations(ledger, Router.load("own.toml").tiers)
    assert {each.request for each in seen if each.enough} == {"quiet", "up", "merged"}
    assert {each.request for each in seen if not each.enough} == {"down", "closed", "cross", "failed", "escalated"}
    assert "1 on models that no tier has" in notes[0]


def test_a_ledger_with_nothing_to_teach(run):
    with pytest.raises(InputError, match="the ledger has 0"):
        run("fit", "--config", configure())
    for text in STYLING[:30]:
        serve(text, "fast")
    with pytest.raises(InputError, match="teaches nothing"):
        run("fit", "--config", "own.toml")


def test_a_score_that_was_never_measured_is_called_assumed(run):
    config = configure()
    for text in STYLING[:20] + BILLING[:20]:
        record_check(serve(text, "fast"), text in STYLING)
    notes = run("fit", "--config", config, "--json")["held_out"]["notes"]
    assert [note.split()[0] for note in notes if "assumed" in note] == ["deep"]
