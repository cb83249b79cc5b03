import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pytest import approx

from gearshift.errors import ConfigError, InputError
from tests.experiments.common import arm, from_csv, open_swe, text
from tests.ledger.common import cli


def test_the_known_answer(gearshift):
    Path("t.csv").write_text(text(open_swe()))
    found = json.loads(gearshift("experiment", "report", "--csv", "t.csv", "--control", "strongest", "--json").stdout)
    merged, opened = found["metrics"].values()
    assert (merged["treatment"], merged["control"]) == approx((0.292, 0.273), abs=5e-4)
    assert (merged["p_value"], opened["p_value"]) == approx((0.49, 0.82), abs=5e-3)
    assert merged["interval"] == approx([-0.037, 0.076], abs=1e-3)
    assert (found["verdict"], found["cheaper"], found["warnings"]) == ("unknown", True, [])
    assert found["summary"].startswith("Not known yet")
    assert "about 17,000 more threads" in found["summary"]


@pytest.mark.parametrize(
    ("treatment", "options", "verdict", "opening"),
    [
        ((10_000, 2800, 0.5), [], "not_worse", "Cheaper and not worse"),
        ((10_000, 2800, 2), [], "not_worse", "Not worse, but dearer"),
        ((10_000, 2800, 1), [], "not_worse", "Not worse, not shown cheaper"),
        ((10_000, 2800), ["--margin", "0.01"], "unknown", "Not known yet"),
        ((200, 28), [], "worse", "Worse"),
        ((200, 28), ["--lower-is-better"], "not_worse", "Not worse"),
        ((5, 5), [], "unknown", "Not known yet"),
        ((1, 0), [], "unknown", "Not known yet"),
    ],
)
def test_verdicts(treatment, options, verdict, opening):
    found = from_csv(arm("router", *treatment) + arm("strongest", 10_000, 2800), *options)
    assert found["verdict"] == verdict
    assert found["summary"].startswith(opening)


def test_a_spreadsheets_file_gives_the_same_report():
    rows = open_swe()
    clean = from_csv(rows)
    random.Random(0).shuffle(rows)
    lines = [
        f"{row['thread']};{row['arm'].upper() if n == 9 else row['arm']} ;{row['cost']} €;".replace(".", ",")
        + f"{'Yes' if row['merged'] else 'no'};{bool(row['opened'])};"
        for n, row in enumerate(rows)
    ]
    saved = "\n".join(["Routing test;;;;;", "", "Thread ID;Arm;Cost (EUR);Merged?;Opened;", *lines, "Total;;700;;;"])
    assert from_csv(saved) == clean


def test_costs_tiers_ratings_and_comments():
    table = """thread,arm,cost,merged,tier,latency,rating,comment,notes
        a,router,1,2,fast,10,up,,see me
        b,router,2,0,Fast,20,down,"Wrong\x1b[2J file",
        c,router,9,1,deep,,,,
        d,router,,0,deep,40,,,
        e,strongest,4,0,deep,30,up,,
    """
    found = from_csv(table)
    router = found["arms"]["router"]
    assert {name: cost["value"] for name, cost in router["cost"].items()} == {
        "median": 2,
        "mean": 4,
        "p90": approx(7.6),
    }
    assert (router["cost_per_merged_pr"], found["arms"]["strongest"]["cost_per_merged_pr"]) == (4, None)
    assert router["tiers"]["fast"] == {"threads": 2, "share": 0.5, "median_cost": 1.5, "median_seconds": 15}
    assert {n: m["treatment"] for n, m in found["metrics"].items()} == {
        "merged": 0.5,
        "merged_prs": 0.75,
        "rating": 0.5,
    }
    assert "column notes is not read" in found["warnings"][0]
    assert "1 of 4 threads in router is unknown" in found["warnings"][1]
    shown = cli("experiment", "report", "--csv", "t.csv", "--control", "STRONGEST").stdout
    assert "b (router, thumbs down): Wrong[2J file" in shown


def test_an_uneven_split_is_a_warning_unless_it_was_meant():
    rows = arm("router", 900, 250) + arm("strongest", 100, 28)
    assert "the split is off" in from_csv(rows)["warnings"][0]
    assert from_csv(rows, "--split", "router=90,strongest=10")["warnings"] == []


@pytest.mark.parametrize("outcome", [{"merged": ""}, {"merged": 0, "opened": 0}])
def test_with_no_pull_requests_the_merge_rate_is_unknown(outcome):
    found = from_csv([row | outcome for row in open_swe()])
    assert (found["verdict"], found["metrics"]["merged"]["control"]) == ("unknown", None)


def test_nothing_merged_in_either_arm_proves_nothing():
    assert from_csv(arm("router", 2000, 0) + arm("strongest", 2000, 0))["verdict"] == "unknown"


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%d %b %Y %H:%M"])
def test_young_threads_are_left_out_whether_or_not_they_merged(form):
    old, young = ({"started": (datetime.now(UTC) - timedelta(days)).strftime(form)} for days in (3.1, 2.9))
    rows = [row | old for row in open_swe()]
    rows += [row | young | {"thread": f"new{n}"} for n, row in enumerate(arm("router", 50, 2, opened=9))]
    found = from_csv(rows)
    assert (found["metrics"]["merged"]["treatment"], found["arms"]["router"]["too_young"]) == (145 / 496, 50)
    assert from_csv(rows, "--maturity-days", "0")["metrics"]["merged"]["treatment"] == 147 / 546


def test_users_who_stay_in_one_arm_are_the_unit():
    rows = arm("router", 1000, 200) + arm("strongest", 1000, 300)
    by_user = [row | {"user": n // 50} for n, row in enumerate(rows)]
    found = from_csv(by_user)
    assert (found["unit"], found["arms"]["router"]["units"], found["verdict"]) == ("user", 20, "unknown")
    assert found["metrics"]["merged"]["p_value"] == approx(0.47, abs=0.03)  # as 4 of 20 against 6 of 20
    assert from_csv(by_user, "--unit", "thread")["verdict"] == "worse"
    assert from_csv([row | {"user": n % 50} for n, row in enumerate(rows)])["unit"] == "thread"


def test_further_arms_get_their_own_verdicts_and_widen_the_interval():
    found = from_csv(open_swe() + arm("cheapest", 450, 50, opened=60))
    assert [(c["treatment"], c["verdict"]) for c in (found, *found["others"])] == [
        ("router", "unknown"),
        ("cheapest", "worse"),
    ]
    alone = from_csv(open_swe())
    assert found["metrics"]["merged"]["anytime_interval"][0] < alone["metrics"]["merged"]["anytime_interval"][0]


def test_a_metric_that_is_a_mean():
    rows = [row | {"Review Score": n % 5 + (row["arm"] != "router")} for n, row in enumerate(open_swe())]
    found = from_csv(rows, "--metric", "Review Score", "--margin", "0.5")
    assert (found["verdict"], found["metrics"]["review_score"]["difference"]) == ("worse", approx(-1, abs=0.02))


def test_a_repeated_row_counts_once():
    found = from_csv(open_swe() * 2)
    assert (found["arms"]["router"]["threads"], found["warnings"]) == (496, ["973 repeated rows were counted once"])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("", [], "no rows"),
        ("a,router,1,1\na,strongest,1,0", [], "line 3: thread 'a' is also on an earlier line"),
        ("a,router,1,1\nb,,1,0", [], "line 3: the arm is empty"),
        ("a,router,1,1\n,strongest,1,0", [], "line 3: the thread is empty"),
        ("a,router,-1,1", [], "line 2: cost '-1' is not from 0"),
        ("a,router,1,1\nb,strongest,free,0", [], "line 3: cost 'free' is not a number"),
        ("a,router,1,perhaps", [], "line 2: merged 'perhaps'"),
        ("a,router,1,1\nb,strongest,1,", [], "only ever true or empty"),
        ("a,router,1,1\nb,control,1,0", [], "the control 'strongest' is not an arm; use one of router, control"),
        ("a,strongest,1,1", [], "needs a second arm"),
        ("a,router,1,1\nb,strongest,1,0", ["--metric", "csat"], "has no metric csat; it has merged"),
        ("a,router,1,1\nb,strongest,1,0", ["--margin", "2"], "0.02 is 2 points"),
        ("a,router,1,1\nb,strongest,1,0", ["--margin", "nan"], "the margin is nan"),
        ("a,router,1,1\nb,strongest,1,0", ["--split", "90/10"], "router=90,strongest=10"),
        ("a,router,1,1\nb,strongest,1,0", ["--unit", "user"], "no column named user"),
    ],
)
def test_bad_input_is_explained(rows, options, message):
    with pytest.raises((InputError, ConfigError), match=message):
        from_csv(f"thread,arm,cost,merged\n{rows}\n", *options)
