"""Defines `hullbox env`, which prints the environment variables that E2B's clients need."""

import os
import shlex
from pathlib import Path

import click

from hullbox.cli.connection import connect, local_key, read_endpoint, url_from_environment
from hullbox.cli.options import installation_options
from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import load_settings

_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@click.command()
@installation_options
def env(config: Path | None, data_dir: Path | None) -> None:
    """Print the environment variables that point an E2B client at the server.

    They describe this host's server, or the one at HULLBOX_URL if that is set. To set them in your shell, run:

    \b
        eval "$(hullbox env)"
    """
    if url_from_environment(config=config, data_dir=data_dir):
        client = connect()
        endpoint = Endpoint(url=client.url, local_url=client.url, domain=client.get("/v1/server")["domain"])
        key = os.environ["HULLBOX_API_KEY"].strip()
    else:
        settings = load_settings(config=config, data_dir=data_dir)
        endpoint = read_endpoint(settings)
        key = local_key(settings)
    click.echo(format_exports(endpoint, key))


def format_exports(endpoint: Endpoint, key: str) -> str:
    """Return the shell commands that point an E2B client at a server."""
    # With any of these unset, a client would send some of its requests to E2B's cloud.
    variables = {
        "E2B_API_KEY": key,
        "E2B_API_URL": endpoint.url,
        "E2B_SANDBOX_URL": endpoint.url,
        "E2B_VOLUME_API_URL": endpoint.url,
        "E2B_DOMAIN": endpoint.domain,
    }
    if endpoint.trust_bundle:
        variables |= dict.fromkeys(_TRUST_VARIABLES, str(endpoint.trust_bundle))
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
