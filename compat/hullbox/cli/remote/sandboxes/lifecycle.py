"""Defines the commands that list sandboxes and change their state, such as `hullbox ps` and `hullbox suspend`."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Duration, given_fields, json_option, pairs_option
from hullbox.cli.output import Columns, format_duration, format_relative_time, print_json, print_records
from hullbox.cli.progress import quiet_step
from hullbox.client.api import ApiClient, ApiError, Json, path_segment
from hullbox.client.error_text import printable
from hullbox.client.events import follow_events
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.name import is_name

ID_PREFIX = re.compile(r"i[a-z0-9]{3,20}")
"""A user may shorten an id to this."""
_POLL_SECONDS = 1
_MAX_METADATA_CHARACTERS = 60
_COLUMNS: Columns = {
    "ID": lambda sandbox: sandbox["id"],
    "TEMPLATE": lambda sandbox: sandbox["template_name"] or sandbox["template_id"],
    "STATE": lambda sandbox: _format_state(sandbox["state"], sandbox["cause"]),
    "CPUS": lambda sandbox: sandbox["vcpus"],
    "MEMORY": lambda sandbox: f"{sandbox['memory_mib']} MiB",
    "CREATED": lambda sandbox: format_relative_time(sandbox["created_at"]),
    "TIMEOUT": lambda sandbox: _format_timeout(sandbox),
    "METADATA": lambda sandbox: _format_metadata(sandbox["metadata"]),
}
_COLUMNS_WITH_NAME: Columns = {"ID": _COLUMNS["ID"], "NAME": lambda sandbox: sandbox["name"], **_COLUMNS}
_sandboxes_argument = click.argument("sandboxes", nargs=-1, required=True)
_save_memory_option = click.option(
    "--memory/--no-memory", default=True, help="Save the memory as well as the disk, or only the disk."
)


def resolve_sandbox(client: ApiClient, reference: str) -> str:
    """Return the id of the sandbox that a user means, quoted for a URL. The server reports one that does not exist.

    The user gives an id, a name or the start of an id. A live sandbox's name counts before the start of an id.
    """
    if not is_name(reference):
        return path_segment(reference)
    try:
        return path_segment(client.get(f"/v1/sandboxes/{reference}")["id"])
    except ApiError as error:
        if error.status != 404:
            raise
    if not ID_PREFIX.fullmatch(reference):
        return reference
    sandboxes = client.list_all("/v1/sandboxes", "sandboxes")
    matches = [sandbox["id"] for sandbox in sandboxes if sandbox["id"].startswith(reference)]
    if len(matches) > 1:
        raise HostError(f"{reference} is the start of {len(matches)} sandboxes' ids. Give more of the id.")
    return path_segment(matches[0] if matches else reference)


@click.command()
@with_client
@click.option("--state", type=click.Choice(["running", "paused", "suspended"]), help="List only those in this state.")
@click.option("--template", "-t", help="List only those created from this template.")
@pairs_option("--metadata", "-m", help="List only those with this entry in their metadata.")
@click.option("--search", "-s", help="List only those with all of these words in their id, name, template or metadata.")
@click.option("--quiet", "-q", is_flag=True, help="Print only the ids.")
@json_option
def ps(
    client: ApiClient,
    state: str | None,
    template: str | None,
    metadata: dict[str, str],
    search: str | None,
    quiet: bool,
    as_json: bool,
) -> None:
    """List the team's sandboxes.

    Other commands take a sandbox's name, its id, or at least the first four characters of its id.
    """
    filters = {"state": state, "template": template, "search": search}
    filters |= {f"metadata.{name}": value for name, value in metadata.items()}
    sandboxes = list(client.list_all("/v1/sandboxes", "sandboxes", **filters))
    if quiet and not as_json:
        for sandbox in sandboxes:
            click.echo(sandbox["id"])
    else:
        has_names = any(sandbox.get("name") for sandbox in sandboxes)
        print_records(sandboxes, _COLUMNS_WITH_NAME if has_names else _COLUMNS, as_json=as_json)


def _format_state(state: str, cause: str | None) -> str:
    return state if cause in (None, "request") else f"{state} ({cause})"


def _format_timeout(sandbox: Json) -> str | None:
    remaining_seconds = sandbox.get("timeout_remaining_seconds")  # A server of an earlier release does not send it.
    if sandbox["timeout_at"] is None and remaining_seconds is not None:
        return f"{format_duration(remaining_seconds)} after waking"
    return format_relative_time(sandbox["timeout_at"])


def _format_metadata(metadata: dict[str, str]) -> str:
    text = " ".join(f"{name}={value}" for name, value in metadata.items())
    if len(text) <= _MAX_METADATA_CHARACTERS:
        return text
    return text[: _MAX_METADATA_CHARACTERS - 3] + "..."


@click.command()
@with_client
@click.argument("sandbox", required=False)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new entries until the sandbox is deleted.")
@json_option
def logs(client: ApiClient, sandbox: str | None, follow: bool, as_json: bool) -> None:
    """Show what has happened to a sandbox.

    With no SANDBOX, this prints the lifecycle events of all the team's sandboxes as they happen.
    """
    if sandbox is None:
        client.get("/v1/me")  # This fails at once if there is no server. The stream would wait for one.
        entries: Iterator[Json] = (event.data for event in follow_events(client, "/v1/events"))
    else:
        entries = _read_log(client, resolve_sandbox(client, sandbox), follow)
    for entry in entries:
        click.echo(json.dumps(entry) if as_json else _format_log_entry(entry))


def _read_log(client: ApiClient, sandbox_id: str, follow: bool) -> Iterator[Json]:
    """Yield each entry once. Entries have no ids, so they are told apart by their content."""
    seen = set()
    while True:
        entries = client.get(f"/v1/sandboxes/{sandbox_id}/logs")["entries"]
        for entry in entries:
            content = json.dumps(entry)
            if content not in seen:
                seen.add(content)
                yield entry
        if not follow or any(entry["kind"] == "deleted" for entry in entries):
            return
        time.sleep(_POLL_SECONDS)


def _format_log_entry(entry: Json) -> str:
    words = [f"{entry['at'][:19]}Z", entry.get("sandbox_id"), entry["level"], entry["message"]]
    words += [f"{name}={json.dumps(value)}" for name, value in entry["fields"].items()]
    return printable(" ".join(word for word in words if word))


@click.command()
@with_client
@_sandboxes_argument
@json_option
def pause(client: ApiClient, sandboxes: tuple[str, ...], as_json: bool) -> None:
    """Freeze sandboxes, and keep them in the host's memory.

    A reboot of the host loses that memory. To save it, use `hullbox suspend`, which is what E2B calls a pause.
    """
    _change_each(client, sandboxes, "Pausing", as_json, _post_action(client, "pause"))


@click.command()
@with_client
@_sandboxes_argument
@_save_memory_option
@json_option
def suspend(client: ApiClient, sandboxes: tuple[str, ...], memory: bool, as_json: bool) -> None:
    """Save sandboxes to disk, and stop their VMs."""
    _change_each(client, sandboxes, "Saving", as_json, _post_action(client, "suspend", {"memory": memory}))


@click.command()
@with_client
@_sandboxes_argument
@click.option("--memory/--no-memory", default=True, help="Restore the saved memory, or boot afresh from the disk.")
@click.option("--vcpus", type=int, help="Boot with this many virtual CPUs.")
@click.option("--memory-mib", type=int, help="Boot with this much memory.")
@json_option
def wake(client: ApiClient, sandboxes: tuple[str, ...], memory: bool, as_json: bool, **size: int | None) -> None:
    """Resume paused or suspended sandboxes.

    A sandbox can change its size only if it boots: with --no-memory, or after it was suspended without its memory.
    """
    body = {"memory": memory, **given_fields(**size)}
    _change_each(client, sandboxes, "Waking", as_json, _post_action(client, "wake", body))


@click.command()
@with_client
@click.argument("sandbox")
@click.argument("name", required=False)
@click.option("--clear", is_flag=True, help="Take the sandbox's name away.")
@json_option
def rename(client: ApiClient, sandbox: str, name: str | None, clear: bool, as_json: bool) -> None:
    """Give a sandbox a NAME, which other commands take in place of its id."""
    if clear == (name is not None):
        raise click.UsageError("Give either a NAME or --clear.")
    renamed = client.call("PATCH", f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}", {"name": name})
    if as_json:
        print_json(renamed)


@click.command("grow-disk")
@with_client
@click.argument("sandbox")
@click.argument("disk_mib", metavar="MIB", type=int)
@json_option
def grow_disk(client: ApiClient, sandbox: str, disk_mib: int, as_json: bool) -> None:
    """Grow a sandbox's disk to a size of MIB mebibytes.

    Its files and its processes are kept. The disk of a sandbox that is not running grows when the sandbox wakes.
    """
    with quiet_step("Growing the disk"):
        grown = client.call("PATCH", f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}", {"disk_mib": disk_mib})
    if as_json:
        print_json(grown)
    elif grown["pending_disk_mib"]:
        click.echo(f"The disk grows to {grown['pending_disk_mib']} MiB when the sandbox wakes.")
    else:
        click.echo(f"The disk has {grown['disk_mib']} MiB.")


@click.command()
@with_client
@_sandboxes_argument
@json_option
def rm(client: ApiClient, sandboxes: tuple[str, ...], as_json: bool) -> None:
    """Delete sandboxes."""

    def delete(sandbox_id: str) -> Json:
        client.call("DELETE", f"/v1/sandboxes/{sandbox_id}")
        return {"id": sandbox_id, "state": "deleted"}

    _change_each(client, sandboxes, "Deleting", as_json, delete)


def _post_action(client: ApiClient, action: str, body: Json | None = None) -> Callable[[str], Json]:
    return lambda sandbox_id: client.call("POST", f"/v1/sandboxes/{sandbox_id}/{action}", body)


def _change_each(
    client: ApiClient, sandboxes: tuple[str, ...], title: str, as_json: bool, change: Callable[[str], Json]
) -> None:
    """Change each sandbox and print its new state. If the server refuses one, do the rest and exit with status 1."""
    changed = []
    for id_or_prefix in sandboxes:
        try:
            with quiet_step(f"{title} {printable(id_or_prefix)}"):
                sandbox = change(resolve_sandbox(client, id_or_prefix))
        except ApiError as error:
            click.echo(f"Error: {printable(error)}", err=True)
            continue
        changed.append(sandbox)
        if not as_json:
            click.echo(f"{sandbox['id']} {sandbox['state']}")
    if as_json:
        print_json(changed)
    sys.exit(0 if len(changed) == len(sandboxes) else 1)


@click.command()
@with_client
@click.argument("sandbox")
@click.option("--count", "-n", type=int, default=1, show_default=True, help="Make this many copies.")
@click.option("--lifetime", type=Duration(), help="Delete the copies after this long, such as 15m. [default: never]")
@click.option("--checkpoint", help="Copy the sandbox as it was at this checkpoint. [default: as it is now]")
@json_option
def fork(
    client: ApiClient, sandbox: str, count: int, lifetime: int | None, checkpoint: str | None, as_json: bool
) -> None:
    """Make running copies of a sandbox, with its memory and its disk, and print their ids."""
    body = {"count": count, "timeout_seconds": lifetime, **given_fields(checkpoint=checkpoint)}
    with quiet_step("Forking"):
        result = client.call("POST", f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}/fork", body)
    if as_json:
        print_json(result["sandboxes"])
    else:
        click.echo("\n".join(copy["id"] for copy in result["sandboxes"]))
    if errors := result["errors"]:
        raise HostError(f"{len(errors)} of the copies failed: {errors[0]['message']}")


@click.command()
@with_client
@click.argument("sandbox")
@click.argument("name", required=False)
@_save_memory_option
@json_option
def snapshot(client: ApiClient, sandbox: str, name: str | None, memory: bool, as_json: bool) -> None:
    """Save a sandbox as a template, so that new sandboxes can start from it.

    This prints the name to pass to `hullbox run --template`.
    """
    body = {"name": name, "memory": memory}
    with quiet_step("Saving"):
        result = client.call("POST", f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}/snapshots", body)
    click.echo(json.dumps(result) if as_json else result["template"])
