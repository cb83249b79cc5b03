import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from gearshift.harness import serving
from gearshift.keys import is_secret

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure():
    # A background job starts with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def require(available, reason):
    """Skip on a user's machine that lacks a service. In CI nothing may skip."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test gets an empty workspace as its folder, its own data folder, and none of the user's keys."""
    for name in list(os.environ):
        if is_secret(name) or name.endswith("_BASE_URL") or name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GEARSHIFT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(serving, "FIRST_WAIT", 0.001)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def bwrap():
    require(shutil.which("bwrap"), "bubblewrap is not installed")


@pytest.fixture
def gearshift():
    """Run the command line as a user does."""

    def run(*arguments, input=""):
        command = [sys.executable, "-m", "gearshift", *map(str, arguments)]
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=120, check=False)

    return run
