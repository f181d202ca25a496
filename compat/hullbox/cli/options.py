"""Defines the flags and argument types that several commands share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., None])
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
install_option = click.option("--yes", "-y", is_flag=True, help="Install missing host packages without asking.")
vmm_option = click.option(
    "--vmm",
    metavar="auto|firecracker|qemu",
    help="Run VMs with this program. With auto, that is Firecracker if the host has KVM, and otherwise QEMU's "
    "emulation. [default: auto]",
)


def installation_options(command: CommandT) -> CommandT:
    """Add `--config` and `--data-dir`, which choose an installation on this host. Pass them to `load_settings`."""
    path_type = click.Path(path_type=Path, readable=False)
    config_option = click.option(
        "--config", type=path_type, help="Read the settings from this file. [default: /etc/hullbox/hullbox.toml]"
    )
    data_dir_option = click.option(
        "--data-dir", type=path_type, help="Use the installation in this data directory. [default: /var/lib/hullbox]"
    )
    return config_option(data_dir_option(command))


def pairs_option(*names: str, help: str) -> Callable[[CommandT], CommandT]:  # noqa: A002
    """Define a flag that takes NAME=VALUE and may be repeated. The command receives a dictionary."""

    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        pairs = {}
        for text in texts:
            name, separator, value = text.partition("=")
            if not separator:
                raise click.BadParameter(f"{text!r} does not have the form {option.metavar}.")
            pairs[name] = value
        return pairs

    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=parse, help=f"{help} May be repeated.")


def owner_option(help: str) -> Callable[[CommandT], CommandT]:  # noqa: A002
    """Define `--owner`, the account of a cluster's replicas. The command receives its uid and gid."""

    def parse(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", text)
        if not match:
            raise click.BadParameter(f"{text!r} is not a numeric UID:GID, such as 10001:10001.")
        return int(match[1]), int(match[2])

    return click.option(
        "--owner", default="10001:10001", show_default=True, metavar="UID:GID", callback=parse, help=help
    )


def given_fields(**fields: object) -> dict[str, object]:
    """Return the fields whose flags were given. An older server refuses a field that it does not know."""
    return {name: value for name, value in fields.items() if value is not None}


class Duration(click.ParamType):  # type: ignore[type-arg]
    """Parses a length of time, such as 90s or 12h, into seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip().lower()
        if text == "0":
            return 0
        match = re.fullmatch(r"([0-9]{1,10}) *([smhdw])", text)
        if not match:
            self.fail(f"{value!r} is not a duration such as 90s, 15m, 12h or 30d.")
        return int(match[1]) * _SECONDS_PER_UNIT[match[2]]


class Moment(click.ParamType):  # type: ignore[type-arg]
    """Parses a date, a time, or a duration before now, into RFC 3339. Without a zone, it is in UTC."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            if value[-1:].lower() in tuple("smhdw"):
                moment = datetime.now(UTC) - timedelta(seconds=Duration().convert(value, param, ctx))
            else:
                moment = datetime.fromisoformat(value)
        except (ValueError, OverflowError, click.BadParameter):
            self.fail(f"{value!r} is not a time such as 2030-01-31, 2030-01-31T12:00+01:00, or 7d for 7 days ago.")
        return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
