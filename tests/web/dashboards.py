"""A dashboard to test, and threads to fill it with."""

import html
import json
import re
from contextlib import contextmanager
from pathlib import Path

import httpx2

from gearshift import Router, Usage
from gearshift.config import load_config
from gearshift.ledger import recorded_thread
from gearshift.web.app import create_app
from tests.helpers import Scripted, assistant, user
from tests.ledger.common import cli
from tests.web.serving import served

CONFIG = """
[tiers.fast]
model = "test:small"
criteria = "Small edits"
price = { input = 1, cache_read = 0.1, output = 4 }
[tiers.deep]
model = "test:large"
criteria = "Hard bugs"
price = { input = 10, cache_read = 1, output = 40 }
"""
PAGES = ["/", "/tasks", "/models", "/threads", "/experiments", "/try"]


@contextmanager
def serving(config=CONFIG, token=None):
    Path("gearshift.toml").write_text(config)
    app = create_app(load_config(), token)
    with served(app) as url, httpx2.Client(base_url=url, timeout=60) as client:
        yield client


def converse(id, *turns, who=None, metered=True):
    """A turn is what the person wrote and the decider's pick. Each call reads what its tier was sent before."""
    thread = recorded_thread(Router.load(decider=Scripted(*(pick for _, pick in turns))), id, user=who)
    messages, cached = [], {}
    for number, (text, _) in enumerate(turns, 1):
        messages.append(user(text))
        tier = thread.route_sync(messages).tier
        if metered:
            thread.record(Usage(10_000 * number, 500, cached.get(tier, 0)))
        cached[tier] = 10_000 * number
        messages.append(assistant("Done."))
    return thread


def command(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def words(response, status=200):
    """What a reader sees of a page."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
