"""Moves files into and out of a Dockerfile's stage. They wait in a folder that the template does not keep."""

import contextlib
import fcntl
import os
import sys
import tarfile

from hullbox.guest import libc
from hullbox.guest.builds.unpacking import ATTRIBUTE_PREFIX, StepError, unpack
from hullbox.guest.dockerfile.sources import Match, SourceTree
from hullbox.guest.protocol import TOOLS

WORK = "/.hullbox-build"
INCOMING = f"{WORK}/incoming"
MODULES = f"/lib/modules/{os.uname().release}"
_DETACH = 2


def receive(slot: int, max_bytes: int) -> None:
    """Unpack the tar stream on standard input into a numbered folder of INCOMING."""
    fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, 1024 * 1024)
    unpack(sys.stdin.buffer, f"{INCOMING}/{slot}", max_bytes, source=None, whiteouts=False)


def export(patterns: list[str], recursive: bool, root: str) -> None:
    """Write the named files of this stage to standard output, as a tar stream."""
    vars(tarfile).update(pwd=None, grp=None)  # Looking up names would load the image's libraries into our Python.
    hidden = {"/proc", "/sys", "/dev", "/lost+found", "/.e2b", TOOLS, WORK, os.path.realpath(MODULES)}
    tree = SourceTree(root, lambda path: os.path.join(root, path) in hidden)
    matches = [match for pattern in patterns for match in find(tree, pattern, recursive)]
    tree.pack(matches, sys.stdout.buffer, _with_attributes)


def find(tree: SourceTree, pattern: str, recursive: bool = False) -> list[Match]:
    """List what a source names, or fail the step."""
    try:
        return tree.find(pattern, recursive=recursive)
    except FileNotFoundError:
        raise StepError(f"{pattern!r} was not found") from None


def make_directories(path: str, owner: tuple[int, int]) -> list[str]:
    """Create a directory and those above it. Return the ones that were missing, outermost first."""
    if os.path.isdir(path):
        return []
    made = make_directories(os.path.dirname(path), owner)
    os.mkdir(path)
    os.chown(path, *owner)
    return [*made, path]


def unmount(path: str) -> None:
    """Detach a filesystem, if one is mounted there."""
    with contextlib.suppress(OSError):
        libc.call("umount2", path.encode(), _DETACH)


def _with_attributes(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
    member.mtime = int(member.mtime)  # A fraction would cost every member a header of its own.
    with contextlib.suppress(OSError):
        member.pax_headers = {
            ATTRIBUTE_PREFIX + name: os.fsdecode(os.getxattr(path, name, follow_symlinks=False))
            for name in os.listxattr(path, follow_symlinks=False)
        }
    return member
