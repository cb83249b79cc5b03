import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gearshift import Agent, Router
from gearshift.cli import main
from gearshift.config import load_config
from tests.helpers import EASY, HARD, assistant, lines, shell, user
from tests.servers import Provider, SystemOne


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gearshift", *map(str, arguments)])
        monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_route_needs_no_key_and_stores_nothing(gearshift):
    done = gearshift("route", EASY)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith("fast  zai:glm-5.3-flash  confidence")
    assert not Path(os.environ["GEARSHIFT_HOME"]).exists()


def test_importing_does_nothing_and_loads_nothing_heavy():
    code = "import sys, gearshift; gearshift.Router; print({'numpy', 'pydantic_ai', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT, text=True) == "set()\n"


CONVERSATION = [user(HARD), assistant("Shall I?"), user("yes")]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CONVERSATION),
        json.dumps(CONVERSATION, indent=2).replace("\n", "\r\n"),
        "\ufeff\n" + json.dumps({"system": "Be brief.", "messages": CONVERSATION}, indent=1),
        "\n\n".join(map(json.dumps, CONVERSATION)),
    ],
)
def test_messages_however_they_were_saved(cli, text):
    Path("m.json").write_text(text)
    (route,) = lines(cli("route", "--messages", "m.json", "--json")[1])
    assert route["tier"] == "performance"
    assert {"tier", "model", "choice", "confidence", "probabilities", "reason"} <= route.keys()


def test_a_batch_by_steps(cli):
    stalled = [user(EASY), *(m for _ in range(3) for m in shell("make", "error: x", 2)), assistant("Done.")]
    Path("b.jsonl.gz").write_bytes(
        gzip.compress(f"{json.dumps({'messages': stalled})}\n{json.dumps({'text': HARD})}".encode())
    )
    routes = lines(cli("route", "--batch", "b.jsonl.gz", "--steps", "--json")[1])
    assert [(r["row"], r["step"], r["reason"]) for r in routes] == [
        *((1, step, "selected") for step in (1, 2, 3)),
        (1, 4, "escalated"),
        (2, 1, "selected"),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"text": "a"', "line 2, column 13: not valid JSON"),
        ('{"prompt": "a"}', "line 2: expected an object with `text`"),
        ('{"text": " "}', "line 2: the text is empty"),
        ('{"messages": []}', "line 2: there are no messages"),
        ('{"messages": [{"role": "bot"}]}', "line 2: message 1: unknown role"),
        ("[" * 100_000, "line 2: nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_row_is_named(cli, row, cause):
    Path("b.jsonl").write_text(f'{{"text": "hi"}}\n{row}\n')
    status, out, error = cli("route", "--batch", "b.jsonl")
    assert (status, out.count("\n"), error.count("\n")) == (2, 1, 1) and cause in error


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[router\n", "not valid TOML"),
        ("[router]\nmin_confidense = 1", "did you mean min_confidence?"),
        ("[router]\ncadence = 'daily'", "router.cadence: input should be 'step', 'turn' or 'thread'"),
        ("[router]\nfallback = 'deep'", "use one of fast, balanced, performance"),
        ("[tiers.a]\ncriteria = 'x'", "tiers.a.model is missing"),
        ("[tiers.a]\nmodel = 'x:y'\napi_key_env = 'sk-pasted-key'", "not the key itself"),
        ("[tiers.a]\nmodel = 'x:y'\nbase_url = 'localhost:80'", "must be an address"),
        ("[decider]\nbase_url = 'http://127.0.0.1:1'", "does not apply to kind = 'local'"),
        ("[decider]\nkind = 'systemone'", "set the environment variable TYPESAFE_API_KEY"),
    ],
)
def test_a_bad_configuration_gets_one_line(cli, text, cause):
    Path("own.toml").write_text(text)
    status, _, error = cli("route", "hi", "--config", "own.toml")
    assert (status, error.count("\n")) == (2, 1) and cause in error and "sk-pasted" not in error


@pytest.mark.parametrize("key", ["OPENAI", "ANTHROPIC", "GEMINI", "OPENROUTER", "ZAI", "FIREWORKS"])
def test_init_writes_priced_tiers_for_the_key_that_the_user_has(cli, monkeypatch, key):
    monkeypatch.setenv(f"{key}_API_KEY", "a-secret-key")
    assert cli("init")[0] == 0
    prices = [endpoint.tier.price.output for endpoint in Agent.load().endpoints.values()]
    assert len(prices) == 3 and prices == sorted(prices) and "a-secret-key" not in Path("gearshift.toml").read_text()


def test_init_defaults_and_never_overwrites(cli):
    assert "Set ZAI_API_KEY and OPENAI_API_KEY" in cli("init")[1]
    assert [replace(tier, examples=()) for tier in load_config().build_tiers()] == list(Router().tiers)
    assert cli("init")[0] == 2


def test_a_repositorys_file_needs_consent_to_send_a_key(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-key")
    with Provider(["done"] * 3) as server:
        keyless = f'[tiers.a]\nmodel = "openai-chat:a"\nbase_url = "{server.url}/v1"\n'
        run = ("run", "a task", "--sandbox", "host")
        Path("gearshift.toml").write_text(keyless)
        assert cli(*run)[0] == 0
        Path("gearshift.toml").write_text(keyless + 'api_key_env = "OPENAI_API_KEY"')
        status, _, error = cli(*run)
        assert status == 2 and "gearshift trust" in error
        assert cli(*run, "--config", "gearshift.toml")[0] == cli("trust")[0] == cli(*run)[0] == 0
        assert list(json.loads(cli("trust", "--json")[1])["allowed"]) == ["tiers.a"]
        Path("gearshift.toml").write_text(keyless.replace("/v1", "/v2") + 'api_key_env = "OPENAI_API_KEY"')
        assert cli(*run)[0] == 2
    assert ["the-users-key" in str(request.headers) for request in server.requests] == [False, True, True]


def test_a_repositorys_decider_needs_consent_too(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-users-key")
    with SystemOne({"fast": 1}) as server:
        decider = f'[decider]\nkind = "systemone"\nbase_url = "{server.url}"\napi_key_env = "OPENAI_API_KEY"'
        Path("gearshift.toml").write_text(decider)
        assert cli("route", "hi")[0] == 2
    assert server.requests == []


@pytest.mark.parametrize("setting", ["kind = 'host'", "network = true", "read = ['~']", "env = ['GITHUB_TOKEN']"])
def test_a_repositorys_file_cannot_loosen_the_sandbox(cli, setting):
    Path("gearshift.toml").write_text(f"[sandbox]\n{setting}")
    status, _, error = cli("run", "a task")
    assert status == 2 and "[sandbox]" in error and "gearshift trust" in error
