import time

import pytest
from pytest import approx

from gearshift import ledger
from gearshift.analysis.experiments import guard
from gearshift.errors import ConfigError
from gearshift.ledger import Ledger, schema
from tests.experiments.common import arm, from_csv, open_swe, report
from tests.ledger.common import DAY, cli, configured, step


def store(rows, age=30, days_to_merge=1):
    started = time.time() - age * DAY
    threads = [
        {**row, "id": row["thread"], "experiment": "x", "unit": row.get("user", row["thread"]), "started_at": started}
        for row in rows
    ]
    pulls = [
        {"id": row["thread"], "thread": row["thread"], "pull_request": row["thread"], "repo": "acme/shop"}
        | {"state": "merged" if row["merged"] else "closed", "closed_at": started + days_to_merge * DAY - 1}
        for row in rows
        if row["merged"] or row.get("opened")
    ]
    with Ledger.open() as opened, opened.writing() as connection:
        for table, values in ((schema.threads, threads), (schema.pull_requests, pulls), (schema.links, pulls)):
            if values:
                connection.execute(table.insert(), values)


def test_the_ledger_gives_the_same_report_as_a_csv(database):
    configured("[experiments.x]")
    store(open_swe())
    found, expected = report("x"), from_csv(open_swe())
    assert found["metrics"]["merged_prs"]["treatment"] == 145 / 496
    found["metrics"] = {name: found["metrics"][name] for name in ("merged", "opened")}
    for arms in (found["arms"], expected["arms"]):
        for summary in arms.values():
            summary["cost_per_merged_pr"] = round(summary["cost_per_merged_pr"], 9)
    assert found == expected | {"experiment": "x"}


def test_from_recorded_threads_and_outcomes(database):
    router = configured("[experiments.x]")
    threads = [ledger.recorded_thread(router, str(n)) for n in range(20)]
    for thread in threads:
        step(thread)
    one, two, *_ = routed = [thread for thread in threads if thread.assignment.arm == "router"]
    assert "no pull request is linked" in report()["summary"]
    assert report("--maturity-days", "0")["metrics"]["merged"]["treatment"] is None

    for thread, number in ((one, 1), (one, 2), (two, 2), ("elsewhere", 3)):
        ledger.link_pull_request(thread, f"acme/shop#{number}", "merged")
    ledger.feedback(one, False, "Slow", rater="a")
    ledger.feedback(one, True, rater="b")
    ledger.feedback("elsewhere", True, "Fine")
    ledger.record_metric(two, "csat", 4)
    assert "too young to have merged" in report()["summary"]

    found = report("--maturity-days", "0")
    share = 2 / len(routed)
    expected = {"merged": share, "opened": share, "merged_prs": share, "rating": 0.5, "csat": 4}
    assert {name: metric["treatment"] for name, metric in found["metrics"].items()} == approx(expected)
    assert found["metrics"]["merged"]["control"] == 0
    assert found["comments"] == [{"thread": one.id, "arm": "router", "up": False, "text": "Slow"}]
    assert found["cost_change"]["mean"]["value"] == approx(-0.9)
    assert found["arms"]["router"]["cost_per_merged_pr"] == approx(0.001 * len(routed) / 2)
    assert list(found["arms"]["strongest"]["tiers"]) == ["deep"]


def test_before_any_thread():
    configured("[experiments.x]")
    assert cli("experiment", "report").stdout == "Not known yet: neither arm has any threads.\n"
    with pytest.raises(ConfigError, match="no experiment named 'y' is declared; name one of x"):
        report("y")


def test_the_wait_grows_where_merging_is_slow():
    config = configured("[experiments.x]").config
    store(open_swe(), days_to_merge=10)
    store([row | {"thread": f"new{n}"} for n, row in enumerate(arm("router", 900, 0))], age=5)
    found = report()
    assert (found["maturity_days"], found["metrics"]["merged"]["treatment_threads"]) == (10, 496)
    assert "the split is off" in found["warnings"][0]
    assert guard(config) == {}


def test_assignment_by_user_is_analysed_by_user():
    config = configured('[experiments.x]\nunit = "user"').config
    rows = arm("router", 1000, 200) + arm("strongest", 1000, 300)
    store([row | {"user": f"u{n // 50}"} for n, row in enumerate(rows)])
    found = report()
    assert (found["unit"], found["arms"]["router"]["units"], found["verdict"]) == ("user", 20, "unknown")
    assert guard(config) == {}


@pytest.mark.parametrize("command", ["report", "guard"])
def test_a_harmful_arm_is_ended(database, command):
    router = configured("[experiments.x]")
    store(arm("router", 300, 42) + arm("strongest", 300, 84))
    assert "Worse: for router" in cli("experiment", command).stdout
    assert {router.thread().assignment.arm for _ in range(30)} == {"strongest"}
    assert cli("experiment", "guard").stdout == ""
    assert report()["arms"]["router"]["stopped"]["reason"].startswith("Worse")
    cli("experiment", "resume", "x", "router")
    assert {router.thread().assignment.arm for _ in range(60)} == {"router", "strongest"}


def test_the_guardrail_can_be_turned_off():
    configured("[experiments.x]\nguardrail = false")
    store(arm("router", 300, 42) + arm("strongest", 300, 84))
    found = report()
    assert (found["verdict"], found["arms"]["router"]["stopped"]) == ("worse", None)


def test_trying_out_another_metric_stops_nothing():
    configured("[experiments.x]")
    store(arm("router", 300, 84, opened=90) + arm("strongest", 300, 84, opened=200))
    found = report("--metric", "opened")
    assert (found["verdict"], found["arms"]["router"]["stopped"]) == ("worse", None)


def test_a_stopped_arm_is_compared_with_the_control_of_its_own_time():
    configured("[experiments.x]\nmaturity_days = 0\narms = { router = {}, cheapest = {}, strongest = {} }")
    store(arm("router", 100, 28) + arm("cheapest", 100, 28) + arm("strongest", 100, 28))
    cli("experiment", "stop", "x", "cheapest")
    later = arm("router", 400, 300) + arm("strongest", 400, 300)
    store([row | {"thread": f"later{n}"} for n, row in enumerate(later)], age=-1)
    found = report()
    assert [c["metrics"]["merged"]["control_threads"] for c in (found, *found["others"])] == [500, 100]
    assert found["warnings"] == []
