import subprocess
from pathlib import Path

import pytest

from gearshift import Agent
from gearshift.harness import Subagent
from gearshift.harness.branches import Work
from gearshift.home import home
from gearshift.ledger import schema
from tests.helpers import lines
from tests.ledger.common import GitHubServer, cli, pull, rows
from tests.servers import Call, Provider, Reply

GIT = "git -c user.name=test -c user.email=test@example.invalid"


def shell(*commands):
    script = " && ".join(commands).replace("git ", f"{GIT} ")
    return subprocess.run(script, shell=True, check=True, capture_output=True, text=True).stdout.strip()


def tier(name, server):
    url = server.base_url("openai-chat")
    return f'[tiers.{name}]\nmodel = "openai-chat:{name}"\nbase_url = "{url}"\nprice = {{ input = 1, output = 2 }}\n'


def test_from_a_run_to_a_merged_pull_request(gearshift, monkeypatch):
    shell("git init -qb main", "git commit --allow-empty -m a", "git remote add origin git@code.invalid:Acme/Shop.git")
    work = f"git checkout -qb fix && {GIT} commit --allow-empty -qm fix"
    with Provider([Reply(calls=[Call("shell", {"command": work})]), "Fixed."]) as server:
        Path("gearshift.toml").write_text(tier("solo", server))
        done = gearshift("run", "fix it", "--sandbox", "host", "--check", "true", "--user", "u1", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    result = lines(done.stdout)[-1]
    [row] = rows(schema.threads)
    assert (row.id, row.user, row.status, row.steps) == (result["thread"], "u1", "done", 2)
    assert row.cost == pytest.approx(result["usage"]["cost"])
    assert rows(schema.metrics, "name", "value") == [("check", 1)]

    renamed = pull(2, "closed", "renamed", head=shell("git rev-parse HEAD"))
    with GitHubServer(pull(1, "merged", "fix"), renamed, pull(3, "merged")) as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        assert lines(cli("outcomes", "sync", "--json").stdout)[0]["linked"] == {"open": 0, "merged": 1, "closed": 1}


def test_only_commits_made_in_the_run_are_its_own():
    shell("git init -qb main", "git commit --allow-empty -m a", "git checkout -b theirs")
    shell("git commit --allow-empty -m theirs", "git checkout main")
    work = Work(Path.cwd())
    shell("git merge theirs")
    assert work.records("t") == []
    made = shell("git commit --allow-empty -qm ours", "git rev-parse HEAD")
    assert [row["ref"] for _, row in work.records("t")] == [f"commit:{made}"]


async def test_an_arm_with_its_own_router_serves_the_thread_its_subagent_and_its_resumption():
    with Provider([Reply(calls=[Call("helper", {"prompt": "look"})]), "Seen.", "Done.", "Again."]) as server:
        Path("other.toml").write_text(tier("new", server))
        arms = "[experiments.x.arms]\nrouter = { share = 1 }\nother = { share = 1e9, config = 'other.toml' }"
        Path("gearshift.toml").write_text(tier("old", server) + arms)
        agent = Agent.load(tools=[], subagents=[Subagent("helper", "Helps.", tools=[])])
        first = await agent.run("go")
        second = await agent.run("more", resume=first.thread)
    assert [request.model for request in server.requests] == ["new"] * 4
    cost = pytest.approx(first.usage.cost + second.usage.cost)
    assert rows(schema.threads, "id", "arm", "calls", "turns", "cost") == [(first.thread, "other", 4, 2, cost)]


async def test_an_agent_can_keep_out_of_the_ledger():
    with Provider([Reply(calls=[Call("helper", {"prompt": "look"})]), "Seen.", "Done."]) as server:
        Path("gearshift.toml").write_text(tier("solo", server))
        helper = Subagent("helper", "Helps.", tools=[])
        await Agent.load(tools=[], subagents=[helper], ledger=False, transcripts=False).run("go")
    assert len(server.requests) == 3
    assert not home().exists()
