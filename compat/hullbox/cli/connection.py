"""Chooses the server that a command calls, and the API key that it uses."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullbox.cli.options import installation_options
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError

if TYPE_CHECKING:
    from hullbox.client.api import ApiClient


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that choose a server to a command, and pass it an `ApiClient` as its first argument."""

    @installation_options
    @click.option(
        "--url",
        help="Call the server at this URL, with the key in HULLBOX_API_KEY. [default: HULLBOX_URL, or this host's]",
    )
    @click.option(
        "--team",
        help="Choose the team whose things this command creates or uses. Another team needs an admin key. "
        "[default: HULLBOX_TEAM, or the key's]",
    )
    @functools.wraps(command)
    def connect_and_run(
        config: Path | None, data_dir: Path | None, url: str | None, team: str | None, **arguments: Any
    ) -> None:
        command(connect(url=url, team=team, config=config, data_dir=data_dir), **arguments)

    return connect_and_run


def connect(
    *,
    url: str | None = None,
    team: str | None = None,
    config: Path | None = None,
    data_dir: Path | None = None,
    key: str | None = None,
) -> "ApiClient":
    """Return a client for the server at `url`, or else for the one at HULLBOX_URL, or else for this host's."""
    # httpx is slow to import, and `hullbox env` and `hullbox serve` use this module without it.
    from hullbox.client.api import ApiClient

    team = team or os.environ.get("HULLBOX_TEAM")
    url = url or url_from_environment(config=config, data_dir=data_dir)
    if url:
        key = key or os.environ.get("HULLBOX_API_KEY")
        if not key:
            raise HostError(f"Set HULLBOX_API_KEY to a key for {url}.")
        return ApiClient(url, key, team=team)
    settings = load_settings(config=config, data_dir=data_dir)
    return ApiClient(read_endpoint(settings).local_url, key or local_key(settings), team=team, is_local=True)


def url_from_environment(*, config: Path | None, data_dir: Path | None) -> str | None:
    """Return HULLBOX_URL, unless a flag names an installation on this host."""
    if config or data_dir:
        return None
    return os.environ.get("HULLBOX_URL")


def local_key(settings: Settings) -> str:
    """Return the key for this host's server. HULLBOX_API_KEY counts only if HULLBOX_URL does not tie it to another."""
    key = os.environ.get("HULLBOX_API_KEY")
    if key and not os.environ.get("HULLBOX_URL"):
        return key
    return read_first_key(settings)


def read_endpoint(settings: Settings) -> Endpoint:
    """Return the addresses that this host's server recorded when it last started."""
    path = Layout(settings.data_dir).endpoint_file
    try:
        return Endpoint.model_validate_json(_read_server_file(path))
    except ValueError:
        raise HostError(f"{path} is damaged. Restart the server, which writes it again.") from None


def read_first_key(settings: Settings) -> str:
    """Return the API key that this host's server created when it first started."""
    return _read_server_file(Layout(settings.data_dir).key_file).strip()


def _read_server_file(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        raise HostError(
            f"No server has run in {path.parent}. Start one with `sudo hullbox serve`, or name its directory with "
            "--data-dir. For a server on another machine, set HULLBOX_URL and HULLBOX_API_KEY."
        ) from None
    except PermissionError:
        raise HostError(
            f"You are not allowed to read {path}. The key belongs to whoever first started the server. "
            "Run this with sudo, or set HULLBOX_API_KEY to a key of your own."
        ) from None
