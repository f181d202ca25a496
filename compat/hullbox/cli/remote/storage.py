"""Defines `hullbox df` and `hullbox prune`, which measure and free the server's disk space."""

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Duration, json_option, yes_option
from hullbox.cli.output import Columns, format_relative_time, format_size, print_records
from hullbox.cli.progress import quiet_step
from hullbox.client.api import ApiClient, Json

_REPLACEABLE_KINDS = ("builds", "layers", "sizes", "uploads", "logs", "kernels")
_USER_DATA_KINDS = ("snapshots", "images")
"""The server cannot make these again, so deleting them needs confirmation."""
_USAGE_COLUMNS: Columns = {
    "KIND": lambda usage: usage["kind"],
    "COUNT": lambda usage: usage["count"],
    "SIZE": lambda usage: format_size(usage["size_bytes"]),
}
_ITEM_COLUMNS: Columns = {
    "KIND": lambda item: item["kind"],
    "NAME": lambda item: item["name"],
    "SIZE": lambda item: format_size(item["size_bytes"]),
    "USED": lambda item: format_relative_time(item["used_at"]),
}


@click.command()
@with_client
@json_option
def df(client: ApiClient, as_json: bool) -> None:
    """Show what takes up the server's disk space.

    Disk blocks that several things share are not counted.
    """
    with quiet_step("Measuring"):
        usage_by_kind = client.get("/v1/storage")["kinds"]
    print_records(usage_by_kind, _USAGE_COLUMNS, as_json=as_json)
    if not as_json:
        for worker in client.get("/v1/workers")["workers"]:
            click.echo(f"\n{worker['name']} has {format_size(worker['free_disk_bytes'])} free.")


@click.command()
@with_client
@click.argument("kinds", nargs=-1, type=click.Choice([*_REPLACEABLE_KINDS, *_USER_DATA_KINDS]))
@click.option(
    "--unused-for",
    type=Duration(),
    default="1d",
    show_default=True,
    help="Delete only what has not been used for this long.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@yes_option
@json_option
def prune(client: ApiClient, kinds: tuple[str, ...], unused_for: int, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete the unused data of all teams, to free disk space.

    Name the kinds of data to delete. With none, this deletes every kind except snapshots and imported images.
    """
    if not dry_run and not yes:
        _confirm_loss_of_user_data(_request_prune(client, kinds, unused_for, dry_run=True))
    items = _request_prune(client, kinds, unused_for, dry_run=dry_run)
    if items or as_json:
        print_records(items, _ITEM_COLUMNS, as_json=as_json)
    if not as_json:
        total = format_size(sum(item["size_bytes"] for item in items))
        click.echo(f"{'Would delete' if dry_run else 'Deleted'} {len(items)} item(s), of at least {total}.")


def _request_prune(client: ApiClient, kinds: tuple[str, ...], unused_seconds: int, *, dry_run: bool) -> list[Json]:
    body: Json = {"unused_seconds": unused_seconds, "dry_run": dry_run}
    if kinds:
        body["kinds"] = kinds
    with quiet_step("Looking" if dry_run else "Pruning"):
        return list(client.call("POST", "/v1/storage/prune", body)["items"])


def _confirm_loss_of_user_data(items: list[Json]) -> None:
    count = sum(item["kind"] in _USER_DATA_KINDS for item in items)
    if count:
        click.confirm(f"Delete {count} snapshot(s) or image(s), for good? --dry-run lists them.", abort=True, err=True)
