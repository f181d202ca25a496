"""Lists the files in a sandbox with their checksums, and transfers them from one sandbox to another."""

import base64
import gzip
import os
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO

from hullbox.client import archives
from hullbox.client.api import ApiClient, ApiError
from hullbox.migrate.e2b_api import CONCURRENT_TRANSFERS, Guest

# An entry's type is the letter that `find` prints for it, or one of the last two, which are our own.
FILE = "f"
DIRECTORY = "d"
SYMLINK = "l"
ANCESTOR = "A"
"""This is a directory above one that the user has chosen."""
MOUNT_POINT = "M"
"""This is a directory on which another filesystem is mounted."""
TAR_TYPES = {FILE: tarfile.REGTYPE, DIRECTORY: tarfile.DIRTYPE, SYMLINK: tarfile.SYMTYPE, ANCESTOR: tarfile.DIRTYPE}
"""Only these types can be transferred."""

_MAX_BATCH_ENTRIES = 200
_MAX_BATCH_BYTES = 64 * 1024 * 1024
_SHA256_DIGITS = 64
# This prints fields that each end with NUL. An entry has three: "E" with its attributes, its path, and its link's
# target. A checksum has one, in the format of sha256sum. Volumes are filesystems of their own, so -xdev leaves them
# out. The output is in base64 because a server may treat it as text.
_LIST_SCRIPT = r"""
    set -eo pipefail
    for path; do
        above=$path
        while above=${above%/*}; [ -n "$above" ]; do
            [ ! -d "$above" ] || find -H "$above" -maxdepth 0 -printf 'EA %D %m %U %G 0 %T@\0%p\0\0'
        done
        [ -e "$path" ] || continue
        find -H "$path" -xdev -printf 'E%y %D %m %U %G %s %T@\0%p\0%l\0'
        find -H "$path" -xdev -type f -print0 | xargs -0r sha256sum -z
    done | gzip -1 | base64
"""
_CHOWN_LINKS_SCRIPT = 'set -e; while (($#)); do chown -h "$1" "$2"; shift 2; done'


@dataclass(frozen=True)
class GuestEntry:
    """Describes a file, directory or link in a sandbox. An entry is equal to that of a faithful copy."""

    path: str
    type: str
    mode: int
    uid: int
    gid: int
    link_target: str
    sha256: str
    size: int = field(compare=False)
    mtime: int = field(compare=False)

    @property
    def fingerprint(self) -> str:
        """Return the form in which the progress file remembers this entry."""
        return f"{self.type} {self.mode:o} {self.uid} {self.gid} {self.sha256 or self.link_target}"


def list_entries(guest: Guest, paths: Sequence[str]) -> dict[str, GuestEntry]:
    """List these directories and their ancestors, by path. Each directory comes before what it holds."""
    output = gzip.decompress(base64.b64decode(guest.run(_LIST_SCRIPT, *paths)))
    fields = iter(os.fsdecode(output).split("\0")[:-1])
    rows = []
    checksums = {}
    for text in fields:
        if text.startswith("E"):
            path = next(fields)
            link_target = next(fields)
            rows.append((path, text[1:].split(), link_target))
        else:
            checksums[text[_SHA256_DIGITS + 2 :]] = text[:_SHA256_DIGITS]

    devices = {path: attributes[1] for path, attributes, _ in rows}
    entries: dict[str, GuestEntry] = {}
    for path, attributes, link_target in sorted(rows, key=lambda row: row[0]):
        entry_type, device, mode, uid, gid, size, mtime = attributes
        if entry_type == ANCESTOR and path in entries:
            continue
        if entry_type == DIRECTORY and path not in paths and device != devices.get(posixpath.dirname(path)):
            entry_type = MOUNT_POINT
        entries[path] = GuestEntry(
            path=path,
            type=entry_type,
            mode=int(mode, 8),
            uid=int(uid),
            gid=int(gid),
            link_target=link_target,
            sha256=checksums.get(path, ""),
            size=int(size),
            mtime=max(int(float(mtime)), 0),
        )
    return entries


def in_batches(entries: list[GuestEntry]) -> Iterator[list[GuestEntry]]:
    """Split entries into batches that are small enough to hold in temporary files."""
    batch = []
    for entry in entries:
        batch.append(entry)
        if len(batch) >= _MAX_BATCH_ENTRIES or sum(member.size for member in batch) >= _MAX_BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def transfer(original: Guest, target: ApiClient, copy_id: str, batch: list[GuestEntry]) -> list[GuestEntry]:
    """Send a batch to the sandbox `copy_id` as one archive. Return what was sent, which omits files that have gone."""
    sent = []
    with ExitStack() as open_files, ThreadPoolExecutor(CONCURRENT_TRANSFERS) as pool:

        def download(entry: GuestEntry) -> IO[bytes] | None:
            if entry.type != FILE:
                return None
            content = open_files.enter_context(archives.temporary_file())
            try:
                content.writelines(original.read(entry.path))
            except ApiError as error:
                if error.status != 404:
                    raise
                return None
            return content

        archive_file = open_files.enter_context(archives.temporary_file())
        with tarfile.open(fileobj=archive_file, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for entry, content in zip(batch, pool.map(download, batch), strict=True):
                if entry.type != FILE or content is not None:
                    _add_to_archive(archive, entry, content)
                    sent.append(entry)
        query = {"path": "/", "user": "root"}
        target.call("PUT", f"/v1/sandboxes/{copy_id}/archive", query=query, content=archives.read_chunks(archive_file))
    return sent


def restore_link_owners(copy: Guest, entries: list[GuestEntry]) -> None:
    """Give symbolic links their owners, since the server leaves them to root when it unpacks an archive."""
    arguments = []
    for entry in entries:
        if entry.type == SYMLINK:
            arguments += [f"{entry.uid}:{entry.gid}", entry.path]
    if arguments:
        copy.run(_CHOWN_LINKS_SCRIPT, *arguments)


def _add_to_archive(archive: tarfile.TarFile, entry: GuestEntry, content: IO[bytes] | None) -> None:
    member = tarfile.TarInfo(entry.path.lstrip("/"))
    member.type = TAR_TYPES[entry.type]
    member.linkname = entry.link_target
    member.mtime = entry.mtime
    member.mode = entry.mode
    member.uid = entry.uid
    member.gid = entry.gid
    if content:
        member.size = content.tell()
        content.seek(0)
    archive.addfile(member, content)
