"""The verdict's error rates, by seeded simulation, and the time and memory of a report over a million threads.

    python -m benchmarks.experiments [simulate|scale] [--runs N] [--threads N] [--database-url URL]

`scale` makes up its threads, and runs the command as a user does. `--database-url` names an empty PostgreSQL database
to use in place of SQLite.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gearshift.analysis.experiments.verdict import Rule
from gearshift.ledger import Ledger, schema
from gearshift.tables import write_table
from tests.experiments import simulations as sim


def simulate(runs):
    def rates(threads, count=runs, **truth):
        return (sim.looks(*sim.draw(seed, threads, **truth)) for seed in range(count))

    def row(name, value):
        print(f"{name:78} {value}", flush=True)

    few = runs // 4
    print(f"Ever `worse` in A/A, looking after every {sim.EVERY} threads")
    row(f"  28% merged, 2,000 threads, {runs} runs", f"{sim.ever_worse(rates(2000)):.1%}")
    row(f"  28% merged, 50,000 threads, {runs} runs", f"{sim.ever_worse(rates(50_000)):.1%}")
    for rate, share in ((0.28, 0.1), (0.28, 0.9), (0.05, 0.1), (0.05, 0.9), (0.95, 0.1), (0.95, 0.9)):
        found = sim.ever_worse(rates(5000, treatment=rate, control=rate, share=share))
        row(f"  {rate:.0%} merged, {share:.0%} treated, 5,000 threads, {runs} runs", f"{found:.1%}")
    for share in (0.5, 0.1):
        found = sim.ever_worse((sim.skewed(seed, 5000, share) for seed in range(runs)), Rule(0))
        row(f"  log-normal metric, {share:.0%} treated, 5,000 threads, {runs} runs", f"{found:.1%}")
    users = [sim.by_user(seed, 3000) for seed in range(few)]
    row(f"  200 users assigned, 3,000 threads, {few} runs", f"{sim.ever_worse(users):.1%}")
    naive = sim.ever_worse(sim.by_user(seed, 3000, analysed_by_user=False) for seed in range(few))
    row("  the same, if it were analysed by thread", f"{naive:.1%}")
    naive = np.mean([(contrast.ready & (contrast.interval()[1] < 0)).any() for contrast in rates(50_000, few)])
    row(f"  50,000 threads, if the ordinary 95% interval were used, {few} runs", f"{naive:.1%}")

    print("Coverage")
    low, high = sim.ever_missed(rates(20_000, treatment=0.26), -0.02)
    row(f"  26% against 28%, 20,000 threads: ever `not_worse` (lower end missed), {runs} runs", f"{low:.1%}")
    row("  the same: upper end ever missed", f"{high:.1%}")
    found = sim.covered_at_the_end(rates(1000, 4 * runs, treatment=0.26), -0.02)
    row(f"  ordinary 95% interval, 1,000 threads, {4 * runs} runs", f"{found:.1%}")
    row(f"  ordinary 95% interval, by user, {few} runs", f"{sim.covered_at_the_end(users, 0):.1%}")
    for name, found in sim.cost_coverage(runs, 500).items():
        row(f"  bootstrap 95% interval, {name} of 500 log-normal costs, {runs:,} runs", f"{found:.1%}")

    print("Threads in both arms until the verdict: 10th percentile, median, 90th")
    for name, finding, contrasts in (
        (f"  `worse`, 14% against 28%, {runs} runs", 1, rates(4000, treatment=0.14)),
        (f"  `worse`, 21% against 28%, {few} runs", 1, rates(15_000, few, treatment=0.21)),
        (f"  `not_worse`, 28% against 28%, {few} runs", 0, rates(80_000, few)),
    ):
        stops = [sim.first(sim.RULE.findings(contrast)[finding]) for contrast in contrasts]
        row(name, ", ".join(f"{n:,.0f}" for n in np.quantile(stops, [0.1, 0.5, 0.9], method="nearest")))


def made_up(count, start):
    random = np.random.default_rng(start)
    numbers = [*random.random((4, count)), random.lognormal(0, 1, count), random.lognormal(4, 1, count)]
    for index, (arm, tier, fate, rating, cost, seconds) in enumerate(np.array(numbers).T.tolist(), start):
        yield {
            "id": random.bytes(16).hex(),
            "arm": "router" if arm < 0.5 else "strongest",
            "tier": "fast" if arm < 0.5 and tier < 0.6 else "performance",
            "cost": round(cost * (0.4 if arm < 0.5 else 1), 6),
            "seconds": round(seconds, 2),
            "started_at": 1.7e9 + index,
            "merged": fate < 0.28,
            "opened": fate < 0.39,
            "rating": rating < 0.08 if rating < 0.1 else None,
            "comment": "It fixed the wrong file." if 0.09 < rating < 0.1 else None,
        }


def fill(count, folder):
    def batches():
        return (list(made_up(min(20_000, count - start), start)) for start in range(0, count, 20_000))

    def cells(row):
        return {**row, "started_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(row["started_at"]))}.values()

    with (folder / "threads.csv").open("w", newline="") as file:
        header = ["thread", *list(next(made_up(1, 0)))[1:]]
        write_table(file, header, (cells(row) for rows in batches() for row in rows))
    with Ledger.open() as ledger, ledger.writing() as connection:
        for rows in batches():
            threads = [{**row, "experiment": "big", "unit": row["id"], "router_cost": 0} for row in rows]
            pulls = [
                {"id": f"acme/app#{row['started_at']:.0f}", "repo": "acme/app", "thread": row["id"]}
                | {"state": "merged" if row["merged"] else "closed", "closed_at": row["started_at"] + 9000}
                for row in rows
                if row["opened"]
            ]
            rated = [row for row in rows if row["rating"] is not None]
            for table, values in (
                (schema.threads, threads),
                (schema.pull_requests, pulls),
                (schema.links, [{**pull, "pull_request": pull["id"]} for pull in pulls]),
                (
                    schema.ratings,
                    [{**r, "thread": r["id"], "rater": "", "up": r["rating"], "at": 1.8e9} for r in rated],
                ),
            ):
                connection.execute(table.insert(), values)


def scale(count, url):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["GEARSHIFT_HOME"] = str(folder / "home")
        os.environ.pop("GEARSHIFT_DATABASE_URL", None)
        os.environ.update({"GEARSHIFT_DATABASE_URL": url} if url else {})
        (folder / "gearshift.toml").write_text("[experiments.big]\n")
        # In a process of its own, because a child's peak memory starts from its parent's.
        filling = multiprocessing.get_context("spawn").Process(target=fill, args=(count, folder))
        filling.start()
        filling.join()
        if filling.exitcode:
            sys.exit(filling.exitcode)
        for source, arguments in (("ledger", ["big"]), ("CSV", ["--csv", "threads.csv", "--control", "strongest"])):
            command = [sys.executable, "-m", "gearshift", "experiment", "report", *arguments, "--json"]
            started = time.perf_counter()
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
                report = json.load(process.stdout)
                usage = os.wait4(process.pid, 0)[2]
            print(
                f"{source}: {sum(arm['threads'] for arm in report['arms'].values()):,} threads in "
                f"{time.perf_counter() - started:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
                f"{usage.ru_maxrss / 1024:.0f} MiB. {report['summary']}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["simulate", "scale"])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=1_000_000)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    if options.part != "simulate":
        scale(options.threads, options.database_url)
    if options.part != "scale":
        simulate(options.runs)
