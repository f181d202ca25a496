"""Flags that many commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., None])


def installation_options(command: CommandT) -> CommandT:
    path = click.Path(path_type=Path, readable=False)
    config = click.option("--config", type=path, help="Settings file. [default: /etc/hullbox/hullbox.toml]")
    data_dir = click.option("--data-dir", type=path, help="Data directory. [default: /var/lib/hullbox]")
    return config(data_dir(command))


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
