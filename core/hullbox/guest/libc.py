"""Makes the C library calls that Python's standard library lacks, and names the flags that several modules pass."""

import ctypes
import os

# These are flags of mount(2).
MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_REMOUNT = 32
MS_BIND = 1 << 12
MS_REC = 1 << 14
MS_PRIVATE = 1 << 18
MS_SHARED = 1 << 20

# These are flags of umount2(2).
MNT_FORCE = 1
MNT_DETACH = 2

# These are the kinds of namespace for unshare(2) and setns(2). NEWNS is the mount namespace.
CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Call a function that fails by returning -1 and setting errno. A failure raises OSError."""
    result: int = getattr(_libc, name)(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call_returning_errno(name: str, *arguments: object) -> None:
    """Call a function that returns its error number, as the posix_spawn family does. A failure raises OSError."""
    error_number = getattr(_libc, name)(*arguments)
    if error_number:
        raise OSError(error_number, os.strerror(error_number))
