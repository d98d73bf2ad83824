"""What both `serve` commands share: their options, and running the server."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from ..errors import import_extra
from ..serving.access import KEY_VARIABLE, AccessPolicy
from .console import print_status

if TYPE_CHECKING:
    from starlette.types import ASGIApp

host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
)
allow_origin_option = click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="ORIGIN",
    help="A site whose pages may search without a key, as https://example.com. May be repeated.",
)
allow_host_option = click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="HOST",
    help="A name of this server under which anyone may search without a key. May be repeated.",
)


def create_port_option(default: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=default,
        show_default=True,
        metavar="N",
        help="The port; 0 selects a free one.",
    )


def serve_app(
    create_app: Callable[[str], ASGIApp],
    name: str,
    host: str,
    port: int,
    allowed_origins: Iterable[str] = (),
    allowed_hosts: Iterable[str] = (),
) -> None:
    """Bind the port, call `create_app` with the environment's API key, and serve until Ctrl-C."""
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from ..serving.listening import get_listener_url, open_listener, run_server

    api_key = os.environ.get(KEY_VARIABLE, "")
    access = AccessPolicy(api_key, allowed_origins, allowed_hosts)
    with open_listener(host, port, access) as listener:
        app = create_app(api_key)
        print_status(f"Serving {name} at {get_listener_url(listener)}; Ctrl-C stops it")
        run_server(app, listener)
