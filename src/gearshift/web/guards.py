"""What every request passes before it reaches a route. Plain ASGI, because a decision takes about a millisecond."""

from __future__ import annotations

import base64
import gzip
import io
import secrets
import zlib
from contextlib import suppress
from urllib.parse import urlsplit

import zstandard
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gearshift.config.trust import is_loopback

TOKEN = "GEARSHIFT_TOKEN"
MAX_BODY = 16 * 2**20
"""Bytes, both as sent and decompressed: about four times the longest context window."""
_SIGNED = "/v1/github"  # it checks its own signature, and arrives through a tunnel under another host name
_SHIELDS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guards:
    def __init__(self, app: ASGIApp, token: str | None, max_body: int) -> None:
        self._app, self._token, self._max_body = app, token.encode() if token else None, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def shielded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *_SHIELDS]}
            await send(message)

        headers = Headers(scope=scope)
        try:
            _check_site(scope["method"], headers)
            if scope["path"] != _SIGNED:
                self._check_caller(headers)
            body = await self._body(headers, receive)
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, shielded)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, again, shielded)

    def _check_caller(self, headers: Headers) -> None:
        if self._token is None:
            # Another site can point a name of its own at this machine, and the browser then takes it for that site.
            if not is_loopback(_host_name(headers.get("host", ""))):
                raise HTTPException(403, f"use the address 127.0.0.1 or localhost, or set {TOKEN} to allow other names")
        elif not secrets.compare_digest(_credential(headers.get("authorization", "")), self._token):
            remedy = f"send the value of {TOKEN} as the API key or, in a browser, as the password"
            raise HTTPException(
                401, f"the token is missing or wrong; {remedy}", {"WWW-Authenticate": 'Basic realm="Gearshift"'}
            )

    async def _body(self, headers: Headers, receive: Receive) -> bytes:
        self._check_size(int(headers.get("content-length", 0)))
        pieces, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise HTTPException(400, "the body broke off")
            pieces.append(message.get("body", b""))
            self._check_size(size := size + len(pieces[-1]))
            more = message.get("more_body", False)
        body = _decompressed(b"".join(pieces), headers.get("content-encoding", "").strip().lower(), self._max_body + 1)
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise HTTPException(413, f"the body is over the limit of {self._max_body:,} bytes; send less history")


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _check_site(method: str, headers: Headers) -> None:
    """Browsers say which site a request comes from. Another site may link to a page, and do nothing else."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is None:
        allowed = origin is None or origin.partition("://")[2] == headers.get("host")
    else:
        allowed = site in ("same-origin", "none") or (method == "GET" and headers.get("sec-fetch-dest") == "document")
    if not allowed:
        raise HTTPException(403, "requests from another site's pages are refused")


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip() if scheme.lower() == b"bearer" else b""


def _decompressed(body: bytes, encoding: str, most: int) -> bytes:
    try:
        if encoding in ("", "identity"):
            return body
        if encoding == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
    except (zstandard.ZstdError, zlib.error, OSError, EOFError):
        raise HTTPException(400, f"the body is not valid {encoding}") from None
    raise HTTPException(415, "the body must be plain, gzip or zstd", {"Accept-Encoding": "gzip, zstd"})
