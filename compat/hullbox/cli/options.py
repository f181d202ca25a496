"""Flags and kinds of argument that many commands share."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hullbox.cli.local.env import endpoint_of, key_of
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError

if TYPE_CHECKING:
    from hullbox.client.api import ApiClient

CommandT = TypeVar("CommandT", bound=Callable[..., None])
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def installation_options(command: CommandT) -> CommandT:
    path = click.Path(path_type=Path, readable=False)
    config = click.option("--config", type=path, help="Settings file. [default: /etc/hullbox/hullbox.toml]")
    data_dir = click.option("--data-dir", type=path, help="Data directory. [default: /var/lib/hullbox]")
    return config(data_dir(command))


def connect(url: str | None = None, team: str | None = None, **flags: Any) -> "ApiClient":
    """A flag that names this machine's installation beats HULLBOX_URL."""
    from hullbox.client.api import ApiClient

    key, team = os.environ.get("HULLBOX_API_KEY"), team or os.environ.get("HULLBOX_TEAM")
    if url := url or (None if any(flags.values()) else os.environ.get("HULLBOX_URL")):
        if not key:
            raise HostError(f"Set HULLBOX_API_KEY to a key for {url}.")
        return ApiClient(url, key, team=team)
    settings, key = load_settings(**flags), None if os.environ.get("HULLBOX_URL") else key
    return ApiClient(endpoint_of(settings).local_url, key or key_of(settings), team=team, is_local=True)


def with_remote(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets a `ApiClient` first."""

    @installation_options
    @click.option("--url", help="A server, with its key in HULLBOX_API_KEY. [default: HULLBOX_URL, or this machine's]")
    @click.option("--team", help="With an admin key, the team to act as. [default: HULLBOX_TEAM, or the key's]")
    @functools.wraps(command)
    def connected(config: Path | None, data_dir: Path | None, url: str | None, team: str | None, **rest: Any) -> None:
        command(connect(url, team, config=config, data_dir=data_dir), **rest)

    return connected


class Duration(click.ParamType):  # type: ignore[type-arg]
    """In seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (match := re.fullmatch(r"0|([0-9]{1,10}) *([smhdw])", str(value).strip().lower())):
            self.fail(f"{value!r} is not a time such as 90s, 15m, 12h or 30d")
        return int(match[1] or 0) * SECONDS[match[2] or "s"]


def pairs_option(*names: str, help: str) -> Callable[[CommandT], CommandT]:  # noqa: A002
    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        if wrong := [text for text in texts if "=" not in text]:
            raise click.BadParameter(f"{wrong[0]!r} is not {option.metavar}")
        return dict(text.partition("=")[::2] for text in texts)

    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=parse, help=f"{help} May be repeated.")


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
