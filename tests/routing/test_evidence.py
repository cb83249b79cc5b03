import json

import pytest

from gearshift import Message, Router, Tier
from tests.helpers import Scripted, assistant, exchange, shell, user

TIERS = [Tier("fast", "x:a"), Tier("mid", "x:b"), Tier("deep", "x:c")]
TRACE = "Traceback (most recent call last):\n  File \"a.py\", line {}, in f\nKeyError: 'id'"


def tiers_after(*steps, **options):
    """The tier after each step, for a decider that always wants the cheapest."""
    thread, messages = Router(TIERS, Scripted("fast"), **options).thread(), [user("a task")]
    thread.route_sync(messages)
    return " ".join(thread.route_sync(messages := messages + step).tier for step in steps)


def edit(number, result="edited", **flags):
    return exchange("edit", {"path": "a.py", "new": str(number)}, result, **flags)


def anthropic(name, content, **flags):
    return [
        assistant([{"type": "tool_use", "id": "t", "name": name, "input": {"n": id(content)}}]),
        user([{"type": "tool_result", "tool_use_id": "t", "content": content, **flags}]),
    ]


STALLS = {
    "one command": lambda n: shell("pytest", f"FAILED a.py::t - assert 1 == 2\n1 failed in 0.{n}1s", 1),
    "three commands": lambda n: shell(["python a.py", "make run", "./run.sh"][n], TRACE.format(n), 1),
    "plain text": lambda n: exchange("bash", {"command": f"pytest -k {n}"}, "FAILED a.py::t\n1 failed"),
    "returncode tag": lambda n: exchange("sh", {"cmd": f"go {n}"}, "<returncode>2</returncode>\n<output>no</output>"),
    "json exit code": lambda n: exchange("run", {"n": n}, json.dumps({"stdout": "no", "exit_code": 3})),
    "empty flagged results": lambda n: anthropic(f"tool{n}", [], is_error=True),
    "langchain status": lambda n: exchange("issue_refund", {"n": n}, "declined", status="error"),
    "a support tool's error": lambda n: exchange("find_order", {"n": n}, '{"error": "order not found"}'),
    "a failure behind a pipe": lambda n: shell(f"pytest -q | tail -{n + 5}", "FAILED a.py::t\n1 failed"),
    "an edit": lambda n: edit(n, "Error: the old text was not found"),
    "a loop": lambda n: exchange("find_order", {"id": 7}, "pending"),
}


@pytest.mark.parametrize("cadence", ["step", "turn", "thread"])
@pytest.mark.parametrize("stall", STALLS)
def test_the_third_time_is_a_stall(stall, cadence):
    assert tiers_after(*map(STALLS[stall], range(3)), cadence=cadence) == "fast fast mid"


WORK = {
    "a file about errors": lambda n: exchange(
        "read_file", {"path": f"{n}.md"}, "Error: out of memory\nFAILED\nSee FAQ"
    ),
    "a log read in the shell": lambda n: exchange("bash", {"command": f"cat {n}.log"}, TRACE.format(1)),
    "a file that ends in an exit code": lambda n: exchange("Read", {"path": str(n)}, "the log\nexit code 1"),
    "exit code 0 over alarming text": lambda n: shell(f"python {n}.py", TRACE.format(1)),
    "a false error flag over text": lambda n: exchange("run", {"n": n}, TRACE.format(1), is_error=False),
    "searches with no match": lambda n: shell(f"cd src && grep -r name{n} .", "", 1),
    "progress": lambda n: shell("pytest", f"{9 - n} failed, {n} passed", 1) + edit(n),
    "different errors": lambda n: shell("python a.py", f"{'ABCDE'[n]}Error: x", 1),
    "passing tests between edits": lambda n: edit(n) + shell("pytest", "3 passed, 0 failed"),
    "a failure that is fixed each time": lambda n: shell("make", "error: x", 2) + edit(n) + shell("make"),
}


@pytest.mark.parametrize("work", WORK)
def test_errors_are_normal_work(work):
    assert tiers_after(*map(WORK[work], range(5))) == " ".join(["fast"] * 5)


def test_a_declared_effect_outranks_the_name():
    steps = [exchange("kb", {"n": n}, TRACE.format(1)) for n in range(3)]
    assert tiers_after(*steps).endswith("mid")
    assert tiers_after(*steps, effects={"kb": "read"}).endswith("fast")


def test_it_is_held_until_what_failed_passes():
    failing = [shell("python -m pytest tests/test_a.py -x", "1 failed", 1) for _ in range(3)]
    after = [shell("ls"), edit(1), shell("pytest tests/test_b.py"), shell("cd . && pytest -q tests")]
    assert tiers_after(*failing, *after) == "fast fast mid mid mid mid fast"


def test_a_failing_edit_is_held_until_an_edit_lands():
    failing = [edit(n, "not found", is_error=True) for n in range(3)]
    assert tiers_after(*failing, shell("cat a.py"), edit(9)) == "fast fast mid mid fast"


def test_each_tier_gets_its_own_three_tries():
    assert (
        tiers_after(*(shell("pytest", "1 failed", 1) for _ in range(9))) == "fast fast mid mid mid deep deep deep deep"
    )


def test_a_loop_of_two_calls_ends_after_new_work():
    loop = [step for _ in range(3) for step in (shell("cat a"), shell("cat b"))]
    assert tiers_after(*loop, edit(1), edit(2), edit(3)) == "fast fast fast fast fast mid mid mid fast"


def test_a_complaint_is_held_until_the_task_changes():
    complaint, other = user("that didn't work, same error"), user("Now list the open pull requests.")
    steps = [assistant("Done."), complaint], shell("pytest"), [assistant("Done."), other]
    assert tiers_after(*steps) == "mid mid fast"


def test_a_failed_repair_escalates_but_a_first_one_does_not():
    repair = [assistant("oops"), Message("user", "invalid", source="repair")]
    assert tiers_after(repair, repair) == "fast mid"


def test_compaction_neither_ends_trouble_nor_doubles_it():
    thread = Router(TIERS, Scripted("fast")).thread()
    failing = [m for _ in range(3) for m in shell("pytest", "1 failed", 1)]
    thread.route_sync(start := [user("a task"), *shell("ls"), *shell("pwd")])
    summary = user("Summary of the conversation so far: the tests fail.")
    histories = [start + failing, [start[0], summary, *failing], [summary], [summary, *shell("pytest")]]
    assert [thread.route_sync(history).tier for history in histories] == ["mid", "mid", "mid", "fast"]
