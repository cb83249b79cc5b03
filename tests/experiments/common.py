import json
from pathlib import Path

from tests.ledger.common import cli


def arm(name, threads, merged, cost=1.0, **counts):
    """Rows in which the first so many threads merged, and likewise for each of `counts`."""
    return [
        {"thread": f"{name}-{n}", "arm": name, "cost": cost * (1 + n % 7) / 4}
        | {metric: int(n < count) for metric, count in {"merged": merged, **counts}.items()}
        for n in range(threads)
    ]


def open_swe():
    """Counts inferred from LangChain's published test. The costs are made up."""
    return arm("router", 496, 145, 0.5, opened=193) + arm("strongest", 477, 130, opened=189)


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *(row.values() for row in rows)])


def report(*arguments):
    return json.loads(cli("experiment", "report", *arguments, "--json").stdout)


def from_csv(table, *arguments):
    Path("t.csv").write_text(table if isinstance(table, str) else text(table))
    return report("--csv", "t.csv", "--control", "strongest", *arguments)
