"""Reports the changes under one directory, with the kernel's inotify."""

import contextlib
import os
import struct
from collections.abc import Iterator

from hullbox.guest import libc
from hullbox.guest.protocol import Change

# These are the bits of inotify(7).
_IN_MODIFY = 0x2
_IN_ATTRIB = 0x4
_IN_MOVED_FROM = 0x40
_IN_MOVED_TO = 0x80
_IN_CREATE = 0x100
_IN_DELETE = 0x200
_IN_DELETE_SELF = 0x400
_IN_MOVE_SELF = 0x800
_IN_Q_OVERFLOW = 0x4000
_IN_IGNORED = 0x8000
_IN_ONLYDIR = 0x01000000
_IN_DONT_FOLLOW = 0x02000000
_IN_ISDIR = 0x40000000

_CHANGE_OF_BIT = {
    _IN_MODIFY: Change.WRITE,
    _IN_ATTRIB: Change.CHMOD,
    _IN_MOVED_FROM: Change.RENAME,
    _IN_MOVED_TO: Change.CREATE,
    _IN_CREATE: Change.CREATE,
    _IN_DELETE: Change.REMOVE,
    _IN_DELETE_SELF: Change.REMOVE,
    _IN_MOVE_SELF: Change.RENAME,
}
_WATCHED_BITS = sum(_CHANGE_OF_BIT)
# An event starts with its watch, its mask, a cookie and the length of the name that follows.
_EVENT_HEADER = struct.Struct("iIII")
_READ_BYTES = 64 * 1024


class WatchedTree:
    """Watches a directory, and with `recursive` every directory below it. All paths are relative to that root."""

    def __init__(self, root: str, recursive: bool) -> None:
        self.root = root
        self.descriptor = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self.has_lost_changes = False
        self._recursive = recursive
        self._directory_of_watch: dict[int, str] = {}
        self._reported_by_scan: set[str] = set()
        """These paths were reported as created when a new directory was scanned, and the kernel may report them too."""
        try:
            self._watch("")
            if recursive:
                for _ in self._scan_and_watch(""):
                    pass
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self.descriptor)

    def read(self) -> list[tuple[str, Change]] | None:
        """Return the next changes with their paths, or None if the kernel has no more. This does not block."""
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            self._reported_by_scan.clear()
            return None
        changes: list[tuple[str, Change]] = []
        offset = 0
        while offset < len(data):
            watch, mask, _, name_length = _EVENT_HEADER.unpack_from(data, offset)
            name_start = offset + _EVENT_HEADER.size
            offset = name_start + name_length
            name = os.fsdecode(data[name_start:offset].rstrip(b"\0"))
            try:
                changes += self._handle_event(watch, mask, name)
            except OSError:
                self.has_lost_changes = True
        return changes

    def _handle_event(self, watch: int, mask: int, name: str) -> Iterator[tuple[str, Change]]:
        """Yield the changes that one event stands for, and follow the directories that come and go."""
        if mask & _IN_Q_OVERFLOW:
            self.has_lost_changes = True
        directory = self._directory_of_watch.get(watch)
        if mask & _IN_IGNORED:
            self._directory_of_watch.pop(watch, None)
        change = _CHANGE_OF_BIT.get(mask & _WATCHED_BITS)
        if directory is None or change is None:
            return
        if directory and not name:
            return  # This happened to a subdirectory itself, and its parent reports that too.

        path = os.path.join(directory, name) or "."
        if not (mask & _IN_CREATE and path in self._reported_by_scan):
            yield path, change
        if change != Change.WRITE:
            self._reported_by_scan.discard(path)

        if not (self._recursive and mask & _IN_ISDIR):
            return
        if mask & _IN_MOVED_FROM:
            self._stop_watching(path)
        elif change == Change.CREATE and self._try_to_watch(path):
            # `mkdir -p` is faster than this code, so what a new directory already holds is new too.
            for descendant in self._scan_and_watch(path):
                if mask & _IN_CREATE and descendant not in self._reported_by_scan:
                    self._reported_by_scan.add(descendant)
                    yield descendant, Change.CREATE

    def _watch(self, directory: str) -> None:
        flags = _WATCHED_BITS | _IN_ONLYDIR
        if directory:  # Only the root may be a link.
            flags |= _IN_DONT_FOLLOW
        path = os.fsencode(os.path.join(self.root, directory))
        watch = libc.call("inotify_add_watch", self.descriptor, path, flags)
        self._directory_of_watch[watch] = directory

    def _try_to_watch(self, directory: str) -> bool:
        try:
            self._watch(directory)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def _scan_and_watch(self, top: str) -> Iterator[str]:
        """Yield every path below `top`. Each directory is watched before it is read, so that no change is missed."""
        pending = [top]
        while pending:
            directory = pending.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(os.path.join(self.root, directory))):
                    path = os.path.join(directory, entry.name)
                    yield path
                    if entry.is_dir(follow_symlinks=False) and self._try_to_watch(path):
                        pending.append(path)

    def _stop_watching(self, top: str) -> None:
        for watch, directory in list(self._directory_of_watch.items()):
            if directory == top or directory.startswith(top + "/"):
                del self._directory_of_watch[watch]
                with contextlib.suppress(OSError):
                    libc.call("inotify_rm_watch", self.descriptor, watch)
