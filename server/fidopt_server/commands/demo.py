"""`fidopt demo`."""

import sys
from typing import Annotated

import typer

from fidopt_server.commands.server import Host, Port


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def demo(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    load: Annotated[
        bool, typer.Option("--load", help="Only add the demo to the server whose settings this command has.")
    ] = False,
) -> None:
    """Build a small corpus from real brain templates, run the baselines, and serve their leaderboards."""
    from fidopt_server.demo import DEMO, load_demo, run_demo
    from fidopt_server.logs import log_as_json
    from fidopt_server.site import open_site

    log_as_json(quiet=True)
    if load:
        load_demo(open_site(), _progress)
        print(f"The challenge {DEMO} has been added. Its boards fill as a worker runs the baselines.")
    else:
        run_demo(host, port, _progress)
