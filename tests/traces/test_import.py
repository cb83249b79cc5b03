"""Plain records, transcripts, bad input, and what holds for every format."""

import gzip
import json
from pathlib import Path

import pytest

from gearshift.analysis.traces.recording import unpack
from gearshift.errors import InputError
from gearshift.harness import Agent
from gearshift.ledger import Ledger
from gearshift.ledger.imports import recordings
from gearshift.router import Router
from gearshift.transcript import transcript_path
from tests.helpers import assistant, exchange, tier, user
from tests.servers import Provider
from tests.traces.helpers import MODEL, answer, conversation, counts, imported, otlp, run, said, span, table, write

CSV = f"""thread,timestamp,model,prompt,input_tokens,output_tokens,cost
a,2026-03-14T10:00:00Z,{MODEL},Add a flag,1200,10,0.5
b,2026-03-14T10:01:00Z,{MODEL},Hello,100,10,0.25
a,2026-03-14T10:02:00Z,{MODEL},"No, that is wrong",300,20,0.5
"""
SPREADSHEET = f"""Usage report

Conversation ID;Created At;Model;Prompt;Prompt Tokens;Completion Tokens;Cost ($)
a;14.03.2026 10:00;{MODEL};Add a flag;1.200;10;0,5

b;14.03.2026 10:01;{MODEL};Hello;100;10;0,25
a;14.03.2026 10:02;{MODEL};No, that is wrong;300;20;0,5
"""


def stored():
    with Ledger.open() as ledger, ledger.engine.connect() as connection:
        return [unpack(row.data) for row in connection.execute(recordings.select())]


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_table():
    Path("clean.csv").write_text(CSV)
    Path("saved.txt").write_text(SPREADSHEET)
    assert counts("saved.txt") == (2, 3, 1600, 40)
    assert [(row.id, row.cost, row.turns) for row in table("threads")] == [("a", 1, 2), ("b", 0.25, 1)]
    assert counts("clean.csv") == (0, 0, 0, 0)


def test_a_conversation_that_has_grown_adds_its_new_calls_only():
    assert imported(conversation("a", "Add a flag")) == (1, 1, 100, 10)
    assert imported(conversation("a", "Add a flag", "Now document it")) == (0, 1, 100, 10)
    assert imported(conversation("a", "Add a flag")) == (0, 0, 0, 0)
    assert said() == ["Add a flag", "Now document it"]


def test_equal_rows_are_separate_calls_and_another_files_row_1_is_new():
    row = {"prompt": "Hello", "input_tokens": 5}
    assert [imported(row, row), imported(row, row)] == [(2, 2, 10, 0), (0, 0, 0, 0)]
    assert [imported({**row, "id": 1}), imported({**row, "id": 1, "prompt": "Bye"})] == [(1, 1, 5, 0)] * 2


def test_an_agents_request_log_has_one_turn_and_its_history_is_stored_once():
    history = [user("<system-reminder>Be safe</system-reminder>Fix the build"), *exchange("shell", {}, "ok")]
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    rows = [{"session_id": "s", "messages": history[:n], "response": {"usage": usage, "model": MODEL}} for n in (1, 3)]
    assert (imported(*rows), said()) == ((1, 2, 200, 10), ["Fix the build"])
    [(first, second)] = stored()
    assert first.messages is second.messages and (first.length, second.length) == (1, 3)


def test_a_subagents_prompt_is_not_the_persons():
    helper = run("sub", parent="root", messages=[user("That is wrong, search again")], second=3)
    imported(run("root", "chain"), run("a", parent="root", second=1), helper)
    assert said() == ["Where is the retry limit set?"]


def test_other_fields_do_not_change_a_plain_records_format():
    extras = [{"patch": "diff"}, {"observations": ["ok"]}, {"data": [1]}]
    assert imported(*(conversation(n, "Hi", **extra) for n, extra in enumerate(extras))) == (3, 3, 300, 30)


def test_one_message_a_row():
    Path("chat.csv").write_text(
        "chat_id,role,content\n1,user,Hi\n2,user,Yo\n1,Assistant,Hello\n2,assistant,Hey\n1,user,Bye\n"
    )
    assert (counts("chat.csv"), said()) == ((2, 2, 0, 0), ["Hi", "Bye", "Yo"])


def test_a_cost_for_the_whole_conversation_is_kept():
    imported({**conversation("a", "One", "Two", cost=None), "cost": 3})
    assert [call.cost for call in table("calls")] == [1.5, 1.5]


def test_unknown_costs_stay_unknown_until_a_tier_prices_the_model():
    file = write(
        [
            {"thread": "a", "model": "house-7b", "input_tokens": 1_000_000},
            {"thread": "b", "prompt": "Hi", "cost": float("nan")},
        ]
    )
    added = answer("import", file)
    assert (added["unpriced_models"], added["calls_without_usage"]) == (["house-7b"], 1)
    assert [row.cost for row in table("threads")] == [None, None]
    Path("own.toml").write_text('[tiers.a]\nmodel = "openai-chat:house-7b"\nprice = { input = 2, output = 4 }')
    assert answer("import", file, "--config", "own.toml")["cost"] == 2
    assert answer("import", file)["cost"] == 0
    assert [row.cost for row in table("threads")] == [2, None]


def test_keys_and_broken_characters_do_not_reach_the_ledger(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789")
    imported(conversation("a", "Use sk-0123456789 \ud83d\0!"))
    assert said() == ["Use [redacted] ?!"]
    assert "sk-0123456789" not in repr(stored())


def test_text_is_not_kept_when_the_configuration_says_so():
    Path("own.toml").write_text("[ledger]\ntext = false")
    assert counts(write([conversation("a", "A secret plan", "More")]), "--config", "own.toml") == (1, 2, 200, 20)
    assert said() == [None, None] and "secret" not in repr(stored())
    assert list(answer("tasks")["types"]) == ["unknown"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"prompt": "cut', "not valid JSON"),
        ('{"colour": "red"}', "not a LangSmith, Langfuse or OpenTelemetry record"),
        ("7", "expected an object"),
        ('{"prompt": "x", "input_tokens": -5}', "input_tokens is '-5'"),
        ('{"prompt": "x", "input_tokens": "many"}', "input_tokens is 'many'"),
        ('{"prompt": "x", "cost": Infinity}', "the cost is 'inf'"),
        ('{"prompt": "x", "timestamp": "01/02/2026"}', "day or the month"),
        ('{"messages": [{"role": "wizard", "content": "x"}]}', "message 1: unknown role"),
        ('{"run_type": "llm"}', "needs an `id`"),
        ('{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "x"}]}]}]}', "needs a trace id and a span id"),
        ('[{"prompt": "x"}, {"observations": 5}]', "record 2: the record cannot be read"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_added(line, problem):
    Path("bad.jsonl").write_text(f"{json.dumps(conversation('a', 'Hi'))}\n\n{line}\n")
    with pytest.raises(InputError, match=rf"bad\.jsonl, line 3.*{problem}"):
        counts("bad.jsonl")
    assert table("threads") == []


def test_files_without_model_calls_are_refused():
    with pytest.raises(InputError, match="no model calls"):
        imported(otlp(span("01")))
    with pytest.raises(InputError, match="empty"):
        imported()


async def test_a_transcript_counts_once_with_or_without_the_ledgers_own_record(tmp_path, monkeypatch):
    with Provider(["First.", "Second."]) as server:
        agent = Agent(Router([tier("only", server, "anthropic")]))
        with agent.conversation() as talk:
            used = (await talk.run("Add a flag")).usage + (await talk.run("That is wrong")).usage
    path, before = transcript_path(talk.id), answer("reprice")["recorded_cost"]
    assert counts(path) == (0, 0, 0, 0)
    assert before == answer("reprice")["recorded_cost"] == pytest.approx(used.cost)
    monkeypatch.setenv("GEARSHIFT_HOME", str(tmp_path / "elsewhere"))
    assert counts(path.parent) == (1, 2, used.input_tokens, used.output_tokens)
    assert said() == ["Add a flag", "That is wrong"]


def test_the_command_as_a_user_runs_it(gearshift):
    Path("week.jsonl.gz").write_bytes(gzip.compress(json.dumps(conversation("a", "Hi")).encode()))
    done = gearshift("import", "week.jsonl.gz", "-", input=json.dumps([user("Yo"), assistant("Hey")]))
    assert done.stdout.startswith("Added 2 threads and 2 calls (plain): 100 tokens in, 10 out, at least $0.0100.")
    missing = gearshift("import", "nowhere.csv")
    assert (missing.returncode, missing.stderr) == (2, "error: cannot read nowhere.csv: No such file or directory\n")
