import asyncio
import io
import os
import socket
import subprocess
from pathlib import Path

import pytest

from gearshift.errors import ConfigError
from gearshift.harness.sandbox import Bubblewrap, Host, open_sandbox


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository with secrets in it, and a home folder with secrets and a toolchain."""
    user = tmp_path / "user"
    for name, text in {
        user / ".ssh/id": "SECRET",
        user / ".cargo/credentials.toml": "SECRET",
        user / ".cargo/bin/tool": "#!/bin/sh\necho toolchain",
        user / ".gitconfig": "[user]\nname = t\nemail = t@example.com\n",
        Path(".env"): "SECRET",
        Path("app/.env.local"): "SECRET",
        Path(".env.example"): "NAME=",
        Path("gearshift.toml"): "",
    }.items():
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(text)
    (user / ".cargo/bin/tool").chmod(0o755)
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("PATH", f"{user}/.cargo/bin:{user}:{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    monkeypatch.setenv("ODD_NAME", "SECRET")
    git("init", "-q")
    return user


@pytest.fixture
def box(bwrap, project):
    return Bubblewrap()


async def test_real_work_is_possible(box):
    assert (await box.run("tool && echo a > a && echo b > /tmp/b && cat .env.example", 10)).text == "toolchain\nNAME="
    assert (await box.run("cat /tmp/b >> a && git add a && git commit -qm a", 10)).exit_code == 0
    assert Path("a").read_text() == "a\nb\n"


async def test_toolchains_are_found_wherever_they_were_installed(bwrap, project, monkeypatch):
    needed = ["conda/bin/python", "conda/lib/python3.12/os.py", "rust/toolchains/a", "crates/registry/a"]
    needed += ["node/lib/node_modules/npm/a", ".cache/pypoetry/virtualenvs/a"]
    hidden = ["conda/.condarc", "crates/credentials.toml", "private/bin/a"]
    for name in needed + hidden:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{name}\n")
    for environment, base in ((".venv", "conda"), ("forged", "private")):
        Path(environment).mkdir()
        Path(environment, "pyvenv.cfg").write_text(f"home = {project}/{base}/bin\n")
    monkeypatch.setenv("RUSTUP_HOME", f"{project}/rust")
    monkeypatch.setenv("CARGO_HOME", f"{project}/crates")
    monkeypatch.setenv("PATH", f"{project}/node/bin:{os.environ['PATH']}")
    output = await Bubblewrap().run(f"cd; cat {' '.join(needed + hidden)} 2>/dev/null", 10)
    assert output.text.split() == needed


async def test_secrets_are_out_of_sight(box):
    await box.run("mkdir node_modules; mv app node_modules/; chmod 0 node_modules/app", 10)
    look = "chmod 700 node_modules/app; env; cat ~/.ssh/id ~/.cargo/cred* .env node_modules/app/.env*; echo end"
    output = await box.run(look, 10)
    assert "SECRET" not in output.text and output.text.endswith("end\n")


async def test_only_the_workspace_is_writable(box, project, tmp_path):
    await box.run(f"echo x > ../outside; echo x > ~/new; echo x > ~/.cargo/bin/tool; rm -f {project}/.ssh/id", 10)
    assert not (tmp_path / "outside").exists() and not (project / "new").exists() and (project / ".ssh/id").exists()
    assert "toolchain" in (project / ".cargo/bin/tool").read_text()


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_allowed(bwrap, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        output = await Bubblewrap(network=network).run(f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", 10)
    assert (output.exit_code == 0) is network


@pytest.mark.parametrize(
    "command",
    [
        "echo x > gearshift.toml",
        "rm gearshift.toml",
        "echo x > app/gearshift.toml",
        "git config core.fsmonitor x",
        "echo x > .git/hooks/pre-commit",
        "mv .git old",
        "echo ../other > .git/commondir",
        "git init -q app && git -C app config core.fsmonitor x",
    ],
)
async def test_what_runs_outside_cannot_be_changed(box, command):
    def controls():
        patterns = ("**/gearshift.toml", "**/.git/config", "**/.git/commondir", ".git/hooks/*")
        return {path: path.read_text() for pattern in patterns for path in Path().glob(pattern)}

    before = controls()
    assert (await box.run(command, 10)).exit_code != 0
    assert controls() == before


async def test_a_hooks_folder_in_the_work_tree_and_a_named_configuration_are_protected(bwrap, project):
    for folder in (".husky", "conf"):
        Path(folder).mkdir()
    Path("conf/own.toml").write_text("")
    git("config", "core.hooksPath", ".husky/_")
    box = Bubblewrap(protect=[Path("conf/own.toml")])
    for command in ("echo x > .husky/pre-commit", "echo x > conf/own.toml", "mv conf other"):
        assert (await box.run(command, 10)).exit_code != 0


async def test_a_new_plain_repository_is_left_alone(bwrap):
    assert (await Bubblewrap().run("git init -q", 10)).exit_code == 0
    assert Path(".git/config").exists()


@pytest.mark.parametrize("path", ["../outside", "/etc/hostname", "up/outside", ".env", "app/.env.local", "alias"])
async def test_file_tools_keep_the_same_bounds(project, tmp_path, path):
    (tmp_path / "outside").write_text("SECRET")
    Path("up").symlink_to(tmp_path)
    Path("alias").symlink_to(".env")
    box = Host()
    for attempt in (box.read(path), box.write(path, b"x"), box.search("", path, None)):
        with pytest.raises(PermissionError):
            await attempt
    assert await box.search("SECRET", ".", None) == []


@pytest.mark.parametrize("path", ["gearshift.toml", "app/GearShift.toml", ".git/config", ".git/hooks/x", "git/config"])
async def test_file_tools_cannot_change_what_runs_outside(project, path):
    Path("git").symlink_to(".git")
    with pytest.raises(PermissionError, match="protected"):
        await Host().write(path, b"x")


@pytest.fixture(params=["bwrap", "host"])
def either(request, project):
    if request.param == "bwrap":
        request.getfixturevalue("bwrap")
    return open_sandbox(".", request.param, secrets=["ODD_NAME"])


async def test_keys_never_enter(either):
    assert "SECRET" not in (await either.run("env", 10)).text


@pytest.mark.parametrize("ending", ["exit", "deadline", "cancel"])
async def test_children_die_with_their_command(either, ending):
    child = "(setsid sh -c 'while :; do echo x >> beat; sleep 0.02; done' &) ; until [ -e beat ]; do sleep 0.01; done"
    running = asyncio.create_task(either.run(child + ("" if ending == "exit" else "; sleep 60"), 2))
    while not Path("beat").exists():
        await asyncio.sleep(0.01)
    if ending == "cancel":
        running.cancel()
    (output,) = await asyncio.gather(running, return_exceptions=True)
    assert ending == "cancel" or output.exit_code == (0 if ending == "exit" else None)
    beats = Path("beat").read_text()
    await asyncio.sleep(0.2)
    assert Path("beat").read_text() == beats


async def test_long_output_keeps_both_ends_and_says_so(either):
    text = (await either.run("echo first; yes | head -c 5000000; echo last", 30)).text
    assert text.startswith("first") and text.endswith("last\n") and "truncated" in text and len(text) < 30_000


def test_home_is_refused_as_a_workspace(project):
    for folder in (project, project.parent):
        with pytest.raises(ConfigError, match="home folder"):
            Host(folder)


def test_a_key_cannot_be_passed_in(bwrap):
    with pytest.raises(ConfigError, match="never enter"):
        Bubblewrap(env=["OPENAI_API_KEY"])


async def test_without_bubblewrap_each_command_needs_approval(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ConfigError, match="not installed"):
        open_sandbox(".", "bwrap")
    monkeypatch.setattr("sys.stdin", answers := io.StringIO("y\n\n"))
    with pytest.raises(ConfigError, match="--sandbox host"):
        await open_sandbox().run("touch a", 10)
    answers.isatty = lambda: True
    await open_sandbox().run("touch b", 10)
    with pytest.raises(PermissionError):
        await open_sandbox().run("touch c", 10)
    assert [path.name for path in Path().iterdir()] == ["b"]
