import json
from functools import cache

import pytest
from typer.testing import CliRunner

from gearshift.analysis.fitting import learning, regression
from gearshift.cli import build

_remembered = cache(learning.read_features)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """The tests share their requests, and need few trees."""
    monkeypatch.setattr(learning, "read_features", _remembered)
    monkeypatch.setitem(regression._TREES, "n_estimators", 3)


@pytest.fixture
def run():
    """A command, in this process. With --json its output is parsed. Gearshift's errors are raised."""

    def invoke(*arguments, status=0):
        done = CliRunner().invoke(build([arguments[0]]), list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return invoke
