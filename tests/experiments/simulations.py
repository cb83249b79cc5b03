"""Seeded experiments with a known truth, judged by the product's own rule after every 10 threads."""

from dataclasses import astuple

import numpy as np

from gearshift.analysis.experiments.costs import STATISTICS, bootstrap
from gearshift.analysis.experiments.intervals import Contrast, Sample
from gearshift.analysis.experiments.verdict import Rule

EVERY = 10
RULE = Rule(margin=0.02)


def draw(seed, threads, treatment=0.28, control=0.28, share=0.5):
    """Whether each thread is treated, and whether it merges."""
    random = np.random.default_rng(seed)
    treated = random.random(threads) < share
    return treated, (random.random(threads) < np.where(treated, treatment, control)).astype(float)


def looks(treated, values, rate=True):
    """The contrast at every look, from running sums."""
    samples = []
    for side in (treated, ~treated):
        count, total, squares = (np.cumsum(side * values**power)[EVERY - 1 :: EVERY] for power in (0, 1, 2))
        count = np.maximum(count, 1)
        variance = np.maximum(squares / count - (total / count) ** 2, 0) / np.maximum(count - 1, 1)
        samples.append(Sample(total / count, variance, count, count))
    span = np.maximum.accumulate(values) - np.minimum.accumulate(values)
    return Contrast(*samples, rate, span[EVERY - 1 :: EVERY])


def skewed(seed, threads, share=0.5):
    """A/A on a log-normal metric."""
    random = np.random.default_rng(seed)
    return looks(random.random(threads) < share, random.lognormal(0, 1.2, threads), rate=False)


def by_user(seed, threads, users=200, analysed_by_user=True):
    """A/A in which users are assigned, and differ both in how much they ask and in how much of it merges."""
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, users)
    user = random.choice(users, threads, p=activity / activity.sum())
    treated = (random.random(users) < 0.5)[user]
    merged = (random.random(threads) < random.beta(1.12, 2.88, users)[user]).astype(float)
    if not analysed_by_user:
        return looks(treated, merged)
    samples = []
    for side in (treated, ~treated):
        values, own = merged[side], user[side]
        counts = np.maximum(np.cumsum(side)[EVERY - 1 :: EVERY], 1)
        samples.append(Sample(*np.array([astuple(Sample.of(values[:n], own[:n])) for n in counts]).T))
    return Contrast(*samples, rate=True)


def first(found):
    """The number of threads at the first look that found it, or infinity."""
    return EVERY * (np.argmax(found) + 1) if found.any() else np.inf


def ever_worse(contrasts, rule=RULE):
    return np.mean([rule.findings(contrast)[1].any() for contrast in contrasts])


def ever_missed(contrasts, truth):
    """How often the lower end, and the upper end, of the anytime interval was on the wrong side at some look."""
    misses = []
    for contrast in contrasts:
        low, high = contrast.anytime_interval()
        misses.append([(contrast.ready & (low > truth)).any(), (contrast.ready & (high < truth)).any()])
    return np.mean(misses, axis=0)


def covered_at_the_end(contrasts, truth):
    return np.mean([low[-1] <= truth <= high[-1] for low, high in (contrast.interval() for contrast in contrasts)])


def cost_coverage(runs, threads, sigma=1.0):
    """Of the bootstrap's intervals, on log-normal costs."""
    truth = {"median": 1, "mean": np.exp(sigma**2 / 2), "p90": np.exp(1.2815516 * sigma)}
    hits = dict.fromkeys(STATISTICS, 0)
    for seed in range(runs):
        for name, found in bootstrap(
            np.random.default_rng(seed).lognormal(0, sigma, threads), None, runs + seed
        ).items():
            low, high = found.estimate().interval
            hits[name] += low <= truth[name] <= high
    return {name: count / runs for name, count in hits.items()}
