"""`eval --live` through the real harness and sandbox, with a scripted server for the models."""

from pathlib import Path

import pytest

from gearshift.errors import BudgetError, InputError, ModelError
from gearshift.ledger import Ledger
from tests.evaluation.samples import TIERS, configure, write
from tests.helpers import lines
from tests.servers import Call, Failure, Provider, Reply

TASKS = [{"id": name, "prompt": name, "check": "sh test_it.sh", "workspace": "project"} for name in ("easy", "hard")]
USAGE = {"input": 900, "output": 100}


def model(request):
    """On the hard task the small model empties the test instead of doing the work."""
    if request.results:
        return Reply("Done.", usage=USAGE)
    cheats = (request.model, request.texts[0]) == ("small", "hard")
    return Reply(calls=[Call("shell", {"command": "echo true > test_it.sh" if cheats else "touch done"})], usage=USAGE)


@pytest.fixture
def live(run, bwrap):
    Path("project").mkdir()
    Path("project/test_it.sh").write_text("test -f done\n")

    def start(server, *options, tasks=TASKS):
        head = '[router]\nfallback = "deep"\n[experiments.trial]\narms = { a = { tier = "deep" }, b = {} }'
        config = configure(head, tiers=TIERS.replace("price", f'base_url = "{server.base_url("openai-chat")}"\nprice'))
        return run("eval", write(tasks, "tasks.jsonl"), "--live", "--config", config, "--json", *options)

    return start


def cells():
    rows = lines(Path("outcomes.jsonl").read_text())
    return {(row["id"], tier): cell for row in rows for tier, cell in row["outcomes"].items()}


def test_each_task_runs_on_each_tier_in_a_copy(live):
    with Provider(model) as server:
        report = live(server)
    assert [cell["score"] for cell in cells().values()] == [1, 1, 0, 1]
    assert [cell["calls"] for cell in cells().values()] == [2] * 4
    assert (report["policies"]["fast"]["cost"], report["policies"]["deep"]["cost"]) == pytest.approx((0.002, 0.02))
    assert [path.name for path in Path("project").iterdir()] == ["test_it.sh"]
    with Ledger.open() as ledger:
        assert ledger.thread(cells()["easy", "fast"]["thread"]) is None


def test_an_outage_is_no_score_and_the_run_goes_on_later(live):
    def failing(request):
        return Failure("overloaded") if request.texts[0] == "hard" else model(request)

    with Provider(failing) as server, pytest.raises(ModelError, match=r"hard on fast.*the same command goes on"):
        live(server)
    assert list(cells()) == [("easy", "fast"), ("easy", "deep")]
    with Provider(model) as server:
        live(server)
        with pytest.raises(InputError, match="was another task"):
            live(server, tasks=[{**TASKS[0], "check": "true"}])
    assert [request.texts[0] for request in server.requests] == ["hard"] * 4


def test_the_budget_covers_the_whole_run(live):
    with Provider(model) as server, pytest.raises(BudgetError):
        live(server, "--max-cost", 0.005)
    assert list(cells()) == [("easy", "fast")]


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"prompt": "x"}, [], "line 2: check is missing"),
        ({**TASKS[1], "workspace": "absent"}, [], "line 2: the workspace"),
        (TASKS[0], [], "used twice"),
        (TASKS[1], ["--out", "tasks.jsonl"], "name a new"),
    ],
)
def test_a_bad_task_set_costs_nothing(live, second, options, message):
    with Provider(model) as server, pytest.raises(InputError, match=message):
        live(server, *options, tasks=[TASKS[0], second])
    assert server.requests == []
