"""Routers, threads and a GitHub for the ledger's tests."""

import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from sqlalchemy import select
from typer.testing import CliRunner

from gearshift import Price, Router, Tier, Usage
from gearshift.cli import build
from gearshift.ledger import Ledger
from tests.helpers import Scripted, user
from tests.servers.loopback import Loopback, _Handler
from tests.servers.script import Raw

TIERS = [Tier("fast", "test:small", price=Price(1, 1)), Tier("deep", "test:large", price=Price(10, 10))]
TIERS_TOML = """
[tiers.fast]
model = "test:small"
price = { input = 1, output = 1 }
[tiers.deep]
model = "test:large"
price = { input = 10, output = 10 }
"""
DAY = 86_400


def router(*picks, **options):
    return Router(TIERS, Scripted(*picks or ["fast"]), **options)


def configured(text, *picks, **options):
    """The router of a gearshift.toml that is found in the folder."""
    Path("gearshift.toml").write_text(TIERS_TOML + text)
    return Router.load(decider=Scripted(*picks or ["fast"]), **options)


def step(thread, *messages):
    """One routed call of 1,000 tokens."""
    route = thread.route_sync(list(messages) or [user("fix the typo")])
    thread.record(Usage(900, 100))
    return route


def rows(table, *columns):
    with Ledger.open() as ledger, ledger.engine.connect() as connection:
        chosen = [table.c[name] for name in columns] or list(table.c)
        return connection.execute(select(*chosen).order_by(*chosen)).all()


def cli(*arguments):
    return CliRunner().invoke(build([arguments[0]]), list(map(str, arguments)), catch_exceptions=False)


def python(code, *arguments, **options):
    """Start another process, which has this module's names."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, *arguments], text=True, **options)


def sha(number):
    return f"{number:040x}"


def pull(number, state="open", branch=None, opened=None, updated=None, head=None, fork="Acme/Shop"):
    """A pull request as GitHub lists it."""
    opened = opened or time.time() + 10
    opened, updated = (
        datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") for at in (opened, updated or opened)
    )
    return {
        "number": number,
        "state": "open" if state == "open" else "closed",
        "created_at": opened,
        "updated_at": updated,
        "closed_at": None if state == "open" else updated,
        "merged_at": updated if state == "merged" else None,
        "head": {"ref": branch or f"b{number}", "sha": head or sha(number), "repo": fork and {"full_name": fork}},
    }


class _RestHandler(_Handler):
    def do_POST(self):
        self.server.owner.query = dict(parse_qsl(urlsplit(self.path).query))
        super().do_POST()

    do_GET = do_PATCH = do_POST


class Rest(Loopback):
    """For one client at a time. `query` is that of the request in hand."""

    def start(self):
        super().start()._server.RequestHandlerClass = _RestHandler
        return self


class GitHubServer(Rest):
    """The pull requests of acme/shop, in pages of two. `setbacks` are answered first; None lets a request through."""

    def __init__(self, *pulls, commits=None):
        super().__init__()
        self.pulls, self.commits, self.setbacks = list(pulls), commits or {}, []

    def respond(self, method, request):
        self.requests.append(request)
        if self.setbacks and (setback := self.setbacks.pop(0)):
            return setback
        query, listed = self.query, {str(p["number"]): p for p in self.pulls}
        match request.path.split("/")[1:]:
            case ["repos", "acme", "shop", "pulls"]:
                assert (query["state"], query["sort"], query["direction"]) == ("all", "updated", "desc")
                return self._page(request, query, sorted(self.pulls, key=lambda p: p["updated_at"], reverse=True))
            case ["repos", "acme", "shop", "pulls", number] if number in listed:
                return Raw(200, listed[number])
            case ["repos", "acme", "shop", "pulls", number, "commits"]:
                return self._page(request, query, [{"sha": commit} for commit in self.commits.get(int(number), [])])
        return Raw(404, {"message": "Not Found"})

    def _page(self, request, query, items):
        page = int(query.get("page", 1))
        link = f'<{self.url}{request.path}?{urlencode({**query, "page": page + 1})}>; rel="next"'
        return Raw(200, items[2 * page - 2 : 2 * page], {"link": link} if len(items) > 2 * page else {})
