"""Serves one volume to one sandbox, as a process of its own.

The worker starts it as root in the sandbox's network namespace, with its configuration as JSON in its one argument.
Before it reads a byte from the guest, its root directory is the volume's and its uid is the VM's. It prints an empty
line once the guest has mounted the volume, or else the cause of the failure.

It has one thread and no background tasks. It exits when the connection ends, and a bug ends it with a traceback on
standard error. In both cases the worker starts another.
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


def _confine(directory: str, uid: int, worker_pid: int) -> None:
    """Give up root, and all of the host's filesystem but the volume."""
    gid = os.stat(directory).st_gid
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    # The front end opens these too. As mount points, they cannot be swapped for symbolic links.
    for path in (os.path.join(directory, name) for name in (INDEX, DATA)):
        linux.mount(path, path, flags=linux.MS_BIND)
    os.chroot(directory)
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


def _mount(config: Message) -> tuple[Connection, Filesystem]:
    """Ask the guest's agent to mount the volume, and take over the files that it already has open."""
    tree = Tree("/", SpaceLimits(*config["room"]))
    connection = Connection(socket.socket())
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The address is given as bytes, since text would load a codec, which is out of reach after the chroot.
    connection.socket.connect((protocol.GUEST_ADDRESS.encode(), protocol.PORT))
    connection.send({"op": "mount_volume", "volume_id": config["volume_id"], "path": config["path"]})
    kind, payload = connection.receive_frame()
    reply = protocol.parse_message(payload)
    if kind != Kind.MESSAGE:
        raise ProtocolError(reply["message"])
    with tree.transaction():
        tree.replace_holds(config["holder"], ((int(number), int(count)) for number, count in reply["open"]))
    return connection, Filesystem(tree, config["holder"], str(reply["mount_id"]))


def answer_requests(connection: Connection, filesystem: Filesystem) -> None:
    """Answer the guest until it hangs up or breaks the protocol."""
    with suppress(OSError, ProtocolError, struct.error):
        while True:
            connection.send_data(filesystem.answer(connection.receive_data()))


def main() -> None:
    config = json.loads(sys.argv[1])
    try:
        _confine(config["folder"], config["uid"], config["worker_pid"])
        connection, filesystem = _mount(config)
    except (OSError, sqlite3.Error, UnknownFormatError, ProtocolError) as error:
        print(" ".join(str(error)[:_MAX_CAUSE_CHARACTERS].split()) or "the connection broke")
        return
    except (LookupError, TypeError, ValueError, OverflowError):
        print("the sandbox's agent sent a malformed reply")
        return
    print(flush=True)
    answer_requests(connection, filesystem)


if __name__ == "__main__":
    main()
