"""Other harnesses' messages, tools and result formats read as our own do."""

import json

import pytest

from gearshift.deciders.intent import intent_of
from gearshift.routing.history import History
from gearshift.routing.messages import read_message
from tests.helpers import HARD, assistant, exchange, shell, user

HEADER = "=== test session starts ===\n" + "plugins: cov, xdist\n" * 20
FORMATS = {
    "codex json": lambda out, code, n: json.dumps({"output": out, "metadata": {"exit_code": code, "duration": n}}),
    "codex text": lambda out, code, n: f"Exit code: {code}\nWall time: 0.{n} seconds\nOutput:\n{out}",
    "codex exec": lambda out, code, n: f"Chunk ID: a{n}\nWall time: {n} s\nProcess exited with code {code}\n{out}",
    "openhands": lambda out, code, n: f"{out}\n[Current directory: /w]\n[Command finished with exit code {code}]",
    "gemini": lambda out, code, n: f"Output: {out}\nExit Code: {code}\nSignal: (none)\nProcess Group PGID: {n}",
    "subprocess": lambda out, code, n: json.dumps({"stdout": out, "stderr": "", "exitCode": code, "ms": n}),
}
RUNS = {
    "one failure": (lambda n: (f"pytest -n {n}", f"{HEADER}FAILED a.py::t", 1), "stall"),
    "different failures": (lambda n: ("pytest", f"{HEADER}FAILED a.py::t{n}", 1), None),
    "a loop": (lambda n: ("ls", "a b", 0), "loop"),
    "a missing file": (lambda n: (f"head -{n} a", "head: a: No such file or directory", 1), "stall"),
    "no match": (lambda n: (f"rg name{n}", "", 1), None),
    "a log": (lambda n: (f"cat {n}.log", "Error: x\nexit code 1", 0), None),
    "alarming output": (lambda n: (f"python {n}.py", "ValueError: x\nexit code 1", 0), None),
}


def read(messages):
    history = History(intent_of, {})
    for message in (message for raw in messages for message in read_message(raw)):
        history.add(message)
    return history


def thrice(step):
    trouble = read([user("a task"), *step(1), *step(2), *step(3)]).evidence.trouble
    return trouble and trouble.kind


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("form", FORMATS)
def test_shell_results(form, run):
    def step(n):
        command, output, code = RUNS[run][0](n)
        arguments = {"command": ["bash", "-lc", command], "description": f"try {n}"}
        return exchange("shell", arguments, FORMATS[form](output, code, n))

    assert thrice(step) == RUNS[run][1]


@pytest.mark.parametrize(
    ("name", "result", "trouble"),
    [
        ("Edit", "<tool_use_error>String to replace not found in file.\nString: raise Error(#)", "stall"),
        ("apply_patch", "apply_patch verification failed: Failed to find expected lines in a.py:\nx = #", "stall"),
        ("view", "ERROR:\nThe path /a.py does not exist.", "stall"),
        ("find_order", "Error: ValueError('no database')\n Please fix your mistakes.", "stall"),
        ("issue_refund", '{"content": [], "isError": true}', "stall"),
        ("issue_refund", '{"order": 5, "success": false}', "stall"),
        ("issue_refund", '{"error": "", "ok": true}', None),
        ("get_payment", '{"status": "failed"}', None),
        ("write_stdin", "Chunk ID: a#\nWall time: 5 s\nProcess running with session ID 1", None),
    ],
)
def test_other_tools_results(name, result, trouble):
    def step(n):
        arguments = {"file_path": "a.py", "old": n} if name == "Edit" else {"n": name == "write_stdin" or n}
        return exchange(name, arguments, result.replace("#", str(n)))

    assert thrice(step) == trouble


def test_the_responses_apis_own_shell_and_bedrock():
    def responses(n):
        output = [{"stdout": "", "stderr": "no", "outcome": {"type": "exit", "exit_code": 2}}]
        call = {"type": "shell_call", "call_id": "c", "action": {"commands": [f"make -j{n}"]}}
        return [call, {"type": "shell_call_output", "call_id": "c", "output": output}]

    def bedrock(n):
        result = {"toolUseId": "c", "content": [{"text": "no"}], "status": "error"}
        return [assistant([{"toolUse": {"toolUseId": "c", "name": "f", "input": n}}]), user([{"toolResult": result}])]

    assert (thrice(responses), thrice(bedrock)) == ("stall", "stall")


def test_a_file_read_through_plain_text_is_no_failure():
    assert thrice(lambda n: [assistant("<read_file>"), user(f"[read_file for '{n}'] Result:\nKeyError: x")]) is None


EDIT, TESTS = exchange("Edit", {"file_path": "a.py"}, "ok"), shell("pytest", "3 passed")
TODO = exchange("TodoWrite", {"todos": []}, "ok")


@pytest.mark.parametrize(
    ("steps", "settled"),
    [
        (EDIT + TESTS + TODO, True),
        (exchange("shell", {"command": ["apply_patch", "+def test_a():\n+ pytest.x"]}, "ok") + TESTS, True),
        (TODO + TESTS, False),
        (exchange("update_plan", {}, "ok") + TESTS, False),
        (shell("git checkout -b fix && mkdir out") + TESTS, False),
        (EDIT + shell("pytest --version"), False),
        (EDIT + shell("python fetch_latest.py"), False),
    ],
)
def test_the_hard_part_is_over_only_once_a_real_change_is_tested(steps, settled):
    assert read([user(HARD), *steps]).evidence.settled == settled


@pytest.mark.parametrize(
    "message",
    [
        user([{"text": HARD}]),
        {"role": " User ", "content": HARD},
        {"type": "human", "data": {"content": HARD}},
        {"lc": 1, "type": "constructor", "kwargs": {"type": "human", "content": HARD}},
        {"type": "user", "message": user(HARD)},
        {"type": "response_item", "payload": {"type": "message", **user([{"type": "input_text", "text": HARD}])}},
    ],
)
def test_a_request_however_it_was_saved(message):
    assert read([message]).request == (HARD,)


@pytest.mark.parametrize(
    "text",
    [
        "<turn_aborted>The user interrupted the previous turn.</turn_aborted>",
        "[read_file for 'README.md'] Result:\n# Shop",
        "EXECUTION RESULT of [execute_bash]:\nREADME.md",
        "Please continue working on the task on whatever approach you think is suitable.",
        "thanks! now do it",
        "great, thanks. implement it",
        "perfect, thanks! go for it",
        "nice, thank you. next step please",
    ],
)
def test_the_hard_request_still_stands_after(text):
    assert read([user(HARD), assistant("Here is a plan."), user(text)]).request[0] == HARD


@pytest.mark.parametrize("text", ["thanks, that'll do it", "thanks, I'll do it myself", "thanks for the fix"])
def test_thanks_that_order_nothing(text):
    assert read([user(HARD), assistant("Done."), user(text)]).intent == "thanks"
