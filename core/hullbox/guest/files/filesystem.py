"""Implements the operations that describe, list, create, move and remove paths."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator

from hullbox.guest.accounts import Account
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import EntryDescriber
from hullbox.guest.protocol import MAX_LISTED_ENTRIES, Code, Message, RefusedError

_BATCH_ENTRIES = 200
_NAMES_REMOVED_AT_ONCE = 5000


def describe(connection: Connection, request: Message, defaults: Defaults) -> None:
    _, path = defaults.locate(request)
    connection.send(EntryDescriber().describe(path))


def make_directory(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Create a directory and those above it. A directory that exists already is an error."""
    account, path = defaults.locate(request)
    if os.path.isdir(path):
        raise RefusedError(Code.EXISTS, f"directory '{path}' already exists")
    ensure_directory(path, account)
    connection.send(EntryDescriber().describe(path))


def move(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Rename a path, and create the directories above its destination."""
    account, source = defaults.locate(request, "source")
    _, destination = defaults.locate(request, "destination")
    os.lstat(source)  # A missing source must fail before any directory is created.
    ensure_directory(os.path.dirname(destination), account)
    os.rename(source, destination)
    connection.send(EntryDescriber().describe(destination))


def remove(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Remove a path and everything below it. A path that is missing is no error."""
    _, root = defaults.locate(request)
    if root == "/":
        raise RefusedError(Code.INVALID, "refusing to remove '/'")
    # A directory stays on the stack until it is empty.
    stack = [root]
    while stack:
        connection.ping_if_due()
        path = stack[-1]
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                os.unlink(path)
            elif names := _first_names(path, _NAMES_REMOVED_AT_ONCE):
                stack.extend([os.path.join(path, os.fsdecode(name)) for name in names])
                continue
            else:
                os.rmdir(path)
        stack.pop()
    connection.send({})


def list_directory(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Send a directory's entries in batches. An empty batch marks the end."""
    describer = EntryDescriber()
    batch = []
    for path in _walk(require_directory(request, defaults), request["depth"]):
        with contextlib.suppress(FileNotFoundError):
            batch.append(describer.describe(path))
        if len(batch) == _BATCH_ENTRIES:
            connection.send({"entries": batch})
            batch = []
    if batch:
        connection.send({"entries": batch})
    connection.send({"entries": []})


def require_directory(request: Message, defaults: Defaults) -> str:
    """Return the absolute form of the request's path, or raise if that is not a directory."""
    _, path = defaults.locate(request)
    if not stat.S_ISDIR(os.stat(path).st_mode):
        raise RefusedError(Code.INVALID, f"path '{path}' is not a directory")
    return path


def ensure_directory(path: str, owner: Account) -> None:
    """Create the missing directories of an absolute path, and give those to the owner."""
    missing = []
    while not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    for directory in reversed(missing):
        try:
            os.mkdir(directory, 0o755)
            os.chown(directory, owner.uid, owner.gid)
        except FileExistsError:
            if not os.path.isdir(directory):
                raise RefusedError(Code.INVALID, f"path '{directory}' exists and is not a directory") from None


def _walk(root: str, depth: int) -> Iterator[str]:
    """Yield the paths below a directory, depth first and sorted by name. No link is followed, except `root` itself."""
    levels = [_sorted_paths(root)]
    while levels:
        path = next(levels[-1], None)
        if path is None:
            levels.pop()
            continue
        yield path
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if len(levels) < depth and stat.S_ISDIR(os.lstat(path).st_mode):
                levels.append(_sorted_paths(path))


def _sorted_paths(directory: str) -> Iterator[str]:
    names = _first_names(directory, MAX_LISTED_ENTRIES + 1)
    if len(names) > MAX_LISTED_ENTRIES:
        raise RefusedError(Code.INVALID, f"the listing is over {MAX_LISTED_ENTRIES} entries in '{directory}' alone")
    names.sort()
    return (os.path.join(directory, os.fsdecode(name)) for name in names)


def _first_names(directory: str, limit: int) -> list[bytes]:
    """Return some of a directory's names. All the names of a huge one would not fit in the agent's memory."""
    with os.scandir(os.fsencode(directory)) as entries:
        return [entry.name for entry in itertools.islice(entries, limit)]
