"""Moves files into and out of a Dockerfile's stage. Incoming files wait in a directory that no template keeps."""

import contextlib
import os
import sys
import tarfile

from hullbox.guest import libc
from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.unpacking import XATTR_PREFIX, unpack_stdin
from hullbox.guest.dockerfile.sources import Match, SourceTree
from hullbox.guest.protocol import TOOLS

SCRATCH = "/.hullbox-build"
"""This directory holds what only the build needs. It is removed after the last instruction."""
INCOMING = f"{SCRATCH}/incoming"
"""This directory holds the sources of the current instruction, each in a numbered slot."""
MODULES = f"/lib/modules/{os.uname().release}"
"""The kernel's modules are mounted here from the tools drive."""
ROOT_OWNER = (0, 0)


def slot_directory(slot: int) -> str:
    return f"{INCOMING}/{slot}"


def receive(slot: int, max_bytes: int) -> None:
    """Unpack the tar stream on standard input into a slot."""
    unpack_stdin(slot_directory(slot), max_bytes, source=None, whiteouts=False)


def export(patterns: list[str], recursive: bool, root: str) -> None:
    """Write the named files of this stage to standard output, as a tar stream."""
    vars(tarfile).update(pwd=None, grp=None)  # Looking up names would load the image's libraries into our Python.
    hidden_paths = {"/proc", "/sys", "/dev", "/lost+found", "/.e2b", TOOLS, SCRATCH, os.path.realpath(MODULES)}
    tree = SourceTree(root, is_hidden=lambda path: os.path.join(root, path) in hidden_paths)
    matches = [match for pattern in patterns for match in find(tree, pattern, recursive=recursive)]
    tree.pack(matches, sys.stdout.buffer, _prepare_header)


def find(tree: SourceTree, pattern: str, *, recursive: bool = False) -> list[Match]:
    """List what a source names, or fail the step."""
    try:
        return tree.find(pattern, recursive=recursive)
    except FileNotFoundError:
        raise StepError(f"{pattern!r} was not found") from None


def make_directories(path: str, owner: tuple[int, int]) -> list[str]:
    """Create a directory and those above it, for a uid and a gid. Return those that were missing, outermost first."""
    if os.path.isdir(path):
        return []
    created = make_directories(os.path.dirname(path), owner)
    os.mkdir(path)
    os.chown(path, *owner)
    return [*created, path]


def unmount(path: str) -> None:
    """Detach a filesystem, if one is mounted there."""
    with contextlib.suppress(OSError):
        libc.call("umount2", path.encode(), libc.MNT_DETACH)


def _prepare_header(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
    """Add a file's extended attributes to its header, and round its time down."""
    member.mtime = int(member.mtime)  # A fraction would cost every member a PAX header of its own.
    with contextlib.suppress(OSError):
        member.pax_headers = {
            XATTR_PREFIX + name: os.fsdecode(os.getxattr(path, name, follow_symlinks=False))
            for name in os.listxattr(path, follow_symlinks=False)
        }
    return member
