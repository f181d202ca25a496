"""Defines the parts of FUSE's wire format that both the agent and the host's volume server use.

Each request and each reply travels whole in a DATA frame.
"""

import struct
from enum import IntEnum

REQUEST = struct.Struct("IIQqIII2x?x")
"""A request's header holds its length, operation, serial number, node, uid, gid and pid, and the resent flag."""
RESENT_OFFSET = 38
"""The agent sets this byte, which is padding for the kernel, when it sends a request again."""
REPLY = struct.Struct("IiQ")
"""A reply's header holds its length, the negated error code, and the request's serial number."""
MAX_TRANSFER_BYTES = 128 * 1024


class Op(IntEnum):
    """Numbers the FUSE operations that volumes handle, as the kernel does."""

    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    RELEASEDIR = 29
    FSYNCDIR = 30
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    FALLOCATE = 43
    RENAME2 = 45
