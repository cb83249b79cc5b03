import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

from gearshift.analysis.experiments.costs import bootstrap
from gearshift.analysis.experiments.intervals import Contrast, Sample, boundary
from gearshift.analysis.experiments.verdict import Rule
from tests.experiments import simulations as sim
from tests.experiments.common import from_csv


def rates(merged, threads, control_merged, control_threads):
    arms = ((merged, threads), (control_merged, control_threads))
    return Contrast(*(Sample.of((np.arange(n) < k).astype(float)) for k, n in arms), rate=True)


@pytest.mark.parametrize("counts", [(145, 496, 130, 477), (0, 12, 5, 9), (40, 40, 3, 700)])
def test_rates_agree_with_statsmodels(counts):
    assert rates(*counts).p_value() == approx(proportions_ztest(counts[::2], counts[1::2])[1])
    assert rates(*counts).interval() == approx(confint_proportions_2indep(*counts, method="newcomb"))


def test_means_agree_with_scipy():
    random = np.random.default_rng(0)
    one, other = random.normal(0, 1, 12), random.normal(1, 3, 40)
    contrast, welch = (
        Contrast(Sample.of(one), Sample.of(other), rate=False),
        stats.ttest_ind(one, other, equal_var=False),
    )
    assert (contrast.p_value(), *contrast.interval()) == approx((welch.pvalue, *welch.confidence_interval()))


def test_a_random_walk_crosses_the_boundary_at_most_one_time_in_twenty():
    sizes = np.geomspace(1, 1e9, 1500)
    steps = np.random.default_rng(0).normal(size=(4000, len(sizes))) * np.sqrt(np.diff(sizes, prepend=0))
    assert 0.035 < (steps.cumsum(axis=1) / np.sqrt(sizes) > boundary(sizes)).any(axis=1).mean() <= 0.05
    assert boundary(np.geomspace(200, 20_000)).max() < 3


@pytest.mark.parametrize(("rate", "share"), [(0.28, 0.5), (0.95, 0.1), (0.05, 0.9)])
def test_false_alarms_in_a_a(rate, share):
    assert sim.ever_worse(sim.looks(*sim.draw(seed, 3000, rate, rate, share)) for seed in range(300)) <= 0.05


def test_false_alarms_with_a_skewed_metric_and_by_user():
    assert sim.ever_worse((sim.skewed(seed, 1000, 0.1) for seed in range(200)), Rule(0)) <= 0.05
    assert sim.ever_worse(sim.by_user(seed, 1000, 60) for seed in range(60)) <= 0.05
    assert sim.ever_worse(sim.by_user(seed, 1000, 60, analysed_by_user=False) for seed in range(60)) > 0.1


def test_coverage():
    contrasts = [sim.looks(*sim.draw(seed, 2000, treatment=0.26)) for seed in range(400)]
    assert max(sim.ever_missed(contrasts, -0.02)) <= 0.05
    assert sim.covered_at_the_end(contrasts, -0.02) == approx(0.95, abs=0.025)


def test_a_halved_merge_rate_is_stopped_soon():
    stops = [sim.first(sim.RULE.findings(sim.looks(*sim.draw(seed, 1500, 0.14)))[1]) for seed in range(100)]
    assert np.median(stops) < 350
    assert max(stops) <= 1500


def test_the_command_stops_where_the_simulation_does():
    treated, merged = sim.draw(3, 1500, 0.14)
    stop = sim.first(sim.RULE.findings(sim.looks(treated, merged))[1])
    rows = [
        {"thread": n, "arm": "router" if treated[n] else "strongest", "cost": 1, "merged": merged[n]}
        for n in range(stop)
    ]
    assert [from_csv(rows[:n])["verdict"] for n in (stop - sim.EVERY, stop)] == ["unknown", "worse"]


def test_the_threads_said_to_be_needed_are_about_enough():
    total = 1000 + sim.RULE.threads_needed(rates(140, 500, 140, 500))
    sizes = (int(total * factor / 2) for factor in (0.9, 1.1))
    assert [sim.RULE.verdict(rates(0.28 * n, n, 0.28 * n, n)) for n in sizes] == ["unknown", "not_worse"]


@pytest.mark.parametrize("threads", [300, 5000])
def test_the_bootstrap_agrees_with_scipys(threads):
    costs = np.random.default_rng(0).lognormal(0, 1, threads)
    found = bootstrap(costs, None, 0)
    for name, statistic in {"mean": np.mean, "median": np.median, "p90": lambda x: np.quantile(x, 0.9)}.items():
        method = "BCa" if name == "mean" and threads < 1000 else "percentile"  # skew matters less as threads grow
        low, high = stats.bootstrap([costs], statistic, n_resamples=1500, method=method, rng=0).confidence_interval
        assert found[name].value == approx(statistic(costs))
        assert found[name].estimate().interval == approx((low, high), abs=0.15 * (high - low))


def test_copies_of_a_users_thread_do_not_narrow_the_bootstrap():
    costs = np.random.default_rng(0).lognormal(0, 1, 80)
    alone, copied = bootstrap(costs, None, 0), bootstrap(costs.repeat(30), np.arange(80).repeat(30), 0)
    for name in alone:
        assert copied[name].estimate().interval == approx(alone[name].estimate().interval, rel=0.1)


def test_a_skewed_mean_gets_the_bootstrap_t():
    random = np.random.default_rng(1)
    costs = random.lognormal(0, 1, 40)
    resamples = random.choice(costs, (20_000, 40))
    t = (resamples.mean(axis=1) - costs.mean()) / stats.sem(resamples, axis=1)
    expected = costs.mean() - np.quantile(t, [0.975, 0.025]) * stats.sem(costs)
    assert bootstrap(costs, None, 0)["mean"].estimate().interval == approx(expected, rel=0.03)


def test_a_small_arms_p90_reaches_its_dearest_thread():
    """One time in 24, all of 30 costs are below the true p90, and one time in 5, all but one are."""
    assert bootstrap(np.arange(1.0, 31), None, 0)["p90"].estimate().interval[1] == 30
    assert sim.cost_coverage(60, 30)["p90"] > 0.88


@pytest.mark.parametrize("costs", [[2] * 40, [1, 3], [0] * 39 + [50], [*np.linspace(0.1, 1, 39), 5000]])
def test_a_mean_costs_interval_stays_among_the_costs(costs):
    low, high = bootstrap(np.array(costs, float), None, 0)["mean"].estimate().interval
    assert min(costs) - 1e-9 <= low <= np.mean(costs) <= high <= max(costs) + 1e-9
