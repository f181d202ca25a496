"""Changes under one directory, from the kernel's inotify."""

import contextlib
import os
import struct
from collections.abc import Iterator

from hullbox.guest import libc
from hullbox.guest.protocol import Change

_EVENT = struct.Struct("iIII")
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE_SELF, _MOVE_SELF = 0x40, 0x80, 0x100, 0x400, 0x800
_OVERFLOW, _IGNORED, _IS_DIRECTORY = 0x4000, 0x8000, 0x40000000
_ONLY_DIRECTORIES, _DO_NOT_FOLLOW = 0x01000000, 0x02000000
_CHANGE_OF_BIT = {
    0x2: Change.WRITE,
    0x4: Change.CHMOD,
    _MOVED_FROM: Change.RENAME,
    _MOVED_TO: Change.CREATE,
    _CREATE: Change.CREATE,
    0x200: Change.REMOVE,
    _DELETE_SELF: Change.REMOVE,
    _MOVE_SELF: Change.RENAME,
}
_ALL_BITS = sum(_CHANGE_OF_BIT)
_READ_BYTES = 64 * 1024


class Tree:
    def __init__(self, root: str, recursive: bool) -> None:
        self.root = root
        self.descriptor = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self.has_lost_changes = False
        self._recursive = recursive
        self._folders: dict[int, str] = {}
        """The path from the root of each watched directory."""
        self._announced: set[str] = set()
        try:
            self._watch("")
            for _ in self._watch_below("") if recursive else ():
                pass
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self.descriptor)

    def read(self) -> list[tuple[str, Change]] | None:
        """Some changes, named from the root, or None if the kernel has no more."""
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            self._announced.clear()
            return None
        changes: list[tuple[str, Change]] = []
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            try:
                changes += self._interpret(watch, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0")))
            except OSError:
                self.has_lost_changes = True
        return changes

    def _interpret(self, watch: int, mask: int, name: str) -> Iterator[tuple[str, Change]]:
        if mask & _OVERFLOW:
            self.has_lost_changes = True
        folder = self._folders.pop(watch, None) if mask & _IGNORED else self._folders.get(watch)
        change = _CHANGE_OF_BIT.get(mask & _ALL_BITS)
        # What happens to a subdirectory itself, its parent reports too.
        if folder is None or change is None or (folder and not name):
            return
        path = os.path.join(folder, name) or "."
        if not (mask & _CREATE and path in self._announced):
            yield path, change
        if change != Change.WRITE:
            self._announced.discard(path)
        if not (self._recursive and mask & _IS_DIRECTORY):
            return
        if mask & _MOVED_FROM:
            self._forget(path)
        elif change == Change.CREATE and self._try_to_watch(path):
            # `mkdir -p` outruns us, so what a new directory already holds is new too.
            for found in self._watch_below(path):
                if mask & _CREATE and found not in self._announced:
                    self._announced.add(found)
                    yield found, Change.CREATE

    def _watch(self, folder: str) -> None:
        flags = _ALL_BITS | _ONLY_DIRECTORIES | (_DO_NOT_FOLLOW if folder else 0)
        path = os.fsencode(os.path.join(self.root, folder))
        self._folders[libc.call("inotify_add_watch", self.descriptor, path, flags)] = folder

    def _try_to_watch(self, folder: str) -> bool:
        try:
            self._watch(folder)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def _watch_below(self, top: str) -> Iterator[str]:
        """Watch each directory before reading it, so that nothing falls between. Yields all that is found."""
        pending = [top]
        while pending:
            folder = pending.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(os.path.join(self.root, folder))):
                    yield (path := os.path.join(folder, entry.name))
                    if entry.is_dir(follow_symlinks=False) and self._try_to_watch(path):
                        pending.append(path)

    def _forget(self, top: str) -> None:
        for watch, folder in list(self._folders.items()):
            if folder == top or folder.startswith(top + "/"):
                del self._folders[watch]
                with contextlib.suppress(OSError):
                    libc.call("inotify_rm_watch", self.descriptor, watch)
