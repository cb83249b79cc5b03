"""The manual's examples run, its configurations load, and its links lead somewhere."""

import ast
import inspect
import json
import os
import random
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gearshift.config import Config
from tests import command_reference
from tests.helpers import EASY, HARD, assistant, user
from tests.servers import Provider

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What the pages take for granted.
GIVEN = """
from agents import set_tracing_disabled
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from gearshift.adapters.langchain import GearshiftMiddleware
from gearshift.harness import *
set_tracing_disabled(True)
tools, task, session, my_model = [], "a task", None, "openai:gpt-6-astra"
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def openai(monkeypatch):
    with Provider(lambda request: "Done.") as server:
        monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-the-scripted-server")
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url("openai-responses"))
        yield server
    assert server.rejected == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
async def test_python_examples(page, openai):
    tiers = {"fast": "gpt-5.6-luna", "deep": "gpt-6-astra"}
    config = "".join(f'[tiers.{name}]\nmodel = "openai:{model}"\n' for name, model in tiers.items())
    Path("team").mkdir()
    for path in ("gearshift.toml", "team/gearshift.toml"):
        Path(path).write_text(config + "[experiments.routing]\n" * (page.name == "experiments.md"))
    names = {}
    exec(GIVEN, names)
    for block in blocks(page, "python"):
        result = eval(compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.isawaitable(result):
            await result


def test_the_walk(openai, bwrap, monkeypatch):
    rng, requests = random.Random(0), [f"{text} (ticket {n})" for n in range(20) for text in (EASY, HARD)]
    usage = {"usage": {"prompt_tokens": 9000, "completion_tokens": 300}}
    traces = [{"model": "gpt-6-astra", "messages": [user(text), assistant("Done.") | usage]} for text in requests]
    small = [{"score": int(EASY in text or rng.random() < 0.2), "cost": 0.05} for text in requests]
    large = {"score": 1, "cost": 1}
    matrix = [{"prompt": t, "outcomes": {"small": s, "large": large}} for t, s in zip(requests, small, strict=True)]
    for name, rows in (("traces.jsonl", traces), ("outcomes.jsonl", matrix)):
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    Path("README.md").write_text("the")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    script = "".join(blocks(ROOT / "docs/walk.md", "sh"))
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=300, check=False)
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "check passed" in done.stderr and "not known yet" in done.stdout.lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configurations_load_and_links_resolve(page):
    for settings in map(tomllib.loads, blocks(page, "toml")):
        if "billing" not in settings:  # a file of task types
            Config.model_validate(settings)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text() == command_reference.reference(), "run `make docs`"
