from contextlib import ExitStack

import pytest

from tests.servers import Provider


@pytest.fixture
def serve(monkeypatch):
    """Start a scripted provider. The test fails if it had to reject a request, unless `rejects` is set."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)  # each client would spend 35 ms reading it, for plain HTTP
    strict = []

    def start(script=(), rejects=False, **options):
        server = servers.enter_context(Provider(script, **options))
        strict.extend([] if rejects else [server])
        return server

    with ExitStack() as servers:
        yield start
    assert [reason for server in strict for reason in server.rejected] == []
