"""What both ends of a volume's connection know of FUSE. Each request and each reply travels whole in a DATA frame."""

import struct
from enum import IntEnum

REQUEST = struct.Struct("IIQqIII2x?x")
"""Length, operation, serial number, node, uid, gid and pid. In its padding we say whether it is sent again."""
RESENT_OFFSET = 38
REPLY = struct.Struct("IiQ")
"""Length, the negated error code, and the request's serial number."""
MAX_TRANSFER_BYTES = 128 * 1024


class Op(IntEnum):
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
