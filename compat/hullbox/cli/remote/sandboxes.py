"""`hullbox ps`, `logs`, `pause`, `suspend`, `wake`, `fork`, `snapshot` and `rm`."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import click

from hullbox.cli.options import Duration, json_option, pairs_option, with_remote
from hullbox.cli.output import Json, plain, show, when
from hullbox.cli.progress import quiet_step
from hullbox.client.api import ApiClient, ApiError, path_segment
from hullbox.domain.errors import HostError
from hullbox.domain.sandbox import SANDBOX_ID

_SHORTEST_PREFIX = 4
_POLL_SECONDS = 1
_METADATA_CHARACTERS = 60
_sandboxes_argument = click.argument("sandboxes", nargs=-1, required=True)
_memory_option = click.option("--memory/--no-memory", default=True, help="With its memory, or only its disk.")


def resolve(remote: ApiClient, text: str) -> str:
    """An id, or its start."""
    if SANDBOX_ID.fullmatch(text) or len(text) < _SHORTEST_PREFIX:
        return path_segment(text)
    matches = [one["id"] for one in remote.pages("/v1/sandboxes", "sandboxes") if one["id"].startswith(text)]
    if len(matches) > 1:
        raise HostError(f"{text} is the start of {len(matches)} sandboxes' ids. Give more of it.")
    return path_segment(matches[0] if matches else text)


@click.command()
@with_remote
@click.option("--state", type=click.Choice(["running", "paused", "suspended"]))
@click.option("--template", "-t", help="Only those of this template.")
@pairs_option("--metadata", "-m", help="Only those with this entry.")
@click.option("--quiet", "-q", is_flag=True, help="Print only ids.")
@json_option
def ps(remote: ApiClient, metadata: dict[str, str], quiet: bool, as_json: bool, **filters: Any) -> None:
    """List sandboxes."""
    found = remote.pages("/v1/sandboxes", "sandboxes", **filters, **{f"metadata.{n}": v for n, v in metadata.items()})
    if quiet and not as_json:
        return click.echo("".join(f"{one['id']}\n" for one in found), nl=False)
    return show(
        found,
        as_json,
        {
            "ID": lambda one: one["id"],
            "TEMPLATE": lambda one: one["template_name"] or one["template_id"],
            "STATE": lambda one: one["state"] + (f" ({one['cause']})" if one["cause"] not in (None, "request") else ""),
            "CPUS": lambda one: one["vcpus"],
            "MEMORY": lambda one: f"{one['memory_mib']} MiB",
            "CREATED": lambda one: when(one["created_at"]),
            "TIMEOUT": lambda one: when(one["timeout_at"]),
            "METADATA": lambda one: _shortened(" ".join(map("=".join, one["metadata"].items()))),
        },
    )


def _shortened(text: str) -> str:
    return text if len(text) <= _METADATA_CHARACTERS else text[: _METADATA_CHARACTERS - 3] + "..."


@click.command()
@with_remote
@click.argument("sandbox", required=False)
@click.option("--follow", "-f", is_flag=True, help="Go on printing entries as they come.")
@json_option
def logs(remote: ApiClient, sandbox: str | None, follow: bool, as_json: bool) -> None:
    """Show what has happened to a sandbox. With none, follow the lifecycle events of all the team's."""

    def say(entry: Json) -> None:
        fields = [f"{name}={json.dumps(value)}" for name, value in entry["fields"].items()]
        words = [f"{entry['at'][:19]}Z", entry.get("sandbox_id"), entry["level"], entry["message"], *fields]
        click.echo(json.dumps(entry) if as_json else plain(" ".join(filter(None, words))))

    if sandbox is None:
        remote.get("/v1/me")
        for event in filter(None, remote.events("/v1/events")):
            say(event.data)
        return
    path, seen = f"/v1/sandboxes/{resolve(remote, sandbox)}/logs", set[str]()
    while True:
        entries = {json.dumps(entry): entry for entry in remote.get(path)["entries"]}
        for entry in (entry for text, entry in entries.items() if text not in seen):
            say(entry)
        if not follow or any(entry["kind"] == "deleted" for entry in entries.values()):
            return
        seen |= entries.keys()
        time.sleep(_POLL_SECONDS)


def _each(remote: ApiClient, sandboxes: tuple[str, ...], title: str, as_json: bool, act: Callable[[str], Json]) -> None:
    """One that fails does not keep the rest from their turn."""
    done = []
    for text in sandboxes:
        try:
            with quiet_step(f"{title} {plain(text)}"):
                done.append(act(resolve(remote, text)))
        except ApiError as error:
            click.echo(f"Error: {plain(error)}", err=True)
        else:
            click.echo("" if as_json else f"{done[-1]['id']} {done[-1]['state']}\n", nl=False)
    if as_json:
        click.echo(json.dumps(done))
    sys.exit(int(len(done) < len(sandboxes)))


@click.command()
@with_remote
@_sandboxes_argument
@json_option
def pause(remote: ApiClient, sandboxes: tuple[str, ...], as_json: bool) -> None:
    """Freeze sandboxes, with their memory on the host."""
    _each(remote, sandboxes, "Pausing", as_json, lambda name: remote.call("POST", f"/v1/sandboxes/{name}/pause"))


@click.command()
@with_remote
@_sandboxes_argument
@_memory_option
@json_option
def suspend(remote: ApiClient, sandboxes: tuple[str, ...], as_json: bool, **body: bool) -> None:
    """Save sandboxes to disk, and end their VMs."""
    _each(remote, sandboxes, "Saving", as_json, lambda name: remote.call("POST", f"/v1/sandboxes/{name}/suspend", body))


@click.command()
@with_remote
@_sandboxes_argument
@_memory_option
@json_option
def wake(remote: ApiClient, sandboxes: tuple[str, ...], as_json: bool, **body: bool) -> None:
    """Run paused or suspended sandboxes again."""
    _each(remote, sandboxes, "Waking", as_json, lambda name: remote.call("POST", f"/v1/sandboxes/{name}/wake", body))


@click.command()
@with_remote
@_sandboxes_argument
@json_option
def rm(remote: ApiClient, sandboxes: tuple[str, ...], as_json: bool) -> None:
    """Delete sandboxes."""

    def delete(name: str) -> Json:
        remote.call("DELETE", f"/v1/sandboxes/{name}")
        return {"id": name, "state": "deleted"}

    _each(remote, sandboxes, "Deleting", as_json, delete)


@click.command()
@with_remote
@click.argument("sandbox")
@click.option("--count", "-n", type=int, default=1, help="How many copies.")
@click.option("--lifetime", "timeout_seconds", type=Duration(), help="Delete the copies after this. [default: never]")
@json_option
def fork(remote: ApiClient, sandbox: str, as_json: bool, **body: int) -> None:
    """Copy a running sandbox, memory included, and print the copies' ids."""
    with quiet_step("Forking"):
        made = remote.call("POST", f"/v1/sandboxes/{resolve(remote, sandbox)}/fork", body)
    click.echo(json.dumps(made["sandboxes"]) if as_json else "\n".join(one["id"] for one in made["sandboxes"]))
    if errors := made["errors"]:
        raise HostError(f"{len(errors)} of the copies failed: {errors[0]['message']}")


@click.command()
@with_remote
@click.argument("sandbox")
@click.argument("name", required=False)
@_memory_option
@json_option
def snapshot(remote: ApiClient, sandbox: str, as_json: bool, **body: object) -> None:
    """Save a running sandbox as a template, and print what to call it by."""
    with quiet_step("Saving"):
        made = remote.call("POST", f"/v1/sandboxes/{resolve(remote, sandbox)}/snapshots", body)
    click.echo(json.dumps(made) if as_json else made["template"])
