import random
import time

import pytest

from gearshift.errors import ConfigError, InputError
from gearshift.ledger import Ledger, link_pull_request, record_work, records, schema
from gearshift.ledger.github import GitHub, GitHubError, Pull
from gearshift.ledger.sync import sync
from tests.ledger.common import DAY, GitHubServer, cli, pull, rows, sha
from tests.servers.script import Raw

START = 1_700_000_000


def news(number, state, opened, updated, repo="acme/shop", **options):
    listed = pull(number, state, opened=START + opened * DAY, updated=START + updated * DAY, **options)
    return Pull.model_validate(listed).news(repo)


def test_news_in_any_order_and_twice_gives_the_same_links(database):
    arrivals = [
        records.work("first", "fix", repo="acme/shop", at=START),
        news(1, "open", 1, 1, branch="fix"),
        news(1, "closed", 1, 2, branch="fix"),
        news(2, "open", 3, 3, branch="fix"),
        news(2, "merged", 3, 4, branch="fix"),
        records.work("reuse", "fix", repo="acme/shop", at=START + 5 * DAY),
        news(3, "closed", 6, 7, branch="fix"),
        news(3, "open", 6, 8, branch="fix"),  # reopened
        news(4, "open", 1, 1, branch="fix", fork="stranger/shop"),
        news(5, "open", 90, 90, branch="fix"),
        records.work("picked", commits=[sha(6)], at=START),
        news(6, "open", 1, 1, fork=None),
        news(6, "closed", 1, 1, fork=None),  # within the same second
        records.link("by-hand", "https://github.com/Acme/Shop/pull/2/files"),
    ]
    with Ledger.open() as ledger:
        for seed in range(4):
            for arrival in random.Random(seed).sample(arrivals * (1 + seed % 2), len(arrivals) * (1 + seed % 2)):
                ledger.write(arrival)
            linked = [(thread, int(id[-1])) for thread, id in rows(schema.links)]
            assert linked == [("by-hand", 2), ("first", 1), ("first", 2), ("picked", 6), ("reuse", 3)]
            states = [row.state for row in rows(schema.pull_requests)]
            assert states == ["closed", "merged", "open", "open", "open", "closed"]
            with ledger.writing() as connection:
                for table in (schema.links, schema.pull_requests, schema.pull_refs, schema.thread_refs):
                    connection.execute(table.delete())


@pytest.mark.parametrize("text", ["12", "acme/shop", "acme/..#1", "acme/shop#0", "a/b/issues/3", "a/b#1x", ""])
def test_what_is_not_a_pull_request_is_refused(text):
    with pytest.raises(InputError, match="pull request"):
        link_pull_request("t", text)


@pytest.fixture
def github(monkeypatch):
    with GitHubServer() as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", "token-0123456789")
        yield server


def synced(*repos, waits=None):
    with GitHub(sleep=(waits if waits is not None else []).append) as client, Ledger.open() as ledger:
        return sync(ledger, client, repos)


def test_sync_pages_and_then_reads_only_what_changed(database, github):
    now = time.time()
    old = [pull(n, "merged", opened=now - n * DAY) for n in range(10, 20)]
    github.pulls = [*old, *(pull(n, opened=now + n * DAY) for n in range(1, 6))]
    github.commits = {2: [sha(100), sha(101), sha(102)]}
    record_work("by-branch", branch="b1", repo="acme/shop")
    record_work("by-commit", commits=[sha(102)])
    link_pull_request("by-hand", "acme/shop#19")
    result = synced()
    assert (result.read, result.linked) == (6, {"open": 2, "merged": 1, "closed": 0})
    assert {request.headers["authorization"] for request in github.requests} == {"Bearer token-0123456789"}

    github.requests.clear()
    github.pulls[10] = pull(1, "merged", opened=now + DAY, updated=now + 9 * DAY)
    assert synced().linked == {"open": 1, "merged": 2, "closed": 0}
    assert [request.path for request in github.requests] == ["/repos/acme/shop/pulls"] * 2


@pytest.mark.parametrize(
    ("setbacks", "expected"),
    [
        ([Raw(429, {}, {"retry-after": 7})], [7]),
        ([Raw(403, {"message": "You have exceeded a secondary rate limit"})] * 2, [60, 120]),
        ([Raw(502, "")] * 3, [1, 2, 4]),
    ],
)
def test_sync_waits_as_it_is_told(github, setbacks, expected):
    record_work("t", branch="b1", repo="acme/shop")
    github.pulls, github.setbacks, waits = [pull(1)], setbacks, []
    assert (synced(waits=waits).linked["open"], waits) == (1, expected)


def test_a_long_rate_limit_ends_the_sync_and_the_next_one_misses_nothing(github):
    record_work("t", branch="b1", repo="acme/shop")
    github.pulls = [pull(n, opened=time.time() + n * DAY) for n in (1, 2, 3)]
    github.setbacks = [None, Raw(403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3_000})]
    with pytest.raises(GitHubError, match=r"rate limit.*again in (29|30)\d\d s"):
        synced()
    assert len(rows(schema.pull_requests)) == 2
    assert synced().linked["open"] == 1


@pytest.mark.parametrize(
    ("setback", "message"),
    [(Raw(401, {}), "set GITHUB_TOKEN to a valid"), (Raw(200, "<html>"), "not GitHub's"), (Raw(500, ""), "500")],
)
def test_sync_names_what_went_wrong(github, setback, message):
    record_work("t", branch="b1", repo="acme/shop")
    github.setbacks = [setback] * 9
    with pytest.raises(GitHubError, match=message) as caught:
        synced()
    assert "token-0123456789" not in str(caught.value)


def test_one_missing_repository_does_not_stop_the_others(github):
    github.pulls = [pull(1, "merged")]
    for id in ("acme/gone#1", "acme/shop#1", "acme/shop#404"):
        cli("outcomes", "link", "t", id)
    with pytest.raises(Exception, match=r"404 for /repos/acme/gone/pulls.*pulls/404"):
        cli("outcomes", "sync")
    assert ("acme/shop#1", "merged") in rows(schema.pull_requests, "id", "state")


def test_the_token_goes_to_no_other_server(github, monkeypatch):
    record_work("t", branch="b1", repo="acme/shop")
    with GitHubServer() as other:
        github.setbacks = [Raw(200, [], {"link": f'<{other.url}/repos/acme/shop/pulls>; rel="next"'})]
        with pytest.raises(GitHubError, match="does not get the token"):
            synced()
        assert other.requests == []
        github.setbacks, other.setbacks = [Raw(301, "", {"location": f"{other.url}/moved"})], [Raw(200, [])]
        synced()
        assert "authorization" not in other.requests[0].headers
    monkeypatch.setenv("GITHUB_API_URL", "api.invalid")
    with pytest.raises(ConfigError, match="https address"):
        GitHub()
