"""Defines `hullbox workers`."""

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import Columns, format_size, print_records
from hullbox.client.api import ApiClient, Json

_MIB = 1024 * 1024


def _format_memory(worker: Json) -> str:
    return f"{format_size(worker['promised_memory_mib'] * _MIB)} of {format_size(worker['memory_mib'] * _MIB)}"


_COLUMNS: Columns = {
    "NAME": lambda worker: worker["name"],
    "STATE": lambda worker: worker["state"],
    "VMM": lambda worker: worker["vmm"],
    "VMS": lambda worker: worker["vms"],
    "MEMORY": _format_memory,
    "FREE DISK": lambda worker: format_size(worker["free_disk_bytes"]),
}


@click.command()
@with_client
@json_option
def workers(client: ApiClient, as_json: bool) -> None:
    """List the machines that run VMs, with their memory and free disk space."""
    print_records(client.get("/v1/workers")["workers"], _COLUMNS, as_json=as_json)
