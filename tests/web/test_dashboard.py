"""What the pages say, against the command line."""

import csv
import html
import io
import re
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from sqlalchemy import update

from benchmarks.dashboard import CONFIG as SIMULATED
from benchmarks.dashboard import simulate
from gearshift import Usage
from gearshift.analysis import overview
from gearshift.config import load_config
from gearshift.events import UsageEvent
from gearshift.ledger import Ledger, feedback, link_pull_request, record_check, schema
from gearshift.web.dashboard import search, timeline
from gearshift.web.dashboard.rendering import money, percent
from tests.helpers import EASY, HARD, user
from tests.ledger.common import cli
from tests.ledger.conftest import database, postgres  # noqa: F401
from tests.web.dashboards import CONFIG, PAGES, command, converse, serving, words

COMPLAINT = "That didn't work, it is still broken."
DOUBT = {"fast": 0.55, "deep": 0.45}
both_databases = pytest.mark.usefixtures("database")


@pytest.fixture
def client():
    with serving() as client:
        yield client


@pytest.fixture
def simulated():
    with serving(SIMULATED) as client:
        simulate(400, load_config())
        yield client


def found(client, **query):
    links = re.findall(r'href="thread\?([^"]*)"', client.get("/threads", params=query).raise_for_status().text)
    return [parse_qs(html.unescape(link))["id"][0] for link in links]


def summed(since=None):
    with Ledger.open() as ledger:
        return overview.overview_of(ledger, load_config().build_tiers()[-1], since)


def change_thread(id, **values):
    with Ledger.open() as ledger, ledger.writing() as connection:
        connection.execute(update(schema.threads).filter_by(id=id).values(values))


def test_an_empty_page_names_the_command_that_fills_it(client):
    for path in ("/", "/tasks", "/threads"):
        assert "gearshift import FILE" in words(client.get(path))
    assert "gearshift frontier FILE" in words(client.get("/models"))
    assert "[experiments.routing]" in words(client.get("/experiments"))
    converse("one", (EASY, "fast"))
    assert "Label the 1 thread by type: gearshift tasks" in words(client.get("/tasks"))
    with serving(CONFIG + "[experiments.routing]") as declared:
        assert "no threads yet" in (page := words(declared.get("/experiments")))
        assert "gearshift run" in page
        converse("two", (EASY, "fast"))
        assert "Not known yet" in words(declared.get("/experiments"))
    assert "The ledger has threads of routing" in words(client.get("/experiments"))


@both_databases
def test_the_overview_has_the_bills_of_reprice_and_counts_every_step(client):
    converse("switched", (EASY, "fast"), (COMPLAINT, "fast"), ("Now do the docs.", "deep"))
    converse("doubted", (HARD, DOUBT))
    thread = converse("decided", (EASY, "fast"))
    thread.tell(UsageEvent(thread=thread.id, step=1, purpose="router", model="m", usage=Usage(50_000, 5, cost=0.001)))
    bills, page = command("reprice"), words(client.get("/"))
    spent, strongest = bills["recorded_cost"], bills["fixed"]["deep"]["cost"]
    assert strongest == pytest.approx(
        0.12 + 0.13 + 0.14 + 0.12 + 0.12
    )  # no cold read, and none of the decider's tokens
    assert f"Spend {money(spent)} on 3 threads Estimated saving {1 - spent / strongest:.1%}" in page
    assert f"would cost {money(strongest)}." in page
    assert "Fell back 20.0% 1 of 5 steps Escalated 20.0% 1 of 5 steps" in page
    assert "fast 40.0% 33.3% $0.0130 deep 60.0% 66.7%" in page


@both_databases
def test_a_thread_counts_on_its_own_day_and_only_in_its_period(client):
    converse("old", (EASY, "fast"))
    converse("new", (EASY, "fast"))
    change_thread("old", started_at=20_000.9 * 86_400)
    assert min(summed().daily.items()) == ((20_000, "fast"), pytest.approx(0.012))
    assert "on 2 threads" in words(client.get("/"))
    assert "$0.0120 on 1 thread " in words(client.get("/?days=7"))
    assert found(client, days=7) == ["new"]


def test_a_saving_from_a_sample_is_close_to_the_whole(simulated, monkeypatch):
    whole = summed().saving
    monkeypatch.setattr(overview, "SAMPLE_CALLS", 1000)
    part = summed().saving
    assert part.sampled < 100 < whole.sampled == 400
    assert part.share == pytest.approx(whole.share, abs=0.015)
    assert f"from a sample of {part.sampled}" in words(simulated.get("/"))


def test_an_unknown_cost_is_not_zero(client):
    converse("unmetered", (EASY, "fast"), metered=False)
    assert "Spend – on 1 thread; the cost of 1 is unknown or a lower bound Estimated saving –" in words(client.get("/"))
    assert "$" not in words(client.get("/thread?id=unmetered")) + words(client.get("/threads"))
    assert percent(1e-5) == "<0.1%"


def test_imported_threads_have_a_spend_and_steps_but_no_saving(client):
    Path("traces.jsonl").write_text(
        '{"id": "brought", "model": "gpt-4o", "usage": {"prompt_tokens": 1000, "completion_tokens": 100},'
        ' "messages": [{"role": "user", "content": "Fix the typo"}, {"role": "assistant", "content": "Done."}]}'
    )
    assert command("import", "traces.jsonl")["threads"] == 1
    assert "Spend $0.0035 on 1 thread Estimated saving – Nothing is routed yet" in words(client.get("/"))
    page = words(client.get("/thread", params={"id": found(client)[0]}))
    assert page.index("Fix the typo") < page.index("gpt-4o – 0% $0.0035")


def test_threads_of_another_configuration_are_pointed_out(client):
    converse("one", (EASY, "fast"), (HARD, "deep"))
    with serving("") as default:
        assert "tiers that this configuration lacks: deep" in words(default.get("/"))


@both_databases
def test_tasks_has_the_commands_mix(client):
    converse("one", (EASY, "fast"), (COMPLAINT, "fast"))
    converse("two", (HARD, "deep"))
    converse("three", ("What does this function return?", "fast"))
    mix, page = command("tasks"), words(client.get("/tasks"))
    assert len(mix["types"]) > 1
    for name, share in [*mix["types"].items(), ("all", mix["all"])]:
        costs = " ".join(map(money, (share["total_cost"], *share["cost"].values())))
        assert f"{name} {share['threads']} {costs} {share['turns']['median']:g}" in page
    assert COMPLAINT in page


@pytest.mark.parametrize("dearest", [0.9, 30])
def test_models_marks_the_proposed_and_the_configured_tiers(client, dearest):
    Path("board.csv").write_text(f"model,score,cost\ntiny,0.6,0.1\nsmall,0.5,0.2\nlarge,0.9,{dearest}\n")
    assert command("frontier", "board.csv")["tiers"] == {"fast": "tiny", "performance": "large"}
    page = words(response := client.get("/models"))
    assert f"tiny 60.0% – $0.1000 fast small beaten 50.0% – $0.2000 fast large 90.0% – {money(dearest)} deep" in page
    assert "Your tier fast (small) is beaten" in page
    assert all(f'stroke="var(--{end})"' in response.text for end in ("cheapest", "strongest"))


def test_experiments_leads_with_the_commands_verdict(simulated):
    page, report = words(simulated.get("/experiments")), command("experiment", "report")
    headline, _, evidence = report["summary"].partition(": for")
    assert page.index(f"{headline} For{evidence}") < page.index("Quality")
    merged = report["metrics"]["merged"]
    assert "{:+.1f} to {:+.1f} {:.2g}".format(*(100 * end for end in merged["interval"]), merged["p_value"]) in page
    for name, arm in report["arms"].items():
        median = arm["cost"]["median"]
        assert "{} {} {} to {}".format(name, *map(money, (median["value"], *median["interval"]))) in page
    cli("experiment", "stop", "routing", "router")
    assert "has had no new threads since" in words(simulated.get("/experiments"))


def test_an_experiment_by_user_with_three_arms_has_two_verdicts():
    with serving(CONFIG + '[experiments.e]\nunit = "user"\narms = { router = {}, fast = {}, deep = {} }') as client:
        for number in range(24):
            feedback(converse(str(number), (EASY, "fast"), who=f"user-{number // 2}"), number % 3 > 0)
        page, report = words(client.get("/experiments?name=e")), command("experiment", "report")
    assert page.count("Not known yet") == 2
    for name, arm in report["arms"].items():
        assert f"{name}{' control' * (name == 'deep')} {arm['threads']} {arm['units']} " in page


def test_try_it_gives_the_commands_route_and_stores_nothing(client):
    for text in (EASY, HARD):
        route, page = command("route", text), words(client.post("/try", data={"text": text}))
        assert f"{route['tier']} {route['model']} {route['reason']} {route['detail']} {route['confidence']:.2f}" in page
    assert "probabilities" not in words(client.get("/try", params={"text": EASY}))
    assert summed() is None


@both_databases
def test_search_and_filters(client):
    converse("a/1", ("Raise coverage to 100% in my_module", "fast"), (COMPLAINT, "fast"), who="ops")
    converse("b#2", ("Исправь ОШИБКУ [срочно]", "deep"), ("and the docs", "deep"), ("and the tests", "deep"))
    converse("c&3", ("my module is 100 lines", DOUBT))
    feedback("a/1", False)
    feedback("c&3", True)
    record_check("c&3", False)
    link_pull_request("b#2", "acme/shop#1", "merged")
    link_pull_request("c&3", "acme/shop#2", "closed")
    assert found(client, q="", tier="", days="") == ["c&3", "b#2", "a/1"]
    assert found(client, sort="longest") == ["b#2", "a/1", "c&3"]
    for text in ("100%", "my_module", "COVERAGE raise", "still broken", "OPS", "a/1"):
        assert found(client, q=text) == ["a/1"], text
    assert found(client, q="[срочно]") == found(client, q="ОШИБКУ") == ["b#2"]
    assert found(client, q="' OR 1=1 --") == found(client, q="\0") == found(client, q="о*у") == []
    assert found(client, q="module", tier="deep", only="fell back", type="unknown") == ["c&3"]
    kept = {name: found(client, only=name) for name in ("escalated", "thumbs down", "merged", "check failed")}
    assert kept == {"escalated": ["a/1"], "thumbs down": ["a/1"], "merged": ["b#2"], "check failed": ["c&3"]}


def test_search_ignores_case_in_any_alphabet(client):
    converse("one", ("Исправь ОШИБКУ, École", "fast"))
    assert found(client, q="ошибку éCOLE") == ["one"]


def test_pages_of_threads_and_the_export_leave_none_out(simulated):
    paged = [id for page in (1, 2, 3) for id in found(simulated, arm="strongest", sort="dearest", page=page)]
    exported = simulated.get("/threads.csv?arm=strongest&sort=dearest").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert [row["thread"] for row in rows] == paged
    assert search.PAGE < len(set(paged)) == 80
    assert (costs := [float(row["cost"]) for row in rows]) == sorted(costs, reverse=True)
    assert 'href="?arm=strongest&amp;page=2"' in simulated.get("/threads?arm=strongest").text


def test_a_spreadsheet_runs_nothing_in_the_export(client):
    converse("=1+1", ('@SUM(A1);"x"\n=2 é', "fast"), who="-2+3")
    content = client.get("/threads.csv").content
    (row,) = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    assert (row["thread"], row["user"], row["request"]) == ("'=1+1", "'-2+3", '\'@SUM(A1);"x"\n=2 é')
    assert content.startswith(b'\xef\xbb\xbf"thread"')


@both_databases
def test_a_timeline_shows_each_step_and_adds_up_to_its_thread(client, monkeypatch):
    thread = converse("one", (EASY, "fast"), (COMPLAINT, "fast"), ("Go on.", "deep"))
    thread.tell(UsageEvent(thread="one", step=3, purpose="router", model="m", usage=Usage(9, 1, cost=0.5)))
    thread.tell(UsageEvent(thread="one", step=3, purpose="compaction", model="m", usage=Usage(9, 1, cost=2)))
    converse("one", (EASY, "fast"))  # run again from its start
    page = words(client.get("/thread?id=one"))
    assert re.search(r"README 1 fast selected 1.00 0% \$0.0120 .*broken. 2 deep escalated .* 1.00 0% \$0.2200", page)
    assert "3 m compaction – 0% $2.00 1 fast selected 1.00 0% $0.0120" in page
    with Ledger.open() as ledger:
        whole = timeline.timeline_of(ledger, "one")
    assert [step.cost for step in whole.steps] == pytest.approx([0.012, 0.22, 0.64, 2, 0.012])
    assert whole.thread.cost == pytest.approx(2.884)
    monkeypatch.setattr(timeline, "PAGE", 5)
    assert "compaction" not in words(client.get("/thread?id=one"))
    assert "compaction" in words(client.get("/thread?id=one&page=2"))


def test_a_step_says_when_another_tier_answered(client):
    thread = converse("one", (EASY, "fast"), metered=False)
    thread.tell(UsageEvent(thread="one", step=1, purpose="model", model="m", tier="deep", usage=Usage(9, 1, cost=2)))
    assert "1 fast selected served by deep 1.00 0% $2.00" in words(client.get("/thread?id=one"))


def test_a_thread_without_text_says_so(client, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_LEDGER", "no-text")
    converse("quiet", (EASY, "fast")).route_sync([user(EASY)])
    assert "The text was not recorded." in words(client.get("/thread?id=quiet"))
    assert "quiet" in words(client.get("/threads"))


@pytest.mark.parametrize(
    "path", ["/?days=nan", "/tasks?days=-1", "/threads?page=0", "/threads.csv?sort=x", f"/threads?q={'x' * 301}"]
)
def test_a_wrong_address_is_explained(client, path):
    assert f"`{re.split('[?=]', path)[1]}` in the address is wrong" in words(client.get(path), 400)


def test_a_missing_thread_and_a_broken_ledger_are_explained(client, monkeypatch):
    assert "no such thread" in words(client.get("/thread?id=%00"), 404)
    Path("notes.db").write_text("not a database " * 100)
    monkeypatch.setenv("GEARSHIFT_DATABASE_URL", "sqlite:///notes.db")
    assert "cannot use the ledger" in words(client.get("/"), 503)


def test_every_page_needs_the_token_or_a_loopback_name(client):
    with serving(token="a-long-secret") as locked:
        for path in (*PAGES, "/thread?id=x", "/threads.csv"):
            assert locked.get(path).status_code == 401
            assert client.get(path, headers={"host": "rebound.test"}).status_code == 403
