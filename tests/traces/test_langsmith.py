import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from gearshift.errors import ConfigError, GearshiftError
from tests.conftest import require
from tests.helpers import assistant, user
from tests.servers.loopback import Loopback
from tests.servers.script import Raw
from tests.traces.helpers import MODEL, answer, counts, imported, run, said, table, write

TRACE = [
    run("root", "chain", tokens=(300, 30)),
    run("a", parent="root", second=1),
    run("tool", "tool", "root", (0, 0), second=3),
    run("b", parent="root", tokens=(200, 20), second=5, prompt_token_details={"cache_read": 64}),
]


def test_a_chain_repeats_its_calls_totals_and_is_not_counted():
    assert imported(*reversed(TRACE)) == (1, 2, 300, 30)
    [thread] = table("threads")
    assert (thread.id, thread.source, thread.model, thread.cache_read_tokens) == ("root", "langsmith", MODEL, 64)
    assert thread.ended_at - thread.started_at == 5
    assert thread.cost == pytest.approx((236 * 0.15 + 64 * 0.075 + 30 * 0.6) / 1e6)


def test_threads_are_named_by_metadata_and_never_by_the_project():
    def turn(trace, thread, second, *messages):
        root = run(trace, "chain", messages=messages, trace_id=trace, second=second, extra={"metadata": thread})
        return [root, run(f"{trace}-call", parent=trace, messages=messages, trace_id=trace, second=second)]

    first = turn("t1", {"thread_id": "chat"}, 0, user("Add a flag"))
    second = turn("t2", {"session_id": "chat"}, 9, user("Add a flag"), assistant("Done"), user("It still fails"))
    assert imported(*second, *first, *turn("t3", {}, 20, user("Hello"))) == (2, 3, 300, 30)
    assert said() == ["Add a flag", "It still fails", "Hello"]


def test_roots_alone_count_until_their_calls_arrive():
    assert imported(TRACE[0]) == (1, 1, 300, 30)
    assert imported(*TRACE[1:]) == (0, 1, 0, 0)
    assert imported(TRACE[0]) == (0, 0, 0, 0)


@pytest.mark.parametrize("delivery", ["lines", "batch", "apart"])
def test_a_post_and_its_patch_are_one_call(delivery):
    human = {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Top genres?"}}
    post = {"id": "a", "run_type": "llm", "inputs": {"messages": [[human]]}, "start_time": "2026-03-02T10:00:00"}
    reply = {"kwargs": {"usage_metadata": {"input_tokens": 90, "output_tokens": 9}}}
    patch = {"id": "a", "outputs": {"generations": [[{"message": reply}]]}}
    if delivery == "apart":
        assert imported(post) == (1, 1, 0, 0)
        assert imported({"operation": "patch", **patch}) == (0, 0, 90, 9)
    else:
        records = (
            [{"operation": "patch", **patch}, post] if delivery == "lines" else [{"post": [post], "patch": [patch]}]
        )
        assert imported(*records) == (1, 1, 90, 9)
    assert said() == ["Top genres?"]


def test_runs_without_a_trace_id_follow_their_parents():
    runs = [run("c", parent="mid"), run("mid", "chain", "top"), run("d", parent="top"), run("top", "chain")]
    assert imported(*({**one, "trace_id": None} for one in runs)) == (1, 2, 200, 20)


def test_a_call_that_starts_after_its_parent_ended_is_another_call():
    assert imported(run("root"), run("next", parent="root", second=5)) == (1, 2, 200, 20)


def test_a_tree_of_child_runs_in_an_indented_list():
    Path("tree.json").write_text(json.dumps([{**TRACE[0], "child_runs": TRACE[1:]}], indent=2))
    assert counts("tree.json") == (1, 2, 300, 30)


def test_a_bulk_export_is_a_folder_of_parquet_with_json_in_its_cells():
    try:
        import pyarrow.parquet
    except ImportError:
        require(False, "pyarrow is not installed")
    for day, runs in enumerate([TRACE[:2], TRACE[2:]]):
        rows = [
            {
                **{name: json.dumps(value) if isinstance(value, dict) else value for name, value in one.items()},
                **{name: datetime.fromisoformat(one[name]) for name in ("start_time", "end_time")},
                "total_cost": Decimal("0.25"),
            }
            for one in runs
        ]
        (folder := Path(f"export/runs/year=2026/day={day}")).mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "part.parquet")
    assert counts("export") == (1, 2, 300, 30)
    assert (table("threads")[0].cost, said()) == (0.5, ["Where is the retry limit set?"])
    assert counts(write(TRACE)) == (0, 0, 0, 0)


class LangSmith(Loopback):
    """A project of two pages."""

    ID = "11111111-1111-4111-8111-111111111111"

    def __init__(self, projects=1, status=200):
        super().__init__()
        self.projects, self.status = projects, status

    def respond(self, method, request):
        self.requests.append(request)
        if request.path.endswith("/info"):
            return Raw(200, {"version": "0.16.0"})
        if request.path.endswith("/sessions"):
            project = {"id": self.ID, "tenant_id": self.ID, "name": "agent", "reference_dataset_id": None}
            return Raw(200, [project] * self.projects)
        assert request.path == "/api/v2/runs/query" and request.body["project_ids"] == [self.ID]
        page = TRACE[2:] if request.body.get("cursor") else TRACE[:2]
        listed = [
            {**one, "run_type": one["run_type"].upper(), "parent_run_ids": ["root"] if one["parent_run_id"] else []}
            | {"prompt_token_details": {"raw": one.get("prompt_token_details")}, "thread_id": "chat"}
            for one in page
        ]
        items = [
            {name: value for name, value in one.items() if name.upper() in request.body["selects"]} for one in listed
        ]
        return Raw(self.status, {"items": items, "next_cursor": None if request.body.get("cursor") else "more"})


@pytest.fixture
def langsmith(monkeypatch):
    from langsmith.utils import get_env_var

    with LangSmith() as server:
        monkeypatch.setenv("LANGSMITH_ENDPOINT", server.url)
        monkeypatch.setenv("LANGSMITH_API_KEY", "lsv2-test-key")
        get_env_var.cache_clear()
        yield server
    get_env_var.cache_clear()


def test_a_project_is_read_page_by_page(langsmith):
    added = answer("import", "--langsmith", "agent")
    assert [added[name] for name in ("threads", "calls", "input_tokens", "cache_read_tokens")] == [1, 2, 300, 64]
    assert table("threads")[0].id == "chat"
    assert langsmith.requests[-1].headers["x-api-key"] == "lsv2-test-key"


def test_a_missing_project_and_a_refusal_are_named(langsmith):
    langsmith.status = 403
    with pytest.raises(GearshiftError, match=r"403.*LANGSMITH_API_KEY"):
        answer("import", "--langsmith", "agent")
    langsmith.projects = 0
    with pytest.raises(ConfigError, match="no project 'agent'"):
        answer("import", "--langsmith", "agent")
