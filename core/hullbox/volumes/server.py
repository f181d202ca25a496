"""The process that serves one volume to one sandbox.

The worker starts it as root in the sandbox's network namespace, with its orders as JSON in its one argument.
Before it reads a byte from the guest, its root folder is the volume's and its uid the VM's. It prints an empty
line once the guest has mounted the volume, or else the cause, and exits when the connection ends.
"""

import json
import os
import resource
import socket
import sqlite3
import struct
import sys
from contextlib import suppress

from hullbox.guest import protocol
from hullbox.guest.connection import Connection
from hullbox.guest.protocol import Kind, Message, ProtocolError
from hullbox.host import linux
from hullbox.volumes.fuse import Filesystem
from hullbox.volumes.index import DATA, INDEX, UnknownFormatError
from hullbox.volumes.tree import SpaceLimits, Tree

_MAX_MEMORY_BYTES = 512 * 1024 * 1024
_MAX_CAUSE_CHARACTERS = 1000


def _confine(folder: str, uid: int, worker_pid: int) -> None:
    gid = os.stat(folder).st_gid
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    # The front end opens these too. A mount point cannot be swapped for a link.
    for path in (os.path.join(folder, name) for name in (INDEX, DATA)):
        linux.mount(path, path, flags=linux.MS_BIND)
    os.chroot(folder)
    os.chdir("/")
    os.umask(0o007)
    os.nice(5)
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    linux.forbid_new_privileges()
    linux.die_with_parent(worker_pid)


def _mount(orders: Message) -> tuple[Connection, Filesystem]:
    tree = Tree("/", SpaceLimits(*orders["room"]))
    link = Connection(socket.socket())
    link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.socket.connect((protocol.GUEST_ADDRESS.encode(), protocol.PORT))  # Text would load a codec.
    link.send({"op": "mount_volume", "volume_id": orders["volume_id"], "path": orders["path"]})
    kind, payload = link.receive_frame()
    reply = protocol.parse_message(payload)
    if kind != Kind.MESSAGE:
        raise ProtocolError(reply["message"])
    with tree.changing():
        tree.replace_holds(orders["holder"], ((int(number), int(count)) for number, count in reply["open"]))
    return link, Filesystem(tree, orders["holder"], str(reply["mount_id"]))


def main() -> None:
    orders = json.loads(sys.argv[1])
    try:
        _confine(orders["folder"], orders["uid"], orders["worker_pid"])
        link, filesystem = _mount(orders)
    except (OSError, sqlite3.Error, UnknownFormatError, ProtocolError) as error:
        print(" ".join(str(error)[:_MAX_CAUSE_CHARACTERS].split()) or "the connection broke")
        return
    except (LookupError, TypeError, ValueError, OverflowError):
        print("the sandbox's agent sent a malformed reply")
        return
    print(flush=True)
    with suppress(OSError, ProtocolError, struct.error):
        while True:
            link.send_data(filesystem.answer(link.receive_data()))


if __name__ == "__main__":
    main()
