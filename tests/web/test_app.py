"""The application's guards, and `gearshift serve`."""

import gzip
import hashlib
import hmac
import json
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
import zstandard
from typer.testing import CliRunner

from gearshift.cli import build
from gearshift.config import Config
from gearshift.errors import ConfigError
from gearshift.ledger.github import SECRET
from gearshift.web.app import create_app
from tests.helpers import EASY
from tests.web.serving import served

TOKEN, LIMIT = "a-long-secret", 10_000
BODY = json.dumps({"state": EASY, "questions": {"model": {"type": "choice", "criteria": ["fast", "deep"]}}}).encode()


def client_of(token):
    with served(create_app(Config(), token, LIMIT)) as url, httpx2.Client(base_url=url, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def local():
    yield from client_of(None)


@pytest.fixture(scope="module")
def locked():
    yield from client_of(TOKEN)


@pytest.mark.parametrize("sent", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", b"Basic !", TOKEN.encode()])
@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/feedback", "/openapi.json", "/v1/github/"])
def test_a_wrong_token_is_refused(locked, path, sent):
    response = locked.post(path, content=BODY, headers={b"authorization": sent})
    assert (response.status_code, TOKEN in response.text) == (401, False)


def test_the_token_works_as_a_key_and_as_a_password_under_any_host_name(locked):
    assert locked.get("/v1/models", headers={"authorization": f"Bearer {TOKEN}", "host": "router.test"}).is_success
    assert locked.get("/v1/models", auth=("anyone", TOKEN)).is_success


def test_the_webhook_needs_its_signature_and_no_token(locked, local, monkeypatch):
    monkeypatch.setenv(SECRET, "the-hooks-secret")
    signature = "sha256=" + hmac.new(b"the-hooks-secret", b"{}", hashlib.sha256).hexdigest()
    for client in (locked, local):
        headers = [{"host": "tunnel.test", "x-hub-signature-256": sent} for sent in (signature, "sha256=0")]
        assert [client.post("/v1/github", content=b"{}", headers=h).status_code for h in headers] == [200, 401]


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"host": "localhost:8000"}, 200),
        ("GET", {"host": "[::1]:8000"}, 200),
        ("GET", {"host": "other.test:8000"}, 403),
        ("GET", {"host": "127.0.0.1.other.test"}, 403),
        ("GET", {"host": "["}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403),
        ("POST", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
        ("POST", {"sec-fetch-site": "same-site"}, 403),
        ("POST", {"sec-fetch-site": "same-origin"}, 200),
        ("POST", {"origin": "https://other.test"}, 403),
        ("POST", {"origin": "null"}, 403),
        ("POST", {"origin": "http://localhost:3000", "host": "localhost:8000"}, 403),
        ("POST", {"origin": "http://localhost:8000", "host": "localhost:8000"}, 200),
    ],
)
def test_another_site_can_neither_read_nor_post(local, method, headers, status):
    path, body = ("/v1/models", None) if method == "GET" else ("/v1/systemone", BODY)
    response = local.request(method, path, content=body, headers=headers)
    assert (response.status_code, response.headers["x-frame-options"]) == (status, "DENY")
    assert "access-control-allow-origin" not in response.headers


def test_an_oversized_body_is_refused_before_it_is_sent(local):
    with socket.create_connection((local.base_url.host, local.base_url.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_the_limit_is_on_what_the_body_holds(local, encoding, pack):
    def status(size):
        pieces = iter([pack(BODY.ljust(size))])  # so that no length is declared
        return local.post("/v1/systemone", content=pieces, headers={"content-encoding": encoding}).status_code

    assert [status(size) for size in (LIMIT, LIMIT + 1, 500 * LIMIT)] == [200, 413, 413]


def test_a_body_in_a_wrong_encoding_is_refused(local):
    sent = [local.post("/v1/systemone", content=BODY, headers={"content-encoding": e}) for e in ("gzip", "zstd", "br")]
    assert [response.status_code for response in sent] == [400, 400, 415]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "router.test"])
def test_another_address_needs_a_token(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    error = CliRunner().invoke(build(["serve"]), ["serve", "--host", host]).exception
    assert (type(error), "GEARSHIFT_TOKEN" in str(error)) == (ConfigError, True)


def test_a_port_that_is_taken_is_named(local):
    error = CliRunner().invoke(build(["serve"]), ["serve", "--port", str(local.base_url.port)]).exception
    assert (type(error), "give another --port" in str(error)) == (ConfigError, True)


def test_serve_answers_on_loopback_until_it_is_stopped(monkeypatch):
    monkeypatch.setenv("GEARSHIFT_TOKEN", TOKEN)
    command = [sys.executable, "-m", "gearshift", "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            replies = [
                httpx2.post(f"{url}/v1/systemone", content=BODY, auth=("", key), timeout=60) for key in (TOKEN, "x")
            ]
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=60)[1], server.returncode) == ("", 0)
    assert url.startswith("http://127.0.0.1:")
    assert (replies[0].json()["answers"]["model"]["choice"], replies[1].status_code) == ("fast", 401)
