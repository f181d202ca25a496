"""Makes and edits small ext4 images with e2fsprogs, and compares them with the real program and the real host side."""

import asyncio
import itertools
import os
import socket
import subprocess
import threading
from dataclasses import dataclass, field

from hullbox.agent_client.connection import Connection, Reader
from hullbox.domain.sandboxes.changes import ChangesFilter
from hullbox.guest.changes import program
from hullbox.worker.changes import session
from hullbox.worker.changes.blocks import DiskFiles

BLOCK_BYTES = 4096
_ENVIRONMENT = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
_seconds = itertools.count(1_700_000_000)


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, env=_ENVIRONMENT, **options).stdout


@dataclass(frozen=True)
class Link:
    target: bytes


@dataclass(frozen=True)
class Executable:
    content: bytes


def write_tree(root, tree):
    """Write a tree. It maps each relative path to bytes, an `Executable`, a `Link`, or None for a directory."""
    root.mkdir()
    for name, item in tree.items():
        path = root / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if item is None:
            path.mkdir(exist_ok=True)
        elif isinstance(item, Link):
            path.symlink_to(os.fsdecode(item.target))
        else:
            path.write_bytes(item.content if isinstance(item, Executable) else item)
            path.chmod(0o755 if isinstance(item, Executable) else 0o644)
    return root


def read_tree(root):
    """Return the tree that `write_tree` would take, with every directory in it."""
    tree = {}
    for directory, directories, files in os.walk(os.fsencode(root)):
        for name in directories + files:
            path = os.path.join(directory, name)
            item = None
            if os.path.islink(path):
                item = Link(os.readlink(path))
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    item = Executable(file.read()) if os.stat(path).st_mode & 0o100 else file.read()
            tree[os.path.relpath(path, os.fsencode(root))] = item
    return tree


def make_image(root, *options, size="16M"):
    """Pack a directory into an image beside it. No two images have the same times in their inodes."""
    second = next(_seconds)
    for name in read_tree(root):
        os.utime(os.path.join(os.fsencode(root), name), (second, second), follow_symlinks=False)
    image = root.with_suffix(".img")
    run("mkfs.ext4", "-qF", "-b4096", "-I256", "-E", "lazy_journal_init", *options, "-d", root, image, size)
    debugfs(image, f"set_inode_field / ctime @{second}")
    return image


def debugfs(image, *commands):
    return run("debugfs", "-w", "-f", "-", image, input="\n".join(commands).encode()).decode()


def edited(image, *commands, touched=()):
    """Return an edited copy of an image. The `touched` paths get a new change time, as the kernel would give them."""
    second = next(_seconds)
    copy = image.with_name(f"{second}.img")
    run("cp", "--sparse=always", image, copy)
    debugfs(copy, *commands, *(f"set_inode_field {path} ctime @{second}" for path in touched))
    return copy


@dataclass
class Result:
    changes: list = field(default_factory=list)
    data: bytes = b""
    is_truncated: bool = False
    blocks_fetched: int = 0
    """The program was sent this many blocks."""

    @property
    def summary(self):
        return [f"{change.change} {os.fsdecode(change.path)}" for change in self.changes]


class _CountingDisks:
    def __init__(self, disks, result):
        self._disks = disks
        self._result = result
        self.compare = disks.compare

    def read(self, disk, first, count):
        self._result.blocks_fetched += count
        return self._disks.read(disk, first, count)


def compare(old, new, *, is_template=False, serve=program.serve, **wanted):
    """Compare two images. `serve` runs in a thread, in place of the VM."""
    host_end, guest_end = socket.socketpair()
    result = Result()

    def run_guest():
        with guest_end:
            serve(guest_end)

    async def run_host(disks):
        loop = asyncio.get_running_loop()
        reader = Reader()
        transport, protocol = await loop.create_connection(lambda: asyncio.StreamReaderProtocol(reader), sock=host_end)
        connection = Connection(reader, asyncio.StreamWriter(transport, protocol, reader, loop), 60, asyncio.Lock())
        try:
            request = ChangesFilter(**{"user": "root"} | wanted)
            async for part in session.compare(connection, disks, request, is_template=is_template):
                result.changes += part.changes
                result.data += part.data
                result.is_truncated |= part.is_truncated
        finally:
            transport.abort()
            await asyncio.sleep(0)

    guest = threading.Thread(target=run_guest)
    guest.start()
    try:
        with old.open("rb") as old_file, new.open("rb") as new_file:
            asyncio.run(run_host(_CountingDisks(DiskFiles(old_file, new_file), result)))
    finally:
        guest.join()
    return result
