"""Defines `hullbox timeline`, which prints what ran in a sandbox and what happened to it."""

import json
from collections.abc import Iterator

import click

from hullbox.cli.connection import with_client
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.client.api import ApiClient, Json
from hullbox.client.error_text import printable
from hullbox.client.events import follow_events
from hullbox.domain.timeline.entries import EntryKind, TimelineLevel

LEVELS = click.Choice([level.value for level in TimelineLevel])
_SUBJECT_FIELDS = ("command", "code", "message", "host", "path")
"""The first of these that an entry has follows its action. The other fields come after that, as NAME=VALUE."""
_HIDDEN_FIELDS = ("command_id", "cell_id", "session_id", "context_id")
_USUAL_VALUES = {"level": "info", "count": 1}


@click.command()
@with_client
@click.argument("sandbox")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new entries until the sandbox is deleted.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice([kind.value for kind in EntryKind]),
    help="Show only entries of this kind, and gaps. May be repeated.",
)
@click.option("--after", type=click.IntRange(0), metavar="ID", help="Show only the entries after this one.")
@click.option("--output/--no-output", default=True, help="Print the recorded output of commands and cells, or not.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole entry as one line of JSON.")
@click.option("--set-level", type=LEVELS, help="Instead, change what the sandbox records from now on.")
def timeline(
    client: ApiClient,
    sandbox: str,
    follow: bool,
    kinds: tuple[str, ...],
    after: int | None,
    output: bool,
    as_json: bool,
    set_level: str | None,
) -> None:
    """Show what ran in a sandbox, and what happened to it.

    This also works after the sandbox has been deleted. Then give its name or its whole id.
    """
    path = f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}"
    if set_level:
        changed = client.call("PATCH", path, {"timeline": {"level": set_level}})
        click.echo(json.dumps(changed) if as_json else f"The timeline's level is {set_level}.")
        return
    for entry in _read_entries(client, f"{path}/timeline", ",".join(kinds) or None, after, follow):
        click.echo(json.dumps(entry) if as_json else format_entry(entry, with_output=output))


def _read_entries(client: ApiClient, path: str, kinds: str | None, after: object, follow: bool) -> Iterator[Json]:
    # Pages come first even when following, because they fail at once if there is no server.
    while True:
        page = client.get(path, kind=kinds, after=after, limit=1000)
        yield from page["entries"]
        if not page["next"]:
            break
        after = page["next"]
    if follow:
        after = page["entries"][-1]["id"] if page["entries"] else after
        for event in follow_events(client, f"{path}/events", kind=kinds, after=after):
            if event.name == "end":
                return
            if event.name == "entry":
                yield event.data


def format_entry(entry: Json, *, with_output: bool) -> str:
    """Return one line for the entry, followed by its output, which is indented so that it cannot pass for an entry."""
    fields = dict(entry["fields"])
    excerpts = {name: fields.pop(name) for name, value in entry["fields"].items() if _is_excerpt(value)}
    words = [f"{entry['at'][:19]}Z", entry["kind"], entry["action"]]
    if subject := next((name for name in _SUBJECT_FIELDS if fields.get(name)), None):
        words.append(_format_value(fields.pop(subject)))
    for name, value in fields.items():
        is_unset = value is None or value is False or value == ""
        if not is_unset and name not in _HIDDEN_FIELDS and _USUAL_VALUES.get(name) != value:
            words.append(f"{name}={_format_value(value)}")
    lines = [" ".join(words)]
    if with_output:
        for name, excerpt in excerpts.items():
            lines += _format_excerpt(name, excerpt)
    return "\n".join(printable(line) for line in lines)


def _is_excerpt(value: object) -> bool:
    """A later release may add fields that are other objects."""
    return isinstance(value, dict) and value.keys() >= {"start", "omitted_bytes", "end"}


def _format_excerpt(name: str, excerpt: Json) -> list[str]:
    def indented(text: str) -> list[str]:
        return [f"    {name} | {line.expandtabs()}" for line in text.splitlines()]

    omitted_bytes = excerpt["omitted_bytes"]
    omission = "some output may be missing" if omitted_bytes is None else f"{omitted_bytes} bytes omitted"
    middle = [] if omitted_bytes == 0 else [f"    {name} ({omission})"]
    return indented(excerpt["start"]) + middle + indented(excerpt["end"])


def _format_value(value: object) -> str:
    is_plain_word = isinstance(value, str) and value.isprintable() and " " not in value and '"' not in value
    return str(value) if is_plain_word else json.dumps(value, ensure_ascii=False)
