"""The package as users get it: built, installed away from the checkout, and run there."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require
from tests.helpers import EASY

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, check=False)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_routes_and_names_a_missing_extra(source, tmp_path):
    require(UV and (ROOT / ".git").exists(), "this needs uv and a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT).check_returncode()
        (package,) = tmp_path.glob("*.whl")
    run(UV, "venv", "--python", sys.executable, tmp_path / "env").check_returncode()
    installed = run(UV, "pip", "install", "--python", tmp_path / "env", "-c", ROOT / ".ci/constraints.txt", package)
    assert installed.returncode == 0, installed.stderr

    assert run(tmp_path / "env/bin/gearshift", "route", EASY).stdout.startswith("fast ")
    refused = run(tmp_path / "env/bin/gearshift", "serve")
    assert refused.returncode == 2 and "pip install '.[web]'" in refused.stderr
