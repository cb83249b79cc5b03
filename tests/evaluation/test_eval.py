from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearshift.analysis.evaluation.policies import SimulatedCheck, cascade, chosen_cascade, gain_recovered, random_mix
from gearshift.analysis.matrix import read_matrix
from gearshift.errors import ConfigError, InputError
from tests.evaluation.samples import BILLING, configure, learnable, noise, task, write
from tests.servers import SystemOne

FOUR = [task(f"task {a}{b}", small=(a, 1), large=(b, 10)) for a in (0, 1) for b in (0, 1)]


def pair(report, name):
    return pytest.approx((report["policies"][name]["score"], report["policies"][name]["cost"]))


def test_policies_by_hand(run):
    report = run("eval", write(FOUR), "--tiers", "large, small", "--catch", 0.8, "--false-alarm", 0.1, "--json")
    assert report["tiers"] == ["small", "large"]
    assert (pair(report, "small"), pair(report, "large")) == ((0.5, 1), (0.5, 10))
    assert pair(report, "oracle") == (0.75, 3.25)
    assert pair(report, "cascade") == ((0.8 + 0.9 + 1) / 4, 1 + 10 * (0.8 + 0.1) / 2)
    assert pair(report, "cascade-100-0") == (0.75, 6)
    assert report["policies"]["cascade"]["simulated"]
    assert (report["apgr"], report["beats_random"]) == (None, False)


# Every group has the same mean, so drawing whole groups leaves no doubt.
@pytest.mark.parametrize(("options", "bounds"), [([], [0.43, 0.57]), (["--by-group"], [0.5, 0.5])])
def test_a_signal_is_found(run, options, bounds):
    report = run("eval", write(learnable()), "--json", *options)
    assert report["beats_random"]
    assert report["apgr"] == pytest.approx(0.75, abs=0.01)  # the most there is, when half need the strong tier
    assert pair(report, "router") == (1, 0.55)
    assert pair(report, "random") == (0.75, 0.55)
    assert report["policies"]["small"]["score_interval"] == pytest.approx(bounds, abs=0.015)
    # Half of the tasks go to a tier that is always right, so the mix has half of the other's doubt.
    assert report["policies"]["random"]["score_interval"] == pytest.approx([(1 + end) / 2 for end in bounds], abs=0.01)
    assert 0.5 < report["policies"]["large"]["score_interval"][0] < 0.99  # a clean sweep is not certainty


def test_noise_is_not_learnt_even_from_repeats_or_meta(run):
    rows = [{**row, "meta": row["outcomes"], "group": str(row["outcomes"])} for row in noise()] * 2
    shown = run("eval", write(rows), "--max-loss", 0.2, "--plot", "e.png")
    assert "Routing does not beat the random mix" in shown
    assert Path("e.png").read_bytes().startswith(b"\x89PNG")


def test_a_configured_router_is_scored_as_it_stands(run):
    def answer(state, _):
        return {"fast": 0.1, "deep": 0.9} if any(t in str(state) for t in BILLING) else {"fast": 0.9, "deep": 0.1}

    rows = [{**row, "meta": {"hint": "SECRET"}, "group": "SECRET"} for row in learnable()[80:120]]
    with SystemOne(answer) as server:
        decider = f'[decider]\nkind = "systemone"\nbase_url = "{server.url}/v1"\nprice = {{ input = 0, output = 0 }}'
        wary = run("eval", write(rows), "--config", configure(decider), "--json")
        bold = run("eval", write(rows), "--config", configure(f"[router]\nmin_confidence = 0.5\n{decider}"), "--json")
    assert (pair(wary, "router"), pair(bold, "router")) == ((1, 1), (1, 0.55))
    assert wary["apgr"] == bold["apgr"] == pytest.approx(0.75)
    assert len(server.requests) == 80
    assert not any(b"SECRET" in request.raw for request in server.requests)


def test_one_declared_model_is_no_router(run):
    assert run("eval", write(FOUR), "--config", configure('model = "fast"'), "--json")["shares"]["small"] == 1


def test_unknown_costs_stay_unknown(run):
    report = run("eval", write(task(f"t{i}", a=(i % 2, None), b=(1, None)) for i in range(4)), "--json")
    assert {figures["cost"] for figures in report["policies"].values()} == {None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tiers", "small,larg"], "no model named 'larg'; it has large"),
        (["--tiers", "small,small"], "two or more different"),
        (["--by-group"], "needs a `group`"),
        (["--catch", "80"], "shares from 0 to 1"),
        (["--max-loss", "2"], "such as 0.02"),
        (["--plot", "e.gif"], "must end in"),
        (["--out", "m.jsonl"], "go with --live"),
    ],
)
def test_bad_options(run, options, message):
    with pytest.raises(InputError, match=message):
        run("eval", write(FOUR), *options)


def test_tiers_must_match_the_configuration(run):
    with pytest.raises(ConfigError, match="has 2 tiers"):
        run("eval", write([task("x", a=(0, 1), b=(1, 2), c=(1, 3))]), "--config", configure())


def test_a_cascades_tiers_are_chosen_without_the_scored_rows():
    rows = [task(f"t{i}", lucky=(i < 10, 0.01), sound=(i >= 10, 0.02), best=(1, 5)) for i in range(20)]
    first, second = np.arange(10), np.arange(10, 20)
    folds = [(first, second), (second, first)]
    score, _, chains = chosen_cascade(read_matrix(write(rows)), SimulatedCheck(), 0.01, folds)
    assert (chains, score.sum()) == ([["lucky"], ["sound"]], 0)


def test_the_cascades_expectation_matches_drawn_runs():
    random, scores, costs = np.random.default_rng(0), np.array([[0.3, 0.6, 0.9]]), np.array([[1.0, 3, 9]])
    solved = random.random((200_000, 3)) < scores
    accepted = random.random(solved.shape) >= np.where(solved, 0.05, 0.8)
    accepted[:, -1] = True
    last = accepted.argmax(axis=1)
    drawn = solved[np.arange(len(last)), last].mean(), costs.cumsum()[last].mean()
    assert np.ravel(cascade(scores, costs, SimulatedCheck(0.8, 0.05))) == pytest.approx(drawn, rel=0.01)


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=20))
def test_apgr_is_the_area_under_the_recovered_gap(gains):
    gain, count = np.array(gains), len(gains)
    recovered = np.cumsum([0, *gain]) / gain.sum()
    assert gain_recovered(-np.arange(count), gain).sum() / gain.sum() == pytest.approx(np.trapezoid(recovered) / count)
    assert gain_recovered(np.zeros(count), gain).sum() / gain.sum() == pytest.approx(0.5)


@pytest.mark.parametrize(("middle", "expected"), [(0.8, 0.85), (0.5, 0.8)])
def test_the_random_mix_is_the_best_one(middle, expected):
    scores, costs = np.array([[0.5], [middle], [0.9]]), np.array([[0.0], [2], [4]])
    shares = random_mix(scores, costs, np.array([3.0]))
    assert ((shares * scores).sum(), (shares * costs).sum(), shares.sum()) == pytest.approx((expected, 3, 1))
