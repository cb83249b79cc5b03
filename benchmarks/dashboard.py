"""Time every page of the dashboard, in Chromium, on a simulated ledger.

python -m benchmarks.dashboard [--threads N] [--screenshots FOLDER] [--picture docs/dashboard.png]
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from gearshift import Usage
from gearshift.analysis.frontier import frontier_of, keep
from gearshift.analysis.standings import Standing, Standings
from gearshift.config import load_config
from gearshift.database import VARIABLE
from gearshift.ledger import Ledger, imports, schema

CONFIG = """
[tiers.fast]
model = "test:small"
criteria = "Look-ups, chores and small edits"
price = { input = 0.3, cache_read = 0.03, output = 1.5 }
[tiers.balanced]
model = "test:medium"
criteria = "Everyday fixes and features"
price = { input = 2, cache_read = 0.2, output = 10 }
[tiers.performance]
model = "test:large"
criteria = "Design, hard bugs and repairs"
price = { input = 5, cache_read = 0.5, output = 25 }
[experiments.routing]
arms = { router = { share = 80 }, strongest = { share = 20 } }
"""
# Each type's weight, usual tier and request.
_TYPES = {
    "bugfix": (28, 1, "The {} page returns a 500 when the cart is empty. Find the cause and fix it."),
    "feature": (22, 1, "Add pagination to the {} endpoint and cover it with tests."),
    "question": (21, 0, "Where is the retry limit for {} set?"),
    "chore": (15, 0, "Bump the linter and fix the new warnings in {}."),
    "refactor": (9, 1, "Split the {} module in two without changing its behaviour."),
    "design": (5, 2, "Two workers sometimes write the same {} row. Work out why and make it impossible."),
}
_AREAS = ("orders", "billing", "search", "checkout", "invoices", "accounts", "shipping", "reports")
_COMPLAINT = "That didn't work, the test still fails."
_DETAILS = {
    "selected": "the decider's choice",
    "confidence": "confidence is below 0.85, so the cheapest tier that is likely enough",
    "cache": "a move down would not repay its cold read",
    "escalated": "the user said that it went wrong",
    "experiment": "arm strongest of the experiment routing",
}
_SCORES = {"tiny": (0.31, 0.02), "small": (0.58, 0.05), "small-b": (0.49, 0.09), "compact": (0.66, 0.14)}
_SCORES |= {"medium": (0.76, 0.36), "medium-b": (0.68, 0.5), "older": (0.62, 0.9), "large": (0.84, 1.1)}
_SCORES |= {"large-b": (0.79, 1.7), "largest": (0.85, 2.9)}
PAGES = ["", "?days=7", "tasks", "models", "threads", "threads?q=invoices+pagination", "threads?q=ошибка"]
PAGES += ["threads?only=merged&sort=dearest&page=9", "thread?id=thread-000005", "experiments", "try"]


def simulate(count, config):
    """Fill the ledger with 45 days of made-up threads, of ten steps on average, and keep a made-up frontier."""
    chance, now, tiers = random.Random(0), time.time(), config.build_tiers()
    days = [day for day in range(45) for _ in range(1 if (day + 2) % 7 < 2 else 3 + day // 15)]
    starts = sorted(now - 3600 - (44 - chance.choice(days) + chance.random()) * 86_400 for _ in range(count))
    with Ledger.open() as ledger, ledger.writing() as connection:
        for first in range(0, count, 5000):
            rows = defaultdict(list)
            for number in range(first, min(count, first + 5000)):
                _thread(rows, number, starts[number], tiers, chance)
            for table, own in rows.items():  # past SQLAlchemy's handling of each row, which would take minutes
                statement = table.insert().compile(connection, column_keys=list(own[0]))
                values = [tuple(map(row.get, statement.positiontup)) for row in own] if statement.positional else own
                connection.exec_driver_sql(str(statement), values)
    models = [Standing(model=name, score=score, cost=cost, tasks=500) for name, (score, cost) in _SCORES.items()]
    keep(frontier_of(Standings(models), "simulated.csv"))


def _thread(rows, number, start, tiers, chance):
    id, kind = f"thread-{number:06}", chance.choices(list(_TYPES), [weight for weight, *_ in _TYPES.values()])[0]
    _, usual, request = _TYPES[kind]
    arm = "strongest" if number % 5 == 4 else "router"
    steps = 1 + int(chance.gammavariate(2, 2.4 + 3.5 * usual))
    upset = steps // 2 if steps > 3 and chance.random() < 0.09 else None
    said = {0: request.format(chance.choice(_AREAS))} | ({upset: _COMPLAINT} if upset else {})
    for turn, (step, text) in enumerate(said.items(), 1):
        rows[schema.messages].append({"thread": id, "turn": turn, "at": start + 20 * step, "text": text})
    calls, reasons = _steps(rows, id, start, steps, tiers, usual if arm == "router" else None, upset, chance)
    tier, model = Counter((call["tier"], call["model"]) for call in calls).most_common(1)[0][0]
    summed = ("input_tokens", "output_tokens", "cache_read_tokens", "cost", "seconds")
    rows[schema.threads].append(
        {"id": id, "started_at": start, "ended_at": calls[-1]["at"], "user": f"user-{number % 97}", "unit": id}
        | {"experiment": "routing", "arm": arm, "tier": tier, "model": model, "router_cost": 0.0, "turns": len(said)}
        | {"steps": steps, "calls": steps, "escalations": reasons["escalated"], "fallbacks": reasons["confidence"]}
        | {"task_type": kind, "frustrated": bool(upset), **{name: sum(c[name] for c in calls) for name in summed}}
    )
    rows[imports.labels].append({"thread": id, "labeller": "made-up", "turns": len(said), "complaint": upset and 2})
    if chance.random() < 0.6:
        pull, state = f"acme/shop#{number + 1}", "merged" if chance.random() < 0.7 else "closed"
        rows[schema.pull_requests].append({"id": pull, "repo": "acme/shop", "state": state, "closed_at": start + 9000})
        rows[schema.links].append({"thread": id, "pull_request": pull})
    if chance.random() < 0.15:
        up = chance.random() < (0.3 if upset else 0.88)
        comment = ("Quick and right." if up else "It missed the second caller.") if chance.random() < 0.1 else None
        rows[schema.ratings].append({"thread": id, "rater": "", "up": up, "comment": comment, "at": start + 900})


def _steps(rows, id, start, steps, tiers, usual, upset, chance):
    calls, reasons, cached, sent, place = [], Counter(), {}, chance.randrange(6000, 30_000), usual
    for step in range(steps):
        luck, reason = chance.random(), "selected"
        if usual is None:
            place, reason = 2, "experiment"
        elif upset and upset <= step < upset + 3:
            place, reason = min(2, usual + 1), "escalated"
        elif luck < 0.06:
            place, reason = min(2, usual + 1), "confidence"
        elif luck < 0.5 and place > usual:
            reason = "cache"
        else:
            place = 0 if usual == 1 and step < 2 else usual
        tier, sent = tiers[place], sent + chance.randrange(500, 5000)
        usage = Usage(sent, chance.randrange(100, 1500), cached.get(place, 0))
        cached[place], reasons[reason] = sent, reasons[reason] + 1
        where = {"thread": id, "id": str(step), "step": step + 1, "tier": tier.name, "model": tier.model}
        confidence = None if usual is None else 0.4 + 7 * luck if reason == "confidence" else 0.85 + luck / 7
        why = {"reason": reason, "detail": _DETAILS[reason], "confidence": confidence}
        rows[schema.routes].append({**where, "at": start + 20 * step, **why})
        tokens = {name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "cache_read_tokens")}
        calls.append({**where, "at": start + 20 * step + 8, "seconds": 8, "cost": tier.price.cost(usage), **tokens})
    rows[schema.calls] += calls
    return calls, reasons


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@contextmanager
def _server(config):
    command = [sys.executable, "-m", "gearshift", "serve", "--port", "0", "--json", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def _time(browser, url):
    """From the start of navigation to the end of the load event, as the browser measures it."""
    page = browser.new_page()
    page.goto(f"{url}/health")  # so that no page is charged for the start of the browser
    print(f"{'page':45}{'first':>8}{'median of 5 more':>18}")
    for path in PAGES:
        seconds = []
        for _ in range(6):
            assert page.goto(f"{url}/{path}").ok, path
            seconds.append(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart") / 1000)
        print(f"/{path:44}{seconds[0]:6.2f} s{statistics.median(seconds[1:]):16.2f} s", flush=True)
    started = time.perf_counter()
    size = len(page.request.get(f"{url}/threads.csv", timeout=0).body())
    print(f"/threads.csv: {size / 1e6:.1f} MB in {time.perf_counter() - started:.1f} s")


def screenshots(browser, url, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for width, scheme in ((1280, "light"), (1280, "dark"), (390, "light"), (390, "dark")):
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        for path in ("", "tasks", "models", "threads", "thread", "experiments", "try"):
            page.goto(f"{url}/{'threads?only=escalated' if path == 'thread' else path}")
            if path == "thread":
                page.click("a.line")
                page.wait_for_selector(".timeline")
            if path == "try":
                page.fill("textarea", _TYPES["feature"][2].format("orders"))
                page.click("button")
                page.wait_for_selector("#route")
            page.screenshot(path=folder / f"{path or 'overview'}-{width}-{scheme}.png", full_page=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--screenshots", type=Path, help="save every page here, wide and narrow, light and dark")
    parser.add_argument("--picture", type=Path, help="save the overview as this file")
    parser.add_argument("--postgres", default="", help="the URL of an empty database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GEARSHIFT_HOME": folder, VARIABLE: options.postgres, "GEARSHIFT_TOKEN": ""}
        (config := Path(folder, "gearshift.toml")).write_text(CONFIG)
        simulate(options.threads, load_config(config))
        with _server(config) as url, chromium() as browser:
            if options.screenshots:
                screenshots(browser, url, options.screenshots)
            if options.picture:
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.goto(url)
                page.screenshot(path=options.picture, full_page=True)
            if not (options.screenshots or options.picture):
                _time(browser, url)


if __name__ == "__main__":
    main()
