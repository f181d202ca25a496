"""`hullbox df` and `hullbox prune`."""

import click

from hullbox.cli.options import Duration, json_option, with_remote, yes_option
from hullbox.cli.output import Json, show, size, when
from hullbox.cli.progress import quiet_step
from hullbox.client.api import ApiClient

_OWN_WORK = ("snapshots", "images")


@click.command()
@with_remote
@json_option
def df(remote: ApiClient, as_json: bool) -> None:
    """Show what takes up the server's disk. Blocks that several things share are not counted."""
    with quiet_step("Measuring"):
        kinds = remote.get("/v1/storage")["kinds"]
    show(
        kinds,
        as_json,
        {
            "KIND": lambda one: one["kind"],
            "COUNT": lambda one: one["count"],
            "SIZE": lambda one: size(one["size_bytes"]),
        },
    )
    for worker in () if as_json else remote.get("/v1/workers")["workers"]:
        click.echo(f"\n{worker['name']} has {size(worker['free_disk_bytes'])} free.")


@click.command()
@with_remote
@click.argument("kinds", nargs=-1, type=click.Choice(["builds", "layers", "uploads", "logs", "kernels", *_OWN_WORK]))
@click.option("--unused-for", type=Duration(), default="1d", show_default=True, help="Spare what was used since then.")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@yes_option
@json_option
def prune(remote: ApiClient, kinds: tuple[str, ...], unused_for: int, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete what has gone unused, in all teams. Snapshots and imported images go only if they are named."""

    def items(*, dry_run: bool) -> list[Json]:
        body = {"unused_seconds": unused_for, "dry_run": dry_run} | ({"kinds": kinds} if kinds else {})
        with quiet_step("Looking" if dry_run else "Pruning"):
            return list(remote.call("POST", "/v1/storage/prune", body)["items"])

    if not (dry_run or yes) and (count := sum(one["kind"] in _OWN_WORK for one in items(dry_run=True))):
        click.confirm(f"Delete {count} snapshot(s) or image(s), for good? --dry-run lists them.", abort=True, err=True)
    if (found := items(dry_run=dry_run)) or as_json:
        show(
            found,
            as_json,
            {
                "KIND": lambda one: one["kind"],
                "NAME": lambda one: one["name"],
                "SIZE": lambda one: size(one["size_bytes"]),
                "USED": lambda one: when(one["used_at"]),
            },
        )
    if not as_json:
        total = size(sum(one["size_bytes"] for one in found))
        click.echo(f"{'Would delete' if dry_run else 'Deleted'} {len(found)} item(s), of at least {total}.")
