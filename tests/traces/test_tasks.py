import time
from pathlib import Path

import pytest

from gearshift.analysis.tasks.types import BUILT_IN
from gearshift.config import load_config
from gearshift.errors import ConfigError, InputError
from gearshift.router import Router
from tests.helpers import EASY, HARD
from tests.ledger.conftest import database, postgres  # noqa: F401
from tests.servers import SystemOne
from tests.servers.script import Raw
from tests.traces.helpers import answer, conversation, imported, shown, table

QUESTION = "Where do we define the retry limit?"
FEATURE = "Add an endpoint that lets users export their orders as CSV."
COMPLAINT = "No, that's wrong. It still doesn't work."


def types():
    return {row.id: row.task_type for row in table("threads")}


def test_the_whole_path_on_either_database(database):  # noqa: F811
    times = {"start_time": "2026-03-02T10:00:00", "end_time": "2026-03-02T10:01:00"}
    questions = [conversation(f"q{n}", QUESTION, cost=n, **times) for n in range(1, 12)]
    imported(*questions, conversation("f", "hi", FEATURE, COMPLAINT), {"thread": "u", "input_tokens": 5})
    mix = answer("tasks")
    assert {name: share["threads"] for name, share in mix["types"].items()} == {
        "question": 11,
        "feature": 1,
        "unknown": 1,
    }
    question = mix["types"]["question"]
    assert (question["share"], question["total_cost"], question["cost"]) == (11 / 13, 66, {"median": 6, "p90": 10})
    assert (question["duration"]["median"], mix["types"]["feature"]["turns"]["median"]) == (60, 3)
    assert mix["types"]["unknown"]["cost"] == {"median": None, "p90": None}
    assert [(found["thread"], found["complaint"]) for found in mix["frustrated"]] == [("f", COMPLAINT)]
    assert (mix["labelled"], answer("tasks")["labelled"]) == (13, 0)

    imported(conversation("q1", QUESTION, COMPLAINT))
    again = answer("tasks")
    assert (again["labelled"], again["all"]["frustrated"]) == (1, 2)
    assert answer("reprice")["threads_left_out"] == {"no text": 1}


def test_a_bug_report_and_thanks_are_not_frustration():
    imported(conversation("a", "This is broken, it still doesn't work!", "Thanks, perfect."))
    assert answer("tasks")["frustrated"] == []


def test_days_keeps_to_recent_threads_and_an_empty_ledger_says_what_to_do():
    with pytest.raises(InputError, match="gearshift import"):
        answer("tasks")
    imported(conversation("old", QUESTION, time="2020-01-01"), conversation("new", FEATURE, time=time.time()))
    assert list(answer("tasks", "--days", 7)["types"]) == ["feature"]


def test_users_text_cannot_drive_the_terminal():
    imported(conversation("a\x1b[2J", f"{FEATURE}\x1b]0;x\x07", COMPLAINT))
    text = shown("tasks")
    assert COMPLAINT in text and "\x1b" not in text


def test_own_types_by_subject_and_by_kind_of_work():
    requests = {"a": "I was charged twice, refund me", "b": "My parcel has not arrived", "c": "Fix the crash on login"}
    imported(*(conversation(id, text) for id, text in {**requests, "d": "Write a haiku about moss"}.items()))
    Path("types.toml").write_text('billing = "Charges and refunds"\n[shipping]\nexamples = ["Where is my package?"]')
    answer("tasks", "--types", "types.toml", "--type", "bug report", "--type", "other")
    assert types() == {"a": "billing", "b": "shipping", "c": "bug report", "d": "other"}


@pytest.mark.parametrize(
    ("text", "problem"), [('a = "x"', "from 2 to 100"), ('a = "x"\nb = 3', "b must be"), ("a = ", "not valid TOML")]
)
def test_bad_types_are_named(text, problem):
    Path("types.toml").write_text(text)
    with pytest.raises(ConfigError, match=problem):
        answer("tasks", "--types", "types.toml")


def test_a_remote_decider_is_asked_once_a_thread_and_a_failure_loses_nothing():
    imported(conversation("a", "Refund me"), conversation("b", "Lost parcel"))
    down = [True]

    def reply(state, _):
        if "Refund" in str(state):
            return {"billing": 0.9, "shipping": 0.1}
        return Raw(400, {"detail": "no"}) if down else {"billing": 0.1, "shipping": 0.9}

    with SystemOne(reply) as server:
        Path("own.toml").write_text(f'[decider]\nkind = "systemone"\nbase_url = "{server.url}/v1"')
        command = ("tasks", "--config", "own.toml", "--type", "billing=Money", "--type", "shipping=Parcels")
        with pytest.raises(ConfigError, match="labels so far are saved"):
            answer(*command)
        down.clear()
        assert (answer(*command)["labelled"], types()) == (1, {"a": "billing", "b": "shipping"})
        assert answer("tasks", "--config", "own.toml", "--local")["labeller"] == "local"
    assert len(server.requests) == 3


def test_the_draft_is_configuration_that_keeps_the_users_tiers():
    awkward = 'Fix the typo in "C:\\docs\\README" \x7f'
    Path("own.toml").write_text(
        '[tiers."my small"]\nmodel = "openai:a"\nprice = { input = 1, output = 2 }\n[tiers.big]\nmodel = "openai:b"'
    )
    imported(conversation("a", EASY), conversation("b", HARD), conversation("c", awkward))
    answer("tasks", "--config", "own.toml", "--draft", "draft.toml")
    small, big = load_config("draft.toml").build_tiers()
    assert (small.name, small.price.output, set(small.examples)) == ("my small", 2, {EASY, awkward})
    assert (big.examples, big.criteria) == ([HARD], "")  # one thread says nothing of its type
    imported(conversation("d", HARD), conversation("e", HARD))
    answer("tasks", "--config", "own.toml", "--draft", "more.toml")
    assert load_config("more.toml").build_tiers()[1].criteria == BUILT_IN[types()["b"]].description
    assert Router.load("draft.toml").thread().route_sync([{"role": "user", "content": EASY}]).tier == "my small"
    with pytest.raises(InputError, match="exists already"):
        answer("tasks", "--draft", "own.toml")


def test_a_type_that_frustrates_its_users_is_drafted_a_tier_up():
    def tier_of_questions(*turns):
        imported(*(conversation(f"q{n}", QUESTION, *turns) for n in range(4)))
        answer("tasks", "--draft", file := f"{len(turns)}.toml")
        return [tier.name for tier in load_config(file).build_tiers() if "Questions" in tier.criteria]

    assert [tier_of_questions(), tier_of_questions(COMPLAINT)] == [["fast"], ["balanced"]]
