"""Mounts volumes with FUSE, and forwards the kernel's requests to the host.

A mount outlives its connection. Requests wait while there is none, and those without a reply are sent again on
the next, so programs notice neither a wake nor a fork nor a restart of the server.
"""

import contextlib
import os
import socket
import struct
import threading

from hullbox.guest import libc, threads
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.fuse import MAX_TRANSFER_BYTES, REPLY, REQUEST, RESENT_OFFSET, Op
from hullbox.guest.protocol import Message

# The kernel expects no reply to these, and the host has no use for them.
_IGNORED_OPERATIONS = (Op.FORGET, Op.BATCH_FORGET, Op.INTERRUPT)
_READ_BYTES = MAX_TRANSFER_BYTES + 4096


class Volumes:
    """Holds the guest's mounted volumes by their paths."""

    def __init__(self) -> None:
        self._mounts: dict[str, _Mount] = {}

    def serve(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Mount the volume unless it is mounted. After the reply, the connection carries its FUSE requests."""
        path = request["path"]
        if path not in self._mounts:
            self._mounts[path] = _Mount(request["volume_id"], path)
        self._mounts[path].serve(connection)

    def keep_only(self, wanted_volumes: dict[str, str]) -> None:
        """Unmount whatever differs from these volume ids by path, and every mount below such a path.

        A copy of a sandbox may have other volumes than its source.
        """
        mounted_volumes = {path: mount.volume_id for path, mount in self._mounts.items()}
        changed_paths = {path for path, _ in mounted_volumes.items() ^ wanted_volumes.items()}
        for path in sorted(mounted_volumes, reverse=True):
            if any(f"{path}/".startswith(f"{changed_path}/") for changed_path in changed_paths):
                self._mounts.pop(path).unmount()

    def flush(self) -> None:
        """Have the host make every connected volume durable."""
        for mount in list(self._mounts.values()):
            with contextlib.suppress(OSError):
                mount.flush()


class _Mount:
    """Owns one FUSE mount. Its own thread forwards requests, and the thread of its connection delivers replies."""

    def __init__(self, volume_id: str, path: str) -> None:
        self.volume_id = volume_id
        self._mount_id = os.urandom(8).hex()
        self._unanswered_requests: dict[int, bytes] = {}
        """These are the requests that wait for a reply, by their serial numbers."""
        self._open_counts: dict[int, int] = {}
        """This counts how often each node is open. The host keeps a removed file for as long as it is open."""
        self._connection: Connection | None = None
        self._serve_lock = threading.Lock()
        self._send_lock = threading.Lock()

        os.makedirs(path, exist_ok=True)
        self._device = os.open("/dev/fuse", os.O_RDWR)
        flags = libc.MS_NOSUID | libc.MS_NODEV
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
        try:
            libc.call("mount", volume_id.encode(), os.fsencode(path), b"fuse.hullbox", flags, options.encode())
        except OSError:
            os.close(self._device)
            raise
        # Through this descriptor the mount is reached without a request to any volume above it.
        self._root = os.open(path, os.O_PATH)
        self._root_path = f"self/fd/{self._root}"  # The agent's working directory is its /proc.
        threads.start(self._forward_and_close)

    def serve(self, connection: Connection) -> None:
        """Replace the mount's connection with this one, and deliver its replies until it breaks."""
        self._disconnect()
        with self._serve_lock:
            connection.send({"mount_id": self._mount_id, "open": list(self._open_counts.items())})
            # This needs another thread, since the host reads no request until its last reply has been taken.
            resender = threads.start(lambda: self._attach_and_resend(connection))
            try:
                while True:
                    self._deliver_reply(connection.receive_data())
            finally:
                _shut_down(connection)
                resender.join()
                with self._send_lock:
                    self._connection = None

    def flush(self) -> None:
        if self._connection:
            directory = os.open(self._root_path, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

    def unmount(self) -> None:
        with contextlib.suppress(OSError):
            libc.call("umount2", self._root_path.encode(), libc.MNT_FORCE | libc.MNT_DETACH)
        os.close(self._root)

    def _disconnect(self) -> None:
        connection = self._connection  # Another thread may clear the attribute at any time.
        if connection:
            _shut_down(connection)

    def _forward_and_close(self) -> None:
        threads.run_until_done(self._forward_requests)
        self._disconnect()
        with self._serve_lock:
            device = self._device
            self._device = -1
            os.close(device)

    def _forward_requests(self) -> None:
        """Send the kernel's requests to the host, until the volume is unmounted and reading the device fails."""
        with contextlib.suppress(OSError):
            while request := os.read(self._device, _READ_BYTES):
                _, operation, serial_number, *_ = REQUEST.unpack_from(request)
                if operation not in _IGNORED_OPERATIONS:
                    with self._send_lock, contextlib.suppress(OSError):
                        self._unanswered_requests[serial_number] = request
                        if self._connection:
                            self._connection.send_data(request)

    def _attach_and_resend(self, connection: Connection) -> None:
        """Make this the connection for new requests, after sending it those that are still unanswered."""
        with self._send_lock:
            self._connection = connection
            try:
                for request in list(self._unanswered_requests.values()):
                    connection.send_data(request[:RESENT_OFFSET] + b"\1" + request[RESENT_OFFSET + 1 :])
            except OSError:
                pass  # The connection has broken, which `serve` notices too.
            except Exception:
                _shut_down(connection)  # The remaining requests would wait for ever. The next connection gets them.
                raise

    def _deliver_reply(self, reply: bytes) -> None:
        _, error, serial_number = REPLY.unpack_from(reply)
        _, operation, _, node, *_ = REQUEST.unpack_from(self._unanswered_requests.pop(serial_number))
        if operation == Op.RELEASE:
            self._change_open_count(node, -1)
        elif operation == Op.OPEN and not error:
            self._change_open_count(node, 1)
        elif operation == Op.CREATE and not error:
            (created_node,) = struct.unpack_from("q", reply, REPLY.size)
            self._change_open_count(created_node, 1)
        with contextlib.suppress(OSError):
            os.write(self._device, reply)

    def _change_open_count(self, node: int, change: int) -> None:
        count = self._open_counts.pop(node, 0) + change
        if count > 0:
            self._open_counts[node] = count


def _shut_down(connection: Connection) -> None:
    with contextlib.suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)
