from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from typing import Annotated

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, needs_extra, print_json
from gearshift.errors import ConfigError
from gearshift.keys import read_key


def command(
    host: Annotated[str, typer.Option(help="Any address but loopback needs GEARSHIFT_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the dashboard, take in outcomes, and answer routing choices over System One."""
    with needs_extra("web"):
        import uvicorn

        from gearshift.config import load_config
        from gearshift.config.trust import is_loopback
        from gearshift.web import dashboard
        from gearshift.web.app import create_app
        from gearshift.web.guards import TOKEN
        from gearshift.web.systemone import warm

    token = read_key(TOKEN, "the server") if os.environ.get(TOKEN, "").strip() else None
    if token is None and not is_loopback(host):
        raise ConfigError(f"other machines can reach {host!r}; set the environment variable {TOKEN} to a long secret")
    settings = load_config(config)
    app = create_app(settings, token)
    warm(settings)
    dashboard.warm_up()
    with _listen(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        if as_json:
            print_json({"url": url}, flush=True)
        else:
            print(f"Dashboard on {url} (System One at /v1/systemone). Ctrl-C stops it.", file=sys.stderr, flush=True)
        options = uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False, ws="none")
        with suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down
            uvicorn.Server(options).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host}, port {port}: {error.strerror}; give another --port or --host"
        ) from None
    # Connections inherit this. Without it each reply waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
