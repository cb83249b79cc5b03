"""Real models behind real `llama-server` processes. `.ci/llama` sets them up."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from tests.conftest import require
from tests.helpers import EASY, HARD, lines

FOLDER = Path(os.environ.get("GEARSHIFT_TEST_LLAMA") or Path(__file__).parent.parent / ".llama")


def start(stack, name):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["-m", FOLDER / f"{name}.gguf", "--host", "127.0.0.1", "--port", str(port), "-c", "4096", "-t", "1"]
    server = stack.enter_context(subprocess.Popen([FOLDER / "bin/llama-server", *options], stderr=subprocess.DEVNULL))
    stack.callback(server.kill)
    for _ in range(600):
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health").raise_for_status() and f"http://127.0.0.1:{port}/v1"
        except httpx2.HTTPError:
            assert server.poll() is None
            time.sleep(0.1)
    raise TimeoutError(name)


@pytest.fixture(scope="module")
def urls():
    require((FOLDER / "deep.gguf").exists(), "llama-server and its models are not set up; .ci/llama does that")
    with ExitStack() as stack:
        yield {name: start(stack, name) for name in ("fast", "deep")}


def configure(urls, decider=""):
    # Such small models ramble, so they are stopped at their first full stop.
    settings = 'settings = { temperature = 0, stop_sequences = [".", "\\n"] }'
    tiers = (
        f'[tiers.{name}]\nmodel = "openai-chat:{name}"\nbase_url = "{url}"\n{settings}\n' for name, url in urls.items()
    )
    Path("gearshift.toml").write_text(decider + "".join(tiers))


def test_an_easy_and_a_hard_request_reach_different_models_and_an_llm_decides(urls, gearshift, bwrap):
    configure(urls)
    for task, tier in ((EASY, "fast"), (HARD, "deep")):
        done = gearshift("run", task, "--json")
        assert done.returncode == 0, done.stderr
        events = lines(done.stdout)
        assert [event["tier"] for event in events if event["type"] in ("model-route", "usage")] == [tier, tier]
        assert events[-1]["text"].strip() and events[-1]["usage"]["input_tokens"] > 20

    configure(
        urls, f'[decider]\nkind = "llm"\nmodel = "openai-chat:deep"\nbase_url = "{urls["deep"]}"\ntimeout = 100\n'
    )
    done = gearshift("route", HARD, "--json")
    assert done.returncode == 0, done.stderr
    (route,) = lines(done.stdout)
    assert route["reason"] in ("selected", "confidence") and sum(route["probabilities"].values()) == pytest.approx(1)
