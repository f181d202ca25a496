"""Watches on directories: streamed on one connection, or kept in the agent and polled."""

import contextlib
import ctypes
import os
import threading

from hullbox.guest import libc
from hullbox.guest.connection import Connection, readable
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import Describer
from hullbox.guest.files.filesystem import existing_directory
from hullbox.guest.files.inotify import Tree
from hullbox.guest.protocol import MAX_BUFFERED_CHANGES, Change, Code, Message, RefusedError

MAX_WATCHERS = 512
_BATCH_CHANGES = 200
_MAX_READS_AT_ONCE = 64
_NETWORK_FILESYSTEMS = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546}  # NFS, SMB, CIFS, SMB2, FUSE
_LOST = "changes came faster than they were read, and some were lost"


class _Watch:
    def __init__(self, request: Message, defaults: Defaults) -> None:
        root = existing_directory(request, defaults)
        if not request["allow_network_mounts"] and _is_on_network(root):
            raise RefusedError(Code.INVALID, f"cannot watch '{root}': it is on a network filesystem")
        self.tree = Tree(root, request["recursive"])
        self._describer = Describer() if request["include_entry"] else None
        self._changes: list[tuple[str, Change, Message | None]] = []
        self._lock = threading.Lock()
        self._closed = False

    def collect(self) -> None:
        with self._lock:
            for _ in range(_MAX_READS_AT_ONCE):
                if self._closed or (changes := self.tree.read()) is None:
                    return
                room = MAX_BUFFERED_CHANGES - len(self._changes)
                self.tree.has_lost_changes |= len(changes) > room
                self._changes += [(name, change, self._entry(name, change)) for name, change in changes[:room]]

    def _entry(self, name: str, change: Change) -> Message | None:
        if self._describer and change not in (Change.REMOVE, Change.RENAME):
            with contextlib.suppress(OSError):
                return self._describer.describe(os.path.normpath(os.path.join(self.tree.root, name)))
        return None

    def send(self, link: Connection) -> None:
        """Send what has changed. A loss is reported once, after the changes that were kept."""
        self.collect()
        with self._lock:
            changes, self._changes = self._changes, []
            if self.tree.has_lost_changes and not changes:
                self.tree.has_lost_changes = False
                raise RefusedError(Code.EXHAUSTED, _LOST)
        for start in range(0, len(changes), _BATCH_CHANGES):
            batch = changes[start : start + _BATCH_CHANGES]
            link.send({"changes": [{"name": name, "change": kind, "entry": entry} for name, kind, entry in batch]})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.tree.close()


class Watchers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._polled: dict[str, tuple[_Watch, int]] = {}

    def stream(self, link: Connection, request: Message, defaults: Defaults) -> None:
        with contextlib.closing(_Watch(request, defaults)) as watch:
            link.send({})
            while True:
                wait_seconds = 0 if watch.tree.has_lost_changes else request["ping_seconds"]
                ready = readable([watch.tree.descriptor, link.socket.fileno()], wait_seconds)
                if link.socket.fileno() in ready:
                    return
                watch.send(link)
                link.ping_if_due(request["ping_seconds"])

    def create(self, link: Connection, request: Message, defaults: Defaults) -> None:
        if len(self._polled) >= MAX_WATCHERS:
            raise RefusedError(Code.EXHAUSTED, f"this sandbox already has {MAX_WATCHERS} watchers; stop one")
        watcher_id, watch, stop = os.urandom(8).hex(), _Watch(request, defaults), os.eventfd(0, os.EFD_CLOEXEC)
        with self._lock:
            self._polled[watcher_id] = watch, stop
        # New directories need watching at once, not at the next poll.
        threading.Thread(target=_collect_until, args=(watch, stop), daemon=True).start()
        link.send({"watcher_id": watcher_id})

    def poll(self, link: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            watch, _ = self._find(request)
        watch.send(link)
        link.send({"changes": []})

    def remove(self, link: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            _, stop = self._find(request)
            del self._polled[request["watcher_id"]]
        os.eventfd_write(stop, 1)
        link.send({})

    def _find(self, request: Message) -> tuple[_Watch, int]:
        if request["watcher_id"] not in self._polled:
            raise RefusedError(Code.NOT_FOUND, f"watcher with id {request['watcher_id']} not found")
        return self._polled[request["watcher_id"]]


def _collect_until(watch: _Watch, stop: int) -> None:
    while stop not in readable([watch.tree.descriptor, stop], None):
        watch.collect()
    watch.close()
    os.close(stop)


def _is_on_network(path: str) -> bool:
    status = (ctypes.c_long * 32)()
    libc.call("statfs", os.fsencode(path), status)
    return status[0] in _NETWORK_FILESYSTEMS
