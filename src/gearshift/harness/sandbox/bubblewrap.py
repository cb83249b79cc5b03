"""The default sandbox on Linux. It starts from an empty file system and adds only what commands need."""

from __future__ import annotations

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gearshift.errors import ConfigError
from gearshift.harness.sandbox.git import ask_git
from gearshift.harness.sandbox.process import Output, run_process, shell
from gearshift.harness.sandbox.survey import Survey, set_aside, survey
from gearshift.harness.sandbox.toolchains import toolchains
from gearshift.harness.sandbox.workspace import Workspace
from gearshift.home import home

_FOLDERS = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix /snap /home/linuxbrew /run/systemd/resolve"
_SYSTEM = tuple(map(Path, _FOLDERS.split()))
_SYSTEM_SECRETS = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/environment /etc/ssh /etc/ssl/private"
_VARIABLES = (
    "PATH LANG LC_ALL LC_CTYPE TZ USER LOGNAME VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR CARGO_HOME "
    "RUSTUP_HOME GOROOT GOPATH JAVA_HOME UV_PYTHON_INSTALL_DIR SSL_CERT_FILE SSL_CERT_DIR"
)


class Bubblewrap(Workspace):
    def __init__(
        self,
        workspace: str | Path = ".",
        *,
        network: bool = False,
        read: Sequence[str | Path] = (),
        env: Sequence[str] = (),
        protect: Sequence[Path] = (),
        secrets: Sequence[str] = (),
    ) -> None:
        """`read` adds read-only paths and `env` passes variables in. `secrets` names those that may not be passed."""
        super().__init__(workspace, protect)
        if keys := [name for name in env if name in secrets or name.upper().endswith("API_KEY")]:
            raise ConfigError(
                f"{keys[0]} is an API key, and keys never enter the sandbox; remove it from [sandbox] env"
            )
        self._scratch = tempfile.TemporaryDirectory(prefix="gearshift-", ignore_cleanup_errors=True)
        self._empty, temporary = Path(self._scratch.name, "empty"), Path(self._scratch.name, "tmp")
        self._empty.touch()
        temporary.mkdir()
        self._env = {name: os.environ[name] for name in (*_VARIABLES.split(), *env) if name in os.environ}
        self._env |= {"HOME": str(Path.home()), "TERM": "dumb", "PAGER": "cat", **_git_identity(self.workspace)}
        self._arguments = [
            *(shutil.which("bwrap") or "bwrap", "--unshare-all", *(["--share-net"] if network else [])),
            *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"),
            *("--bind", str(temporary), "/tmp"),
            *_mounts("--ro-bind-try", _SYSTEM),
            *("--tmpfs", str(Path.home())),
            *_mounts(
                "--ro-bind-try", [*toolchains(self.workspace, _SYSTEM), *(Path(p).expanduser().resolve() for p in read)]
            ),
            *self._masks(path for path in map(Path, _SYSTEM_SECRETS.split()) if path.exists()),
            *self._masks([home()] if home().is_relative_to("/opt") and home().exists() else []),
            *("--bind", str(self.workspace), str(self.workspace), "--chdir", str(self.workspace)),
        ]
        trial = subprocess.run([*self._arguments, *shell(), ":"], capture_output=True, text=True, env={}, check=False)
        if trial.returncode:
            cause = " ".join(trial.stderr.split())
            raise ConfigError(f"bubblewrap cannot start ({cause}); allow user namespaces or pass --sandbox host")

    async def run(self, command: str, timeout: float) -> Output:
        before = await asyncio.to_thread(survey, self)
        try:
            arguments = [*self._arguments, *self._guards(before), *shell(), command]
            output = await run_process(arguments, self.workspace, self._env, timeout)
        finally:
            refused = await asyncio.shield(asyncio.to_thread(set_aside, self, before))
        if not refused:
            return output
        names = ", ".join(str(path.relative_to(self.workspace)) for path in refused)
        note = f"\n[{names} would take effect outside the sandbox, and so was set aside]"
        return replace(output, text=output.text + note, exit_code=output.exit_code or 1)

    def _guards(self, found: Survey) -> list[str]:
        controls = {path.resolve() for path in found.controls if path.exists()}
        masked = [path for path in found.masked if path.is_relative_to(self.workspace)]
        if self.hidden:
            self.hidden.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A mount point cannot be renamed, so nothing can be put in the place of these folders.
        anchors = {parent for path in (*self.protected, *filter(None, [self.hidden])) for parent in path.parents}
        anchors = {path for path in anchors if self.workspace in path.parents and path.exists()}
        return [
            *_mounts("--bind", sorted(anchors | found.repositories)),
            *_mounts("--ro-bind", sorted(path for path in controls if path.is_relative_to(self.workspace))),
            *self._masks([*masked, *filter(None, [self.hidden])]),
        ]

    def _masks(self, paths: Iterable[Path]) -> list[str]:
        masks = (
            ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", str(self._empty), str(path)] for path in paths
        )
        return [argument for mask in masks for argument in mask]


def _mounts(option: str, paths: Iterable[Path]) -> list[str]:
    return [argument for path in paths for argument in (option, str(path), str(path))]


def _git_identity(workspace: Path) -> dict[str, str]:
    """Who commits. The file that says so is in the hidden home folder."""
    values = {field: ask_git(workspace, "config", f"user.{field.lower()}") for field in ("NAME", "EMAIL")}
    return {
        f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in values.items() if value
    }
