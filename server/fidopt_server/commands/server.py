"""`fidopt server`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from fidopt_server.commands.worker import Gpus, Memory, Slots, gpu_ids

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]
Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for every network.")]


def server(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    worker: Annotated[bool, typer.Option(help="Run a worker too.")] = True,
    gpu: Gpus = None,
    memory: Memory = None,
    slots: Slots = 1,
) -> None:
    """Serve the site and run its jobs. FIDOPT_SERVER is the server's own folder, FIDOPT_DATA the corpus."""
    from fidopt_server.accounts.accounts import ensure_first_admin
    from fidopt_server.logs import log_as_json
    from fidopt_server.site import open_site
    from fidopt_server.web.app import address_of, listen, serve
    from fidopt_server.work.server import only_server
    from fidopt_server.work.supervisor import running_workers

    log_as_json()
    listener = listen(host, port)
    site = open_site()
    workers = running_workers(slots=slots, gpus=gpu_ids(gpu), memory_gb=memory) if worker else nullcontext()
    with only_server(site), workers:
        if sign_in := ensure_first_admin(site):
            print(f"Sign in as {sign_in[0]} with the password {sign_in[1]} (it is shown only this once).")
        print(f"fidopt is at {address_of(site, listener)}", flush=True)
        serve(site, listener)
