"""Routing quality on public outcome matrices, all cross-validated, and the time that `fit` takes.

usage: python -m benchmarks.evaluation DATA_FOLDER [mmlu] [gsm8k] [swebench] [deepswe]

The cascades are simulations from recorded runs. Small sets are split several times, since one split is noisy.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from gearshift.analysis.evaluation.intervals import Bootstrap, interval
from gearshift.analysis.evaluation.policies import SimulatedCheck, chosen_cascade, gain_recovered, picked
from gearshift.analysis.evaluation.report import held_out
from gearshift.analysis.evaluation.routers import route_by, router_for
from gearshift.analysis.evaluation.selection import select
from gearshift.analysis.fitting.contest import fit_matrix
from gearshift.analysis.fitting.learning import Plan, learn, read_all
from gearshift.analysis.frontier import frontier_of
from gearshift.analysis.matrix import read_matrix
from gearshift.analysis.progress import quiet
from gearshift.analysis.standings import standings_of
from gearshift.config import Config

SPLITS = 5
MAX_LOSS = 0.01


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def apgr(matrix, needs):
    gain, means = matrix.scores[:, -1] - matrix.scores[:, 0], Bootstrap(matrix).means
    each = [means(gain_recovered(need, gain)) / means(gain) for need in needs]
    low, high = interval(mean := np.mean(each, axis=0))
    splits = f"; splits {min(e[0] for e in each):.3f} to {max(e[0] for e in each):.3f}" if len(each) > 1 else ""
    return f"{mean[0]:.3f} ({low:.3f} to {high:.3f}{splits})"


def report_apgr(name, matrix, needs, target):
    row(f"{name}, APGR", apgr(matrix, needs), target)
    # The learner's design was compared with others on the first, third, fifth ... rows only.
    rest = np.arange(1, len(matrix), 2)
    row(f"{name}, APGR on the rows not used in design", apgr(matrix.take(rest), [need[rest] for need in needs]), "")


def mmlu(data):
    started = time.perf_counter()
    selection = select(read_matrix(data / "routellm/mmlu.jsonl.gz"), None, Config())
    contest = fit_matrix(selection, Config(), Plan())
    seconds = time.perf_counter() - started
    report_apgr("MMLU", selection.matrix, [contest.routed.need], "0.71")
    size = f"a file of {len(contest.winner.model_dump_json()) // 1000} kB" if contest.winner else "no file"
    row(f"`fit` on {len(selection.matrix):,} rows", f"{seconds:.0f} s, {size}", "120 s")


def gsm8k(data):
    matrix = select(read_matrix(data / "routellm/gsm8k.jsonl.gz"), None, Config()).matrix
    features, router = read_all(matrix.prompts), router_for(Config(), matrix.models)
    needs = [held_out(matrix, features, router, Plan(seed=seed), quiet).need for seed in range(SPLITS)]
    report_apgr("GSM8K", matrix, needs, "0.66")


def cascades(name, path, check, target):
    whole = read_matrix(path)
    matrix = whole.between(whole.models)
    best, means = picked(matrix, int(matrix.scores.mean(axis=0).argmax())), Bootstrap(matrix).means

    def against_best(score, cost):
        gap, share = 100 * means(score - best.score), 100 * means(cost) / means(best.cost)
        points = "{:+.1f} points ({:+.1f} to {:+.1f})".format(gap[0], *interval(gap))
        paid = "{:.0f}% of the cost ({:.0f} to {:.0f})".format(share[0], *interval(share))
        return f"{score.mean():.1%} at ${cost.mean():.2f}: {points} at {paid}"

    splits = [matrix.folds(seed=seed) for seed in range(SPLITS)]
    scores, costs, chains = zip(*(chosen_cascade(whole, check, MAX_LOSS, folds) for folds in splits), strict=True)
    unchecked = np.zeros((SPLITS, len(matrix)), dtype=int)
    for picks, folds, chosen in zip(unchecked, splits, chains, strict=True):
        for (_, test), chain in zip(folds, chosen, strict=True):
            picks[test] = matrix.column(chain[0])
    usual, count = Counter(", ".join(chain) for chosen in chains for chain in chosen).most_common(1)[0]
    row(f"{name}, best model", f"{best.score.mean():.1%} at ${best.cost.mean():.2f}", "")
    described = f"check catches {check.catch:.0%}, rejects {check.false_alarm:.0%} (simulated)"
    row(f"{name}, {described}", against_best(np.mean(scores, axis=0), np.mean(costs, axis=0)), target)
    row(f"{name}, tiers chosen most often", f"{usual} ({count} of {sum(map(len, splits))} folds)", "")
    first = np.mean([picked(matrix, picks)[:2] for picks in unchecked], axis=0)
    row(f"{name}, no check: the same first tier alone", against_best(*first), "")
    row(f"{name}, no check: fitted router", against_best(*picked(matrix, routed_by_text(matrix))[:2]), "")


def routed_by_text(matrix):
    """Each task's model, with the frontier's tiers and the router both taken from the training folds."""
    features, picks = read_all(matrix.prompts), np.zeros(len(matrix), dtype=int)
    for train, test in matrix.folds():
        tiers = list(frontier_of(standings_of(matrix.take(train))).tiers.values())
        router = router_for(Config(), tiers)
        fitted = learn(matrix.take(train).between(tiers), [features[r] for r in train], Plan(MAX_LOSS).under(router))
        shares = np.array([fitted.shares(fitted.log_odds(features[r])) for r in test])
        picks[test] = [matrix.column(tiers[t]) for t in route_by(shares, router, matrix.take(test).prompts).picks]
    return picks


def swebench(data):
    path = data / "swebench-verified-openhands/tasks.jsonl.gz"
    cascades("SWE-bench Verified", path, SimulatedCheck(1, 0), "within 1 point at 35%")


def deepswe(data):
    cascades("DeepSWE", data / "deepswe-v1.1/tasks.jsonl.gz", SimulatedCheck(0.8, 0.05), "within 1 point at 40%")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mmlu, gsm8k, swebench, deepswe)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(__doc__)
    row("Measure", "Result (95% interval)", "Target")
    row("---", "---", "---")
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
