"""Defines `hullbox serve` and `hullbox worker`, which start the modes of `hullbox.server`.

Each mode is imported only once it is chosen, since the imports are slow and gRPC must be configured before them.
"""

from functools import partial
from typing import Any

import click

from hullbox.cli.connection import read_first_key
from hullbox.cli.local.env import format_exports
from hullbox.cli.local.setup import set_up_host
from hullbox.cli.options import install_option, installation_options, vmm_option
from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import Settings, load_settings
from hullbox.server.process import configure_grpc


@click.command()
@installation_options
@vmm_option
@install_option
@click.option("--listen", metavar="HOST:PORT", help="Listen on this address. [default: localhost:4855]")
@click.option(
    "--role",
    metavar="all|api",
    help="With all, run the whole server on this host. With api, run one of a cluster's replicas. [default: all]",
)
@click.option(
    "--print-env", is_flag=True, help="Once the server is ready, print what `hullbox env` prints, with the API key."
)
@click.option(
    "--accept-loss", is_flag=True, help="Start even if the database or the storage is missing, and lose what it held."
)
def serve(yes: bool, print_env: bool, accept_loss: bool, **flags: Any) -> None:
    """Run the server in the foreground.

    This first does whatever `hullbox setup` has not done yet. It needs root, except with --role api. Sandboxes keep
    running when the server stops, and the next start adopts them.
    """
    settings = load_settings(**flags)
    if settings.role == "api":
        _serve_replica(settings, print_env=print_env, accept_loss=accept_loss)
    else:
        _serve_standalone(settings, yes=yes, print_env=print_env, accept_loss=accept_loss)


def _serve_standalone(settings: Settings, *, yes: bool, print_env: bool, accept_loss: bool) -> None:
    from hullbox.server.standalone import run_standalone

    def on_ready(endpoint: Endpoint) -> None:
        if print_env:
            exports = format_exports(endpoint, read_first_key(settings))
            click.echo(f"\nPoint an E2B client at it with these variables:\n\n{exports}\n")

    run_standalone(settings, accept_loss=accept_loss, set_up=partial(set_up_host, settings, yes=yes), on_ready=on_ready)


def _serve_replica(settings: Settings, *, print_env: bool, accept_loss: bool) -> None:
    configure_grpc()
    from hullbox.server.replica import run_replica

    def on_ready(endpoint: Endpoint) -> None:
        if print_env:
            click.echo(format_exports(endpoint, read_first_key(settings)))

    run_replica(settings, accept_loss=accept_loss, on_ready=on_ready)


@click.command()
@installation_options
@vmm_option
@install_option
def worker(yes: bool, **flags: Any) -> None:
    """Join a cluster, and run sandboxes for it on this host.

    This needs root. When the worker is told to stop, it first hands its sandboxes to the other workers.
    """
    configure_grpc()
    from hullbox.server.cluster_worker import run_cluster_worker

    settings = load_settings(**flags)
    run_cluster_worker(settings, set_up=partial(set_up_host, settings, yes=yes))
