import os
import sys
from pathlib import Path

import pytest

from gearshift import Agent, Router
from gearshift.errors import ConfigError
from gearshift.harness import Check, Hooks
from gearshift.harness.snapshots import Snapshots
from tests.helpers import Scripted, lines, tier
from tests.servers import Call, Provider, Reply

CHECK = "grep -q right answer || { echo the answer is wrong; exit 1; }"
UNSTARTED = [
    "./missing.sh",
    "bash missing.sh",
    "cd . && no-such-program",
    "cd missing && true",
    "python3 -m nothing",
    "python3 missing.py",
    f"{sys.executable} -m pytest missing.py",
    "make test",
    """echo 'npm error Missing script: "test"'; echo npm error; exit 1""",
    "echo 'error: Failed to spawn: pytest'; exit 2",
    "echo 'error: could not find `Cargo.toml` in `/a`'; exit 101",
    "echo 'error: failed to get `serde` as a dependency'; exit 101",
]


def does(command):
    return [Reply(calls=[Call("shell", {"command": command})]), "done"]


def agent(server, **options):
    tiers = [tier(name, server, model=f"openai-chat:{name}") for name in ("fast", "mid", "deep")]
    return Agent(Router(tiers, Scripted("fast")), sandbox="host", **options)


def models(server):
    return " ".join(request.model for request in server.requests)


async def test_failed_work_goes_on_one_tier_up_with_the_checks_output():
    with Provider(does("echo wrong > answer; touch kept") + does("echo right > answer")) as server:
        result = await agent(server).run("a task", check=CHECK)
    assert (result.check_passed, models(server)) == (True, "fast fast mid mid")
    assert "the answer is wrong" in server.requests[2].texts[-1] and Path("kept").exists()


async def test_attempts_are_limited_and_each_has_a_snapshot():
    Path("answer").write_text("0")
    with Provider([step for n in (1, 2, 3, 4) for step in does(f"printf {n} > answer")]) as server:
        events = [event async for event in agent(server).stream("a task", check=Check(CHECK, attempts=4))]
    assert models(server) == "fast fast mid mid deep deep deep deep"
    assert [Path(e.snapshot, "answer").read_text() for e in events if e.type == "check"] == ["0", "1", "2", "3"]
    assert (events[-1].status, events[-1].check_passed) == ("check-failed", False)


async def test_a_fresh_start_undoes_the_agent_and_keeps_the_users_changes(tmp_path):
    for name in ("edited", "deleted", "folder/inner", "both", "later"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")
    (outside := tmp_path / "outside").mkdir()

    class User(Hooks):
        def before_model(self, context):
            if context.step == 1:
                Path("both").write_text("mine, newer")
            if context.step == 2:
                Path("later").write_text("mine, newer")
                Path("notes").write_text("mine")

    mess = f"echo x | tee edited both later added; rm -r deleted folder; ln -s {outside} folder"
    with Provider(does(mess) + does("touch again") + does("echo right > answer")) as server:
        result = await agent(server, hooks=[User()]).run("a task", check=Check(CHECK, fresh=True))
    assert (result.check_passed, models(server)) == (True, "fast fast mid mid deep deep")
    assert {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()} == {
        **dict.fromkeys(("edited", "deleted", "folder/inner", "notes"), "mine"),
        **dict.fromkeys(("both", "later"), "mine, newer"),
        "answer": "right\n",
    }
    assert server.requests[2].results == [] and list(outside.iterdir()) == []


def test_builds_are_not_copied_and_an_undone_source_is_built_again(tmp_path):
    for name in ("Cargo.toml", "main.rs", "target/CACHEDIR.TAG", "target/debug/main", "env/pyvenv.cfg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
        os.utime(name, (1, 1))
    snapshots = Snapshots(Path.cwd(), tmp_path / "snapshots")
    assert {path.name for path in snapshots.take(1).iterdir()} == {"Cargo.toml", "main.rs"}
    Path("main.rs").write_text("the agent's")
    snapshots.note_agent()
    snapshots.undo()
    assert Path("main.rs").read_text() == "mine" and Path("main.rs").stat().st_mtime > 1


@pytest.mark.parametrize("check", ["no-such-program -q", "if then", ""])
async def test_a_check_that_plainly_cannot_start_spends_nothing(check):
    with Provider([]) as server, pytest.raises(ConfigError):
        await agent(server).run("a task", check=check)
    assert server.requests == []


@pytest.mark.parametrize("check", [*UNSTARTED, lambda _: 1 / 0])
async def test_a_check_that_cannot_start_buys_no_dearer_tier(check):
    with Provider(["done"]) as server, pytest.raises(ConfigError, match="check c"):
        await agent(server).run("a task", check=check)
    assert models(server) == "fast"


@pytest.mark.parametrize(
    ("work", "check"),
    [
        ("echo 'ehco hello' > greet.sh", "bash greet.sh"),
        ("rm check.sh", "bash check.sh"),
        ("true", "echo 'error: Failed to spawn: a'; echo '1 failed, 2 passed'; exit 127"),
        ("true", "grep right < answer"),
    ],
)
async def test_work_that_breaks_the_check_is_a_failure(work, check):
    Path("check.sh").write_text("")
    with Provider([*does(work), "done"]) as server:
        assert (await agent(server).run("a task", check=Check(check, attempts=2))).check_passed is False
    assert models(server) == "fast fast mid"


async def test_a_callable_check():
    async def judge(context):
        return context.messages[-1].text == "4" or "that is not the sum"

    with Provider(["5", "4"]) as server:
        assert (await agent(server).run("2 + 2?", check=judge)).check_passed
    assert models(server) == "fast mid" and "not the sum" in server.requests[1].texts[-1]


async def test_a_pin_holds_against_a_failed_check():
    with Provider(["no", "no"]) as server:
        await agent(server).run("a task", check=Check("false", attempts=2), tier="fast")
    assert models(server) == "fast fast"


@pytest.mark.parametrize(("answer", "status"), [("right", 0), ("wrong", 1)])
def test_the_exit_status_and_the_changed_tests(bwrap, gearshift, answer, status):
    for name in ("test_a.py", "test_same.py", "b.spec.ts"):
        Path(name).write_text("x")
    with Provider(does(f"echo {answer} > answer; echo y > test_a.py; touch test_same.py; rm b.spec.ts")) as server:
        Path("gearshift.toml").write_text(f'[tiers.only]\nmodel = "openai-chat:a"\nbase_url = "{server.url}/v1"')
        done = gearshift("run", "a task", "--check", CHECK, "--attempts", 1, "--json")
    result = lines(done.stdout)[-1]
    assert (done.returncode, result["check_passed"]) == (status, not status)
    assert result["changed_tests"] == ["b.spec.ts", "test_a.py"]
