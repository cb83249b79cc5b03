"""The HTTP plumbing that the scripted servers share."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from .script import Raw, Request


@dataclass
class Stream:
    """Server-sent events, as (name or None, data) pairs."""

    events: list
    delay: float = 0.0
    break_after: int | None = None


@dataclass
class Drop:
    """Close the connection without answering. With no delay given, hold it until the server stops."""

    delay: float | None = None


class Loopback:
    """A threaded server on a free local port. Subclasses define `respond(method, request)`."""

    def __init__(self):
        self.requests = []
        self.rejected = []
        self._errors = []
        self._server = None

    def start(self):
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server is None:
            return
        server.stopping.set()
        server.shutdown()
        server.server_close()
        self._thread.join()
        # Otherwise a kept-alive connection would go on being served.
        for connection in server.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        # Code under test may swallow the error response, and a failed assertion in a script with it.
        if self._errors:
            raise self._errors[0]

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, owner):
        self.owner = owner
        self.stopping = threading.Event()
        self.connections = set()
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_bind(self):
        # The inherited method looks up the host's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def process_request(self, request, client_address):
        self.connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.connections.discard(request)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):  # Clients hang up on purpose in timeout and cancellation tests.
            super().handle()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(unquote(urlsplit(self.path).path), headers, raw)
        with suppress(ValueError):
            request.body = json.loads(raw)
        owner = self.server.owner
        try:
            response = owner.respond(self.command, request)
        except BaseException as error:
            owner._errors.append(error)
            response = Raw(400, {"error": {"message": f"The test server's script raised {error!r}"}})
        if self.server.stopping.wait(response.delay) or isinstance(response, Drop):
            self.close_connection = True
        elif isinstance(response, Stream):
            self._stream(response)
        else:
            self._send(response)

    do_GET = do_POST

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, response):
        body = response.body
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        given = {name.lower(): value for name, value in response.headers.items()}
        self._head(response.status, {"content-type": "application/json", "content-length": len(body), **given})
        self.wfile.write(body)

    def _stream(self, stream):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for name, data in stream.events[: stream.break_after]:
            label = f"event: {name}\n" if name else ""
            chunk = f"{label}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if stream.break_after is None:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True
