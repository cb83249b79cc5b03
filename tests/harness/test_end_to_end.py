"""`gearshift run` as a user runs it: a real process and sandbox, with scripted servers for the models."""

import sys
from pathlib import Path

import pytest

from tests.helpers import MODELS, lines
from tests.servers import Call, Provider, Reply, SystemOne

TEST = f"{Path(sys.base_prefix, 'bin', 'python3')} -B -m unittest -q"


def write_project():
    Path("calc.py").write_text("def add(a, b):\n    return a - b\n")
    Path("test_calc.py").write_text(
        "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(calc.add(2, 2), 4)\n"
    )


def write_config(path, server, decider, fast, deep):
    path.write_text(f"""
        [decider]
        kind = "systemone"
        base_url = "{decider.url}/v1"
        [tiers.fast]
        model = "{MODELS[fast]}"
        base_url = "{server.base_url(fast)}"
        price = {{ input = 0.1, output = 0.5 }}
        [tiers.deep]
        model = "{MODELS[deep]}"
        base_url = "{server.base_url(deep)}"
        reasoning = "high"
        price = {{ input = 5, output = 25 }}
    """)
    return path


@pytest.mark.parametrize(("fast", "deep"), [("openai-chat", "anthropic"), ("google", "openai-responses")])
def test_a_coding_task_changes_tier_on_the_way(bwrap, gearshift, tmp_path, fast, deep):
    write_project()
    script = [
        Reply(calls=[Call("read", {"path": "calc.py"}), Call("search", {"pattern": r"add\("})], reasoning="look"),
        Reply(calls=[Call("shell", {"command": TEST})]),
        Reply("A sign.", [Call("edit", {"path": "calc.py", "old": "a - b", "new": "a + b"})], reasoning="the sign"),
        Reply(calls=[Call("shell", {"command": TEST})]),
        "Fixed the sign in add.",
    ]

    def answer(state, _):
        failing = "FAILED" in str(state[-1])
        return {"fast": 0.01, "deep": 0.99} if failing else {"fast": 0.99, "deep": 0.01}

    with Provider(script) as server, SystemOne(answer) as decider:
        config = write_config(tmp_path / "own.toml", server, decider, fast, deep)
        done = gearshift("run", "make the tests pass", "--config", config, "--json")

    assert (done.returncode, done.stderr, server.rejected) == (0, "", [])
    events = lines(done.stdout)
    assert [e["tier"] for e in events if e["type"] == "model-route"] == ["fast", "fast", "deep", "fast", "fast"]
    assert [request.wire for request in server.requests] == [fast, fast, deep, fast, fast]
    assert "OK" in server.requests[-1].results[-1]
    assert "a + b" in Path("calc.py").read_text()
    result = events[-1]
    assert (result["type"], result["text"]) == ("result", "Fixed the sign in add.")
    assert result["usage"]["cost"] == pytest.approx(sum(e["usage"]["cost"] for e in events if e["type"] == "usage"))

    # The servers are gone, so a replay that contacted one would fail.
    assert lines(gearshift("replay", result["thread"], "--json").stdout) == events
    shown = gearshift("replay", result["thread"])
    assert "step 3  deep 0.98  selected  [$0.00" in shown.stderr
    assert shown.stdout.endswith("Fixed the sign in add.\n")
