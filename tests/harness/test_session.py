"""`gearshift run` with no task."""

import os
import pty
import select
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gearshift.cli import build
from gearshift.errors import ConfigError
from tests.helpers import lines
from tests.servers import Failure, Provider, Reply, SystemOne

HUNDRED = {"input": 90, "output": 10}


@pytest.fixture
def run():
    """The arguments that run against a server, with a decider that always picks `fast`."""

    def arguments(server):
        tiers = [
            f'[tiers.{name}]\nmodel = "openai-chat:{name}"\nbase_url = "{server.base_url("openai-chat")}"\n'
            "price = { input = 100, output = 100 }\ncache_ttl = 0\n"
            for name in ("fast", "deep")
        ]
        head = f'[decider]\nkind = "systemone"\nbase_url = "{decider.url}/v1"\nprice = {{ input = 0, output = 0 }}\n'
        Path("own.toml").write_text(head + "".join(tiers))
        return ["run", "--config", "own.toml", "--sandbox", "host"]

    with SystemOne(lambda *_: {"fast": 0.99, "deep": 0.01}) as decider:
        yield arguments


def invoke(*arguments, input=""):
    return CliRunner().invoke(build(["run", "replay"]), arguments, input=input)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_lines_from_a_pipe_are_tasks_and_commands_in_one_thread(serve, run, form):
    server = serve(lambda request: Reply(f"from {request.model}", usage=HUNDRED))
    done = invoke(*run(server), *form, input="one\n/pin deep\ntwo\n\n/auto\n/tmp is full\n/cost\n/exit\nnever\n")
    assert (done.exit_code, [request.model for request in server.requests]) == (0, ["fast", "deep", "fast"])
    assert server.requests[-1].texts == ["one", "from fast", "two", "from deep", "/tmp is full"]
    assert done.stderr.splitlines()[-1].startswith("$0.0300, ")


def test_a_mistyped_pin_in_a_pipe_stops_before_any_task(serve, run):
    server = serve()
    assert isinstance(invoke(*run(server), input="/pin deeep\ngo\n").exception, ConfigError)
    assert server.requests == []


def test_a_replay_shows_the_task_and_why_the_run_failed(serve, run):
    failed = invoke(*run(serve([Failure("quota")])), "count the files", "--json")
    shown = invoke("replay", lines(failed.stdout)[-1]["thread"]).stderr
    assert shown.startswith("> count the files\nstep 1  fast 0.98  selected")
    assert "add credit with the provider" in shown


def test_a_missing_key_and_a_dead_server_get_one_line_each(gearshift, run):
    missing = gearshift("run", "go")
    assert (missing.returncode, missing.stderr.count("\n")) == (2, 1)
    assert missing.stderr.endswith("set the environment variable ZAI_API_KEY\n")
    with Provider() as server:
        arguments = run(server)
    with Path("own.toml").open("a") as file:
        file.write("[agent]\nretries = 0\n")
    dead = gearshift(*arguments, "go", "--json")
    assert (dead.returncode, dead.stderr.count("\n"), lines(dead.stdout)[-1]["status"]) == (1, 1, "failed")
    assert "start the server or correct base_url" in dead.stderr


def test_the_command_exports_its_spans_before_it_ends(gearshift, serve, run, monkeypatch):
    collector = serve(rejects=True)  # it records what it is sent, whatever it answers
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    assert gearshift(*run(serve(["done"])), "go").returncode == 0
    sent = b"".join(request.raw for request in collector.requests if request.path == "/v1/traces")
    assert [name in sent for name in (b"invoke_agent gearshift", b"route fast", b"chat fast")] == [True] * 3


def test_ctrl_c_cancels_the_step_and_keeps_the_thread(serve, run):
    asked = threading.Event()

    def answer(request):
        if asked.is_set():
            return Reply("the answer", usage=HUNDRED)
        asked.set()
        return Failure("hang")

    def expect(text):
        seen = ""
        while text not in seen:
            assert select.select([keyboard], [], [], 60)[0], seen
            seen += os.read(keyboard, 4096).decode(errors="replace")
        return seen

    server, (keyboard, terminal) = serve(answer), pty.openpty()
    # The terminal has to be the child's controlling one, for Ctrl-C to become a signal.
    start = "import os; os.login_tty(0); from gearshift.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, *run(server)], stdin=terminal, stdout=terminal, stderr=terminal
    ) as child:
        try:
            expect("[auto, $0.0000] > ")
            os.write(keyboard, b"first task\n")
            assert asked.wait(60)
            os.write(keyboard, b"\x03")
            assert "cancelled" in expect("] > ")
            os.write(keyboard, b"/pin deep\n")
            expect("[deep, ")
            os.write(keyboard, b"/continue\n")
            assert "the answer" in expect("[deep, at least $0.0100] > ")
            os.write(keyboard, b"/exit\n")
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(keyboard)
            os.close(terminal)
    assert [(request.model, request.texts) for request in server.requests] == [
        ("fast", ["first task"]),
        ("deep", ["first task"]),
    ]
