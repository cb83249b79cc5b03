"""An experiment's report, for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from gearshift.analysis.experiments.comparison import Metric
from gearshift.analysis.experiments.costs import STATISTICS, Estimate
from gearshift.analysis.experiments.report import Comparison, Report
from gearshift.analysis.experiments.verdict import change, level
from gearshift.cli.reports import table_lines
from gearshift.cli.shared import dollars, printable


def show(report: Report) -> None:
    comparisons: list[Comparison] = [report, *report.others]
    blocks: list[Iterable[str]] = [[comparison.summary for comparison in comparisons], _notices(report)]
    if any(arm.threads for arm in report.arms.values()):
        blocks += [
            table_lines(_arms(report)),
            *(table_lines(rows(report, comparison)) for comparison in comparisons for rows in (_metrics, _costs)),
            table_lines(_tiers(report), words=(0, 1)),
            _comments(report),
            ["Differences in rates are in points. 95% and p hold for a single look; the verdict uses `any look`."],
        ]
    texts = ("\n".join(printable(line).replace("\n", " ") for line in block) for block in blocks)
    print("\n\n".join(filter(None, texts)))


def _notices(report: Report) -> Iterator[str]:
    for name, arm in report.arms.items():
        if arm.stopped:
            when = f"{datetime.fromtimestamp(arm.stopped.at, UTC):%Y-%m-%d %H:%M} UTC"
            yield f"The arm {name} has had no new threads since {when}. {arm.stopped.reason or ''}"
    yield from (f"Warning: {warning}." for warning in report.warnings)


def _arms(report: Report) -> Iterator[list[str]]:
    users = ["users"] if report.unit == "user" else []
    yield ["arm", "threads", *users, f"under {report.maturity_days:g} days old", "cost a merged PR", "router's cost"]
    for name, arm in report.arms.items():
        counts = [arm.threads, *[arm.units] * len(users), arm.too_young]
        costs = [_money(arm.cost_per_merged_pr), _money(arm.mean_router_cost, " a thread")]
        yield [name + " (control)" * (name == report.control), *(f"{count:,}" for count in counts), *costs]


def _metrics(report: Report, comparison: Comparison) -> Iterator[list[str]]:
    yield ["metric", comparison.treatment, report.control, "difference", "95%", "p", "any look"]
    yield from ([name, *_metric(metric)] for name, metric in comparison.metrics.items())


def _metric(metric: Metric) -> Iterator[str]:
    def difference(value: float) -> str:
        return change(value, metric.rate)

    for value, threads in ((metric.treatment, metric.treatment_threads), (metric.control, metric.control_threads)):
        yield level(value, metric.rate) + (f" of {threads:,}" if threads else "")
    yield "" if metric.difference is None else difference(metric.difference)
    yield _span(metric.interval, difference)
    yield "" if metric.p_value is None else "<0.001" if metric.p_value < 0.001 else f"{metric.p_value:.2g}"
    yield _span(metric.anytime_interval, difference)


def _costs(report: Report, comparison: Comparison) -> Iterator[list[str]]:
    arms = (comparison.treatment, report.control)
    yield ["cost a thread (95%)", *arms, "change"]
    for name in STATISTICS:
        costs = [_estimate(report.arms[arm].cost[name], dollars) for arm in arms]
        yield [name, *costs, _estimate(comparison.cost_change[name], "{:+.0%}".format)]


def _tiers(report: Report) -> Iterator[list[str]]:
    yield ["arm", "main tier", "share", "median cost", "median latency"]
    for name, arm in report.arms.items():
        for tier, served in arm.tiers.items():
            seconds = "unknown" if served.median_seconds is None else f"{served.median_seconds:,.1f} s"
            yield [name, tier, f"{served.share:.1%}", _money(served.median_cost), seconds]


def _comments(report: Report) -> Iterator[str]:
    if report.comments:
        yield f"Comments, the newest {len(report.comments):,} of {report.comment_count:,}:"
    for comment in report.comments:
        thumb = {True: ", thumbs up", False: ", thumbs down", None: ""}[comment.up]
        yield f"  {comment.thread} ({comment.arm}{thumb}): {comment.text}"


def _money(amount: float | None, suffix: str = "") -> str:
    return "unknown" if amount is None else dollars(amount) + suffix


def _span(interval: tuple[float, float] | None, spell: Callable[[float], str]) -> str:
    return " to ".join(map(spell, interval or ()))


def _estimate(estimate: Estimate, spell: Callable[[float], str]) -> str:
    if estimate.value is None:
        return "unknown"
    return spell(estimate.value) + (f" ({_span(estimate.interval, spell)})" if estimate.interval else "")
