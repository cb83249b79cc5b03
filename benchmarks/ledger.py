"""Eight processes record threads and outcomes at once; then everything is counted.

python -m benchmarks.ledger [--threads N] [--postgres URL_OF_AN_EMPTY_DATABASE]
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time

from sqlalchemy import func, select

from gearshift import Price, Router, Tier, Usage
from gearshift.database import VARIABLE, Database
from gearshift.ledger import Ledger, flush, record_metric, record_work, recorded_thread, records, schema
from gearshift.ledger.spool import spool

PROCESSES, STEPS = 8, 5
_IMPORTED_ONCE = ["gearshift.ledger.store", "alembic.command", "genai_prices.data", "psycopg"]
_ROUTER = Router([Tier("only", "test:model", price=Price(1, 1))])


async def _steps(thread):
    """The seconds that each step took."""
    messages, seconds = [{"role": "user", "content": "Fix the failing test."}], []
    for _ in range(STEPS):
        started = time.perf_counter()
        await thread.route(messages)
        thread.record(Usage(900, 100))
        seconds.append(time.perf_counter() - started)
    return seconds


async def _record(worker, threads):
    for number in range(threads):
        id = f"{worker}-{number}"
        await _steps(recorded_thread(_ROUTER, id))
        await _steps(recorded_thread(_ROUTER, f"shared-{number % 5}"))  # every process writes these
        record_metric(id, "lines", number)
        record_work(id, branch=id, repo="acme/shop")
        other = (worker + 1) % PROCESSES  # news of a thread's pull request reaches another process
        pull = f"acme/shop#{1 + other * threads + number}"
        spool().append(records.pull(pull, "merged", branch=f"{other}-{number}", head_repo="acme/shop"))


def _work(worker, threads, barrier, environment):
    os.environ.clear()
    os.environ.update(environment)
    barrier.wait(150)
    asyncio.run(_record(worker, threads))
    raise SystemExit(not flush(150))


def write_at_once(threads):
    """What was found and expected in a ledger that did not exist beforehand, and the seconds that it took."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED_ONCE)
    barrier = context.Barrier(PROCESSES + 1)
    workers = [context.Process(target=_work, args=(n, threads, barrier, dict(os.environ))) for n in range(PROCESSES)]
    for worker in workers:
        worker.start()
    barrier.wait(150)
    started = time.perf_counter()
    for worker in workers:
        worker.join()
    seconds, own = time.perf_counter() - started, PROCESSES * threads
    steps = 2 * own * STEPS
    expected = {"threads": own + min(5, threads), "routes": steps, "calls": steps, "metrics": own, "links": own}
    with Ledger(Database.locate()) as ledger, ledger.engine.connect() as connection:  # takes nothing from the spool
        found = {name: connection.scalar(select(func.count()).select_from(getattr(schema, name))) for name in expected}
        found["tokens"] = int(connection.scalar(select(func.sum(schema.threads.c.input_tokens))))
    found["failed"] = sum(worker.exitcode != 0 for worker in workers)
    return found, {**expected, "tokens": 900 * steps, "failed": 0}, seconds


async def _step_cost():
    for name, make in (("plain", _ROUTER.thread), ("recorded", lambda: recorded_thread(_ROUTER))):
        cuts = statistics.quantiles([s for _ in range(2_000) for s in await _steps(make())], n=100)
        print(f"route and record, {name}: median {cuts[49] * 1e6:.0f} µs, p99 {cuts[98] * 1e6:.0f} µs")
    flush(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=300, help="for each process")
    parser.add_argument("--postgres", default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GEARSHIFT_HOME": folder, VARIABLE: options.postgres}
        found, expected, seconds = write_at_once(options.threads)
        print(f"found    {found}\nexpected {expected}\n{seconds:.1f} s, {found['calls'] / seconds:,.0f} steps a second")
        asyncio.run(_step_cost())
    raise SystemExit(found != expected)


if __name__ == "__main__":
    main()
