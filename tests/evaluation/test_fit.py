import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gearshift import Router
from gearshift.analysis.evaluation.routers import route_all, route_by
from gearshift.analysis.fitting.learning import Plan, learn, read_all
from gearshift.analysis.fitting.regression import _flatten, _forest
from gearshift.analysis.matrix import read_matrix
from gearshift.deciders.fitted import VERSION, Fitted, Forest
from gearshift.errors import ConfigError, InputError
from tests.evaluation.samples import (
    BILLING,
    NEW_BILLING,
    NEW_STYLING,
    STYLING,
    configure,
    learnable,
    noise,
    task,
    write,
)
from tests.helpers import lines

KEPT = Path(__file__).parent / "routers"


def using(file, **options):
    return configure(f"[decider]\nfitted = {json.dumps(str(file))}", **options)


def tiers_for(config, *texts):
    return route_all(Router.load(config), texts).picks.tolist()


def test_fit_then_route_then_fail_to_do_better(run):
    config = using("router.json")
    result = run("fit", write(learnable()), "--config", config, "--json")
    assert (result["written"], result["fitted"]["score"]) == (True, 1)
    assert tiers_for(config, NEW_STYLING, NEW_BILLING) == [0, 1]
    written = Path("router.json").read_text()
    assert "invoice" not in written

    assert "does not beat the present router" in run("fit", "matrix.jsonl", "--config", config, status=1)
    assert Path("router.json").read_text() == written
    assert "100% of those that the router was fitted on" in run("eval", "matrix.jsonl", "--config", config)


def test_noise_writes_nothing(run):
    run("init")  # three tiers, where the matrix has two
    result = run("fit", write(noise()), "--json", status=1)
    assert "does not beat the random mix" in result["reason"]
    assert not Path("router.json").exists()


def test_three_tiers_route_from_the_file_as_they_were_scored():
    rows = [
        task(text, small=(text in STYLING, 0.1), mid=(text in STYLING or "invoice" in text, 0.3), large=(1, 1))
        for text in STYLING + BILLING
    ]
    matrix = read_matrix(write(rows))
    fitted = learn(matrix, features := read_all(matrix.prompts), Plan(0).under(Router()))
    Path("three.json").write_text(fitted.model_dump_json())
    router = Router.load(using("three.json", tiers=""))
    shares = np.array([fitted.shares(fitted.log_odds(each)) for each in features[::7]])
    picks = route_all(router, matrix.prompts[::7]).picks.tolist()
    assert (
        picks == route_by(shares, router, matrix.prompts[::7]).picks.tolist() == matrix.scores[::7].argmax(1).tolist()
    )


def test_odds_are_calibrated_and_the_tolerance_sets_the_threshold():
    solved = np.concatenate([np.random.default_rng(0).permutation(100) < count for count in (90, 60)]).tolist()
    rows = [task(text, small=(ok, 1), large=(1, 9)) for text, ok in zip(STYLING + BILLING, solved, strict=True)]
    matrix = read_matrix(write(rows))
    features, cheap = read_all(matrix.prompts), []
    for max_loss in (0, 0.1, 0.3):
        fitted = learn(matrix, features, Plan(max_loss))
        log_odds = np.array([fitted.log_odds(each)[0] for each in features])
        cheap.append((sent := log_odds >= fitted.heads[0].threshold).mean())
        assert (sent * (1 - matrix.scores[:, 0])).mean() <= max_loss
    assert cheap[0] < cheap[1] < cheap[2]
    assert (1 / (1 + np.exp(-log_odds))).reshape(2, 100).mean(axis=1) == pytest.approx([0.9, 0.6], abs=0.08)


def test_saved_trees_predict_as_the_trained_ones():
    view = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    trees, _ = _forest(view, view[:, 0] * view[:, 1], [(np.arange(150), np.arange(150, 200))])
    expected = sum(tree.predict(view).ravel() for tree in trees)
    assert list(map(_flatten(trees, 1).predict, view)) == pytest.approx(expected, abs=1e-3)


def test_other_files_are_not_overwritten(run):
    with pytest.raises(InputError, match="not a fitted router"):
        run("fit", write(learnable()), "--out", "matrix.jsonl")
    with pytest.raises(InputError, match="30 or more tasks"):
        run("fit", write(learnable()[:5]))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_version_of_the_file_routes_as_it_did_on_a_plain_install(version):
    expected = json.loads((KEPT / f"v{version}-routes.json").read_text())
    plain = "import sys; sys.modules.update(sklearn=None, scipy=None); from gearshift.cli import main; main()"
    arguments = ["--batch", write({"text": text} for text in expected), "--config", using(KEPT / f"v{version}.json")]
    done = subprocess.run([sys.executable, "-c", plain, "route", "--json", *arguments], capture_output=True, check=True)
    routes = lines(done.stdout)
    assert [route["tier"] for route in routes] == [each["tier"] for each in expected.values()]
    # The encoder's integer arithmetic differs a little between processors.
    assert [r["probabilities"]["fast"] for r in routes] == pytest.approx(
        [e["fast"] for e in expected.values()], abs=0.02
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(version=99), "version 99 .* upgrade"),
        (lambda data: data.update(format="other"), "not a fitted router"),
        (lambda data: data.update(tiers=["deep", "fast"]), "fitted for the tiers deep, fast"),
        (lambda data: data["idf"].pop(), "damaged"),
        (lambda data: data["heads"][0].update(bias=float("nan")), "damaged"),
        (lambda data: data["heads"][0].update(forest={key: [0] for key in Forest.model_fields}), "nowhere"),
    ],
)
def test_a_wrong_file_is_refused_when_the_router_is_built(change, message):
    change(data := json.loads((KEPT / "v1.json").read_text()))
    with pytest.raises(ConfigError, match=message):
        Router.load(using(write([data], "wrong.json")))


def test_a_pickle_a_missing_file_and_other_tiers_are_refused():
    Path("router.pkl").write_bytes(pickle.dumps({"format": "gearshift-router"}))
    for config in (using("router.pkl", name="a"), using("absent", name="b"), using(KEPT / "v1.json", tiers="")):
        with pytest.raises(ConfigError, match="gearshift fit"):
            Router.load(config)


def test_changed_models_are_warned_of(caplog):
    tiers = Router.load(configure(tiers='[tiers.fast]\nmodel = "x:a"\n[tiers.deep]\nmodel = "x:b"')).tiers
    Fitted.load(KEPT / "v1.json", tiers)
    assert "fitted on other models" in caplog.text
