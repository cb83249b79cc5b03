import time
from collections import Counter
from pathlib import Path

import pytest

from gearshift import Router, stops
from gearshift.config import load_config
from gearshift.config.trust import trust
from gearshift.errors import ConfigError
from gearshift.ledger import Ledger, recorded_thread, schema
from gearshift.routing.experiments import Arm, Experiment
from tests.ledger.common import configured, rows, step

OTHER = '[experiments.x.arms]\nrouter = {}\nother = { config = "other.toml" }'
IDS = [str(number) for number in range(4_000)]


def in_arm(router, arm):
    return next(id for id in IDS if router.trial.experiment.draw(id) == arm)


def test_the_split_is_as_declared_and_depends_on_the_salt_only():
    arms = [Arm("a", 90), Arm("b", 10)]
    drawn = [Experiment("x", arms, "a").draw(id) for id in IDS]
    assert Counter(drawn)["b"] == pytest.approx(400, abs=57)  # three standard deviations
    assert [Experiment("x", arms[::-1], "a").draw(id) for id in IDS] == drawn
    salted = [Experiment("x", arms, "a", salt="again").draw(id) for id in IDS]
    assert Counter(zip(drawn, salted, strict=True))["b", "b"] == pytest.approx(40, abs=19)


def test_assignment_is_the_same_in_every_process_and_version():
    router = configured("[experiments.x]")
    assert "".join(router.thread(id).assignment.arm[0] for id in IDS[:6]) == "rrsrsr"


def test_a_fixed_arm_is_final_and_the_decider_is_not_asked(database):
    router = configured("[experiments.x]")
    fixed, routed = (in_arm(router, arm) for arm in ("strongest", "router"))
    route = step(recorded_thread(router, fixed))
    assert (route.tier, route.reason, router.asker.decider.states) == ("deep", "experiment", [])
    assert step(recorded_thread(router, routed)).reason == "selected"
    assert step(recorded_thread(router, "pinned", pin="fast")).reason == "pinned"
    assert {*rows(schema.threads, "id", "experiment", "arm", "unit")} == {
        (fixed, "x", "strongest", fixed),
        (routed, "x", "router", routed),
        ("pinned", None, None, None),
    }
    assert step(configured("[experiments.x]", experiments=False).thread(fixed)).reason == "selected"


def test_lifting_a_pin_goes_back_to_the_arm():
    router = configured("[experiments.x]")
    thread = router.thread(in_arm(router, "strongest"))
    thread.pin("fast")
    assert step(thread).tier == "fast"
    thread.pin(None)
    assert step(thread).reason == "experiment"


def test_a_users_threads_share_an_arm():
    router = configured('[experiments.x]\nunit = "user"')
    arms = [{router.thread(user=user).assignment.arm for _ in range(10)} for user in IDS[:20]]
    assert {frozenset(found) for found in arms} == {frozenset(["router"]), frozenset(["strongest"])}
    assert (router.thread("t", user="u").assignment.unit, router.thread("v").assignment.unit) == ("u", "v")


@pytest.mark.parametrize("arm", ["router", "other"])
def test_subagents_and_rebuilt_threads_keep_another_routers_arm(arm):
    Path("other.toml").write_text('[tiers.solo]\nmodel = "test:solo"')
    router = configured(OTHER)
    parent = recorded_thread(router, in_arm(router, arm))
    tier = step(parent).tier
    assert tier == {"router": "fast", "other": "solo"}[arm]
    assert {step(recorded_thread(router, id, parent=parent)).tier for id in IDS[100:110]} == {tier}
    for salt in "abcd":
        rebuilt = recorded_thread(configured(f'[experiments.x]\nsalt = "{salt}"\n{OTHER}'), parent.id)
        rebuilt.restore(parent.save())
        assert (step(rebuilt).tier, rebuilt.memory.steps) == (tier, 2)
    assert rows(schema.threads, "arm") == [(arm,)]


def test_a_thread_from_before_the_experiment_does_not_join_it():
    router = configured("[experiments.x]")
    before = configured("").thread(in_arm(router, "strongest"))
    step(before)
    thread = recorded_thread(router, before.id)
    thread.restore(before.save())
    assert (step(thread).reason, rows(schema.threads, "arm")) == ("selected", [(None,)])


def test_a_stopped_arm_gets_no_new_threads_until_it_is_resumed():
    router = configured("[experiments.x.arms]\nrouter = {}\ncheapest = {}", "deep")
    id = in_arm(router, "cheapest")
    with Ledger.open() as ledger:
        ledger.stop_arm("x", "cheapest", "harm")
        assert ledger.stopped("x") == {"cheapest": "harm"}
        assert step(recorded_thread(router, id)).tier == "deep"
        step(recorded_thread(router, in_arm(router, "router")))
        assert rows(schema.threads, "arm") == [(None,), (None,)]  # there is nothing left to compare them with
        ledger.resume_arm("x", "cheapest")
    assert step(recorded_thread(router, id)).reason == "experiment"


def test_with_three_arms_the_other_two_go_on():
    experiment = Experiment("x", [Arm("a"), Arm("b"), Arm("c")], "a")
    for id in IDS[:50]:
        drawn, given = experiment.draw(id), experiment.assign(id, stopped={"c"})
        assert (given.arm, given.unit) == (("a", None) if drawn == "c" else (drawn, id))


def test_a_stop_reaches_routers_on_other_machines(postgres, monkeypatch, tmp_path):
    monkeypatch.setattr(stops, "INTERVAL", 0.01)
    monkeypatch.setattr(stops, "PATIENCE", 60)
    running = configured("[experiments.x]")
    id = in_arm(running, "router")
    assert recorded_thread(running, id).assignment.arm == "router"
    monkeypatch.setenv("GEARSHIFT_HOME", str(tmp_path / "second"))
    with Ledger.open() as ledger:
        ledger.stop_arm("x", "router")
    monkeypatch.setenv("GEARSHIFT_HOME", str(tmp_path / "third"))
    assert configured("[experiments.x]").thread(id).assignment.arm == "strongest"  # its very first thread
    deadline = time.monotonic() + 60
    while recorded_thread(running, id).assignment.arm == "router":
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("toml", "control"),
    [
        ("[experiments.x]", "strongest"),
        ("[experiments.x.arms]\ncheapest = {}\nrouter = {}", "router"),
        ("[experiments.x.arms]\nnew = {}\nold = { tier = 'deep' }", "old"),
    ],
)
def test_the_control_is_the_safer_arm(toml, control):
    assert configured(toml).trial.experiment.control == control


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[experiments.x.arms.a]", "at least two arms"),
        ("[experiments.x.arms]\na = { share = 10 }\nb = {}", "every arm a share"),
        ("[experiments.x.arms]\na = { share = 0 }\nb = { share = 1 }", "greater than 0"),
        ("[experiments.x.arms]\na = { tier = 'huge' }\nb = {}", "use one of fast, deep, cheapest, strongest"),
        ("[experiments.x]\ncontrol = 'c'", "use one of router, strongest"),
        ("[experiments.x]\n[experiments.y]", "one experiment runs at a time"),
        ("[experiments.x]\nunits = 'user'", "did you mean unit"),
        (OTHER, "which is not a file"),
    ],
)
def test_a_wrong_experiment_is_explained(toml, message):
    with pytest.raises(ConfigError, match=message):
        configured(toml)


def test_another_routers_file_needs_the_same_consent():
    risky = '[tiers.solo]\nmodel = "openai-chat:m"\nbase_url = "http://127.0.0.1:1/v1"\napi_key_env = "{}"'
    Path("other.toml").write_text(risky.format("MY_KEY"))
    with pytest.raises(ConfigError, match=r"other\.toml.*sends the key in MY_KEY.*gearshift trust"):
        configured(OTHER)
    assert Router.load("gearshift.toml").trial.routers
    trust(load_config())
    assert configured(OTHER).trial.routers
    Path("other.toml").write_text(risky.format("ANOTHER_KEY"))
    with pytest.raises(ConfigError, match="ANOTHER_KEY"):
        configured(OTHER)
