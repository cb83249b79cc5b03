"""Each example, as it is written, with the local decider and a scripted model."""

import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gearshift.cli import build
from gearshift.config import Config
from gearshift.web.app import create_app
from tests.servers import Call, Provider, Reply
from tests.web.serving import served

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*_agent.py")))
def test_an_agent_is_routed_by_the_folders_file(example, capsys):
    with Provider([Reply(calls=[Call("list_files")]), "One file."]) as server:
        address = server.base_url("openai-chat")
        Path("gearshift.toml").write_text(
            "".join(f'[tiers.{n}]\nmodel = "openai-chat:{n}"\nbase_url = "{address}"\n' for n in ("fast", "deep"))
        )
        assert CliRunner().invoke(build(["trust"]), ["trust"]).exit_code == 0
        runpy.run_path(str(EXAMPLES / example))
    assert capsys.readouterr().out.endswith("fast: One file.\n")
    assert ([request.model for request in server.requests], server.rejected) == (["fast", "fast"], [])
    assert "gearshift.toml" in server.requests[1].results[0]


def test_the_system_one_client_gets_both_tiers(capsys, monkeypatch):
    with served(create_app(Config())) as url:
        monkeypatch.setenv("TYPESAFE_BASE_URL", url)
        runpy.run_path(str(EXAMPLES / "systemone_client.py"))
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()] == ["fast", "deep"]
