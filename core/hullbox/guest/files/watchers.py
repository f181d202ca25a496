"""Implements the operations that watch a directory.

A watch is either streamed on one connection, and ends with it, or kept in the agent as a watcher that the host polls.
"""

import contextlib
import ctypes
import os
import threading

from hullbox.guest import libc, threads
from hullbox.guest.connection import Connection, wait_readable
from hullbox.guest.defaults import Defaults
from hullbox.guest.files.entries import EntryDescriber
from hullbox.guest.files.filesystem import require_directory
from hullbox.guest.files.inotify import WatchedTree
from hullbox.guest.protocol import MAX_BUFFERED_CHANGES, Change, Code, Message, RefusedError

MAX_WATCHERS = 512
_BATCH_CHANGES = 200
_MAX_READS_AT_ONCE = 64
# These are the types that statfs(2) gives for NFS, SMB, CIFS, SMB2 and FUSE.
_NETWORK_FILESYSTEMS = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546}


class Watchers:
    """Implements the watch operations, and holds the watchers that the host polls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._polled: dict[str, _PolledWatcher] = {}

    def stream(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Send changes as they happen, until the host hangs up."""
        with contextlib.closing(_Watch(request, defaults)) as watch:
            connection.send({})
            while True:
                wait_seconds = 0 if watch.tree.has_lost_changes else request["ping_seconds"]
                ready = wait_readable([watch.tree.descriptor, connection.socket.fileno()], wait_seconds)
                if connection.socket.fileno() in ready:
                    return
                watch.send_changes(connection)
                connection.ping_if_due(request["ping_seconds"])

    def create(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Start a watcher that collects changes until it is removed, and send its id."""
        if len(self._polled) >= MAX_WATCHERS:
            raise RefusedError(Code.EXHAUSTED, f"this sandbox already has {MAX_WATCHERS} watchers; stop one")
        watcher_id = os.urandom(8).hex()
        watcher = _PolledWatcher(_Watch(request, defaults))
        with self._lock:
            self._polled[watcher_id] = watcher
        watcher.start()
        connection.send({"watcher_id": watcher_id})

    def poll(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Send a watcher's changes since the last poll, in batches. An empty batch marks the end."""
        with self._lock:
            watcher = self._find(request["watcher_id"])
        watcher.watch.send_changes(connection)
        connection.send({"changes": []})

    def remove(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            watcher = self._find(request["watcher_id"])
            del self._polled[request["watcher_id"]]
        watcher.stop()
        connection.send({})

    def _find(self, watcher_id: str) -> "_PolledWatcher":
        if watcher_id not in self._polled:
            raise RefusedError(Code.NOT_FOUND, f"watcher with id {watcher_id} not found")
        return self._polled[watcher_id]


class _Watch:
    """Buffers a bounded number of one directory's changes until they are sent."""

    def __init__(self, request: Message, defaults: Defaults) -> None:
        root = require_directory(request, defaults)
        if not request["allow_network_mounts"] and _is_on_network_filesystem(root):
            raise RefusedError(Code.INVALID, f"cannot watch '{root}': it is on a network filesystem")
        self.tree = WatchedTree(root, request["recursive"])
        self._describer = EntryDescriber() if request["include_entry"] else None
        self._changes: list[tuple[str, Change, Message | None]] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def collect(self) -> None:
        """Move the changes that the kernel has into the buffer."""
        with self._lock:
            if self._is_closed:
                return
            for _ in range(_MAX_READS_AT_ONCE):
                changes = self.tree.read()
                if changes is None:
                    return
                room = MAX_BUFFERED_CHANGES - len(self._changes)
                if len(changes) > room:
                    self.tree.has_lost_changes = True
                self._changes += [(name, change, self._describe(name, change)) for name, change in changes[:room]]

    def send_changes(self, connection: Connection) -> None:
        """Send what has changed. A loss is reported once, after the changes that were kept."""
        self.collect()
        with self._lock:
            changes = self._changes
            self._changes = []
            if self.tree.has_lost_changes and not changes:
                self.tree.has_lost_changes = False
                raise RefusedError(Code.EXHAUSTED, "changes came faster than they were read, and some were lost")
        for start in range(0, len(changes), _BATCH_CHANGES):
            batch = changes[start : start + _BATCH_CHANGES]
            connection.send(
                {"changes": [{"name": name, "change": change, "entry": entry} for name, change, entry in batch]}
            )

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.tree.close()

    def _describe(self, name: str, change: Change) -> Message | None:
        if self._describer and change not in (Change.REMOVE, Change.RENAME):
            with contextlib.suppress(OSError):
                return self._describer.describe(os.path.normpath(os.path.join(self.tree.root, name)))
        return None


class _PolledWatcher:
    """Collects a watch's changes on a thread, because a new directory must be watched before the next poll."""

    def __init__(self, watch: _Watch) -> None:
        self.watch = watch
        self._stop_event = os.eventfd(0, os.EFD_CLOEXEC)

    def start(self) -> None:
        threads.start(self._collect_and_close)

    def stop(self) -> None:
        os.eventfd_write(self._stop_event, 1)

    def _collect_and_close(self) -> None:
        threads.run_until_done(self._collect_until_stopped)
        self.watch.close()
        os.close(self._stop_event)

    def _collect_until_stopped(self) -> None:
        while self._stop_event not in wait_readable([self.watch.tree.descriptor, self._stop_event], None):
            self.watch.collect()


def _is_on_network_filesystem(path: str) -> bool:
    statfs_buffer = (ctypes.c_long * 32)()
    libc.call("statfs", os.fsencode(path), statfs_buffer)
    filesystem_type = statfs_buffer[0]
    return filesystem_type in _NETWORK_FILESYSTEMS
