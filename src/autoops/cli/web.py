"""`web`."""

import os
import sys
from contextlib import closing, suppress
from importlib.util import find_spec
from urllib.parse import urlencode

import click

from autoops.cli.base import Invocation, command
from autoops.config.web import WebConfig
from autoops.errors import AutoopsError
lazy from autoops.web import app, server
lazy from autoops.web.tokens import DashboardToken


@command(json=False)
@click.option("--port", type=click.IntRange(1, 65535), help="Overrides [web] port (8377).")
@click.option("--listen", metavar="ADDRESS", help="Also serve /metrics on this IP address.")
@click.option(
    "--host", "hosts", metavar="NAME", multiple=True, help="Also accept NAME in the Host header."
)
@click.option("--metrics-token", is_flag=True, help="Print the token for /metrics, and exit.")
def web(
    invocation: Invocation,
    port: int | None,
    listen: str | None,
    hosts: tuple[str, ...],
    metrics_token: bool,
) -> None:
    """Listens on loopback, and prints a URL that logs you in. Stop with Ctrl-C."""
    if metrics_token:
        click.echo(DashboardToken.load_or_create(invocation.home).metrics_text)
        return
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise AutoopsError(
            'the dashboard needs the web extra; in a clone, run: pip install ".[web]"'
        )
    ctx = invocation.open_context_with_fallback()
    with closing(ctx.store):
        configured = ctx.config.web
    try:
        web_config = WebConfig(
            port or configured.port, listen or configured.listen, hosts or configured.hosts
        )
    except ValueError as error:
        raise AutoopsError(str(error)) from None
    sockets = server.create_listeners(web_config)
    token = DashboardToken.load_or_create(invocation.home)
    login_query = "" if _is_stdout_journal() else f"?{urlencode({'token': token.text})}"
    click.echo(f"http://{server.LOOPBACK}:{web_config.port}/{login_query}")
    with suppress(KeyboardInterrupt):
        server.serve(
            app.create_app(invocation.open_context_with_fallback, token, web_config), sockets
        )


def _is_stdout_journal() -> bool:
    """Return whether stdout is the systemd journal, which more users can read than the token.

    systemd.exec(5) describes the variable.
    """
    stdout_stat = os.fstat(sys.stdout.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stdout_stat.st_dev}:{stdout_stat.st_ino}"
