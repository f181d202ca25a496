"""Operations on paths. The agent is root: the user decides only home and ownership."""

import contextlib
import os
import stat
from collections.abc import Iterator

from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import Describer
from hullbox.guest.files.transfer import make_directories
from hullbox.guest.protocol import Code, Message, RefusedError

_BATCH_ENTRIES = 200


def describe(link: Connection, request: Message, defaults: Defaults) -> None:
    link.send(Describer().describe(defaults.locate(request)[1]))


def make_directory(link: Connection, request: Message, defaults: Defaults) -> None:
    account, path = defaults.locate(request)
    if os.path.isdir(path):
        raise RefusedError(Code.EXISTS, f"directory '{path}' already exists")
    make_directories(path, account)
    link.send(Describer().describe(path))


def move(link: Connection, request: Message, defaults: Defaults) -> None:
    account, source = defaults.locate(request, "source")
    _, destination = defaults.locate(request, "destination")
    os.lstat(source)
    make_directories(os.path.dirname(destination), account)
    os.rename(source, destination)
    link.send(Describer().describe(destination))


def remove(link: Connection, request: Message, defaults: Defaults) -> None:
    """Recursive, and content with a path that is missing."""
    pending = [defaults.locate(request)[1]]
    if pending == ["/"]:
        raise RefusedError(Code.INVALID, "refusing to remove '/'")
    while pending:
        link.ping_if_due()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISDIR(os.lstat(pending[-1]).st_mode):
                os.unlink(pending[-1])
            elif names := os.listdir(pending[-1]):
                pending.extend([os.path.join(pending[-1], name) for name in names])
                continue
            else:
                os.rmdir(pending[-1])
        pending.pop()
    link.send({})


def list_directory(link: Connection, request: Message, defaults: Defaults) -> None:
    """Send batches of entries, and last an empty one."""
    describer, batch = Describer(), []
    for path in walk(existing_directory(request, defaults), request["depth"]):
        with contextlib.suppress(FileNotFoundError):
            batch.append(describer.describe(path))
        if len(batch) == _BATCH_ENTRIES:
            link.send({"entries": batch})
            batch = []
    if batch:
        link.send({"entries": batch})
    link.send({"entries": []})


def existing_directory(request: Message, defaults: Defaults) -> str:
    _, path = defaults.locate(request)
    if not stat.S_ISDIR(os.stat(path).st_mode):
        raise RefusedError(Code.INVALID, f"path '{path}' is not a directory")
    return path


def walk(root: str, depth: int) -> Iterator[str]:
    """Depth first and sorted by name. Only `root` may be a link to a directory."""
    levels = [_children(root)]
    while levels:
        if (entry := next(levels[-1], None)) is None:
            levels.pop()
            continue
        yield entry.path
        if len(levels) < depth and entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                levels.append(_children(entry.path))


def _children(directory: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return iter(sorted(entries, key=lambda entry: os.fsencode(entry.name)))
