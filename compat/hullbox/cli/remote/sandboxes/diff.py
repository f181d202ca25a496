"""Defines `hullbox diff`, which prints the changes to a sandbox's files."""

import codecs
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import print_json, print_status
from hullbox.cli.progress import quiet_step
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.client.api import ApiClient, Json
from hullbox.client.error_text import printable
from hullbox.domain.sandboxes.changes import MAX_CHANGES

_LETTERS = {"added": "A", "changed": "M", "removed": "D"}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@with_client
@click.argument("sandbox")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--since", metavar="CHECKPOINT", help="Compare with this checkpoint. [default: the template]")
@click.option("--until", metavar="CHECKPOINT", help="Look at this checkpoint. [default: the sandbox as it is now]")
@click.option("--exclude", "-x", multiple=True, metavar="PATTERN", help="Leave out the names or paths that match.")
@click.option("--user", "-u", help="Start relative paths in this user's home directory.")
@click.option("--limit", "-n", type=click.IntRange(1, MAX_CHANGES), help="List at most this many. [default: 10000]")
@click.option("--patch", "-p", is_flag=True, help="Print a unified diff of the text files.")
@click.option("--tar", type=click.File("wb", lazy=True), metavar="FILE", help="Write the changes to a tar file, or -.")
@json_option
def diff(
    client: ApiClient,
    sandbox: str,
    paths: tuple[str, ...],
    patch: bool,
    tar: BinaryIO | None,
    as_json: bool,
    **filters: object,
) -> None:
    """Show which of a sandbox's files were added (A), changed (M) and removed (D).

    With PATHs, only those files and directories are compared. A relative one starts in the user's home directory.
    """
    if sum((patch, tar is not None, as_json)) > 1:
        raise click.UsageError("Give only one of --patch, --tar and --json.")
    if tar is not None and tar.name in ("-", "<stdout>") and sys.stdout.isatty():
        raise click.UsageError("A tar file is not for a terminal. Name a file, or redirect the output.")
    route = f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}/changes"
    query = {"path": paths, **filters}
    if not patch and tar is None:
        with quiet_step("Comparing"):
            result = client.get(route, **query)
        if as_json:
            print_json(result)
        else:
            _print_list(result)
        return

    with client.stream("GET", route, query=query | {"format": "diff" if patch else "tar"}) as reply:
        if patch and sys.stdout.isatty():
            for line in _lines(reply.iter_bytes()):
                click.secho(printable(line.expandtabs()), fg=_COLOURS.get(line[:1]))
            return
        target = sys.stdout.buffer if tar is None else tar
        for chunk in reply.iter_bytes():
            target.write(chunk)
        target.flush()


def _print_list(result: Json) -> None:
    for change in result["changes"]:
        slash = "/" if change["type"] == "directory" and change["path"] != "/" else ""
        click.echo(f"{_LETTERS[change['change']]} {printable(change['path'])}{slash}")
    if result["truncated"]:
        print_status("There are more changes than these. Raise --limit, or choose or exclude some paths.")


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Split at line feeds alone, so that a file's other control characters cannot begin a line of the diff."""
    unfinished = ""
    for text in codecs.iterdecode(chunks, "utf-8", errors="replace"):
        *lines, unfinished = (unfinished + text).split("\n")
        yield from lines
    if unfinished:
        yield unfinished
