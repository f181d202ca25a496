"""Mounts volumes with FUSE, and relays the kernel's requests to the host.

A mount outlives its connection. Requests wait while there is none, and those without a reply are sent again on
the next, so programs notice neither a wake nor a fork nor a restart of the server.
"""

import contextlib
import os
import socket
import struct
import threading

from hullbox.guest import libc
from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.fuse import MAX_TRANSFER_BYTES, REPLY, REQUEST, RESENT_OFFSET, Op
from hullbox.guest.protocol import Message

_NOSUID_NODEV, _FORCE_AND_DETACH = 2 | 4, 1 | 2
_UNANSWERED = (Op.FORGET, Op.BATCH_FORGET, Op.INTERRUPT)
_READ_BYTES = MAX_TRANSFER_BYTES + 4096


class _Mount:
    def __init__(self, volume_id: str, path: str) -> None:
        self.volume_id = volume_id
        self._id = os.urandom(8).hex()
        self._pending: dict[int, bytes] = {}
        self._open: dict[int, int] = {}
        """How often each node is open. The host keeps a file that is removed until then."""
        self._link: Connection | None = None
        self._serving = threading.Lock()
        self._sending = threading.Lock()
        os.makedirs(path, exist_ok=True)
        self._device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
        try:
            libc.call("mount", volume_id.encode(), os.fsencode(path), b"fuse.hullbox", _NOSUID_NODEV, options.encode())
        except OSError:
            os.close(self._device)
            raise
        # Through this it is reached without a request to any volume above it.
        self._root = os.open(path, os.O_PATH)
        self._root_path = f"self/fd/{self._root}"  # The agent's working directory is its /proc.
        threading.Thread(target=self._forward_requests, daemon=True).start()

    def serve(self, link: Connection) -> None:
        self._hang_up()
        with self._serving:
            link.send({"mount_id": self._id, "open": list(self._open.items())})
            # Apart from this thread, since the host reads no request while its reply is not taken.
            resending = threading.Thread(target=self._resend, args=[link], daemon=True)
            resending.start()
            try:
                while True:
                    self._deliver(link.receive_data())
            finally:
                _shut(link)
                resending.join()
                with self._sending:
                    self._link = None

    def flush(self) -> None:
        if self._link:
            folder = os.open(self._root_path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            libc.call("umount2", self._root_path.encode(), _FORCE_AND_DETACH)
        os.close(self._root)

    def _hang_up(self) -> None:
        if link := self._link:
            _shut(link)

    def _forward_requests(self) -> None:
        with contextlib.suppress(OSError):
            while request := os.read(self._device, _READ_BYTES):
                _, op, unique, *_ = REQUEST.unpack_from(request)
                if op not in _UNANSWERED:
                    with self._sending, contextlib.suppress(OSError):
                        self._pending[unique] = request
                        if self._link:
                            self._link.send_data(request)
        self._hang_up()
        with self._serving:
            device, self._device = self._device, -1
            os.close(device)

    def _resend(self, link: Connection) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._link = link
            for request in list(self._pending.values()):
                link.send_data(request[:RESENT_OFFSET] + b"\1" + request[RESENT_OFFSET + 1 :])

    def _deliver(self, reply: bytes) -> None:
        _, error, unique = REPLY.unpack_from(reply)
        _, op, _, node, *_ = REQUEST.unpack_from(self._pending.pop(unique))
        if op == Op.RELEASE or (op in (Op.OPEN, Op.CREATE) and not error):
            node = struct.unpack_from("q", reply, REPLY.size)[0] if op == Op.CREATE else node
            if (count := self._open.pop(node, 0) + (-1 if op == Op.RELEASE else 1)) > 0:
                self._open[node] = count
        with contextlib.suppress(OSError):
            os.write(self._device, reply)


class Volumes:
    def __init__(self) -> None:
        self._mounts: dict[str, _Mount] = {}

    def serve(self, link: Connection, request: Message, defaults: Defaults) -> None:
        """Mount the volume unless it is there. After the reply, the connection carries its requests."""
        if (path := request["path"]) not in self._mounts:
            self._mounts[path] = _Mount(request["volume_id"], path)
        self._mounts[path].serve(link)

    def keep_only(self, wanted: dict[str, str]) -> None:
        """Takes volumes' ids by path. A copy of a sandbox may have other volumes than its source."""
        present = {path: mount.volume_id for path, mount in self._mounts.items()}
        changed = {path for path, _ in present.items() ^ wanted.items()}
        for path in sorted(present, reverse=True):
            if any(f"{path}/".startswith(f"{above}/") for above in changed):
                self._mounts.pop(path).remove()

    def flush(self) -> None:
        for mount in list(self._mounts.values()):
            with contextlib.suppress(OSError):
                mount.flush()


def _shut(link: Connection) -> None:
    with contextlib.suppress(OSError):
        link.socket.shutdown(socket.SHUT_RDWR)
