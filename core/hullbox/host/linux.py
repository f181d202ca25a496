"""Makes the system calls that Python does not offer, and reads figures from /proc.

Some are missing from Python 3.11. Others are missing from builds for an old C library, such as conda's.
"""

import ctypes
import os
import re
import signal

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
MS_BIND = 0x1000
MS_REC = 0x4000
MS_SLAVE = 0x80000
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_MFD_CLOEXEC = 1
_LARGEST_COPY_BYTES = 2**30
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def memfd_create(name: str) -> int:
    return _check(_libc.memfd_create(name.encode(), _MFD_CLOEXEC), "memfd_create")


def pidfd_open(pid: int) -> int:
    return _check(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0), "pidfd_open")


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _check(_libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0), "pidfd_send_signal")


def copy_file_range(source: int, target: int, offset: int, length: int) -> int:
    """Copy some of these bytes to the same offset in another open file, and return how many that were."""
    source_offset, target_offset = (ctypes.byref(ctypes.c_int64(offset)) for _ in range(2))
    most_bytes = ctypes.c_size_t(min(length, _LARGEST_COPY_BYTES))
    return _check(_libc.copy_file_range(source, source_offset, target, target_offset, most_bytes, 0), "copy")


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "unshare")


def setns(descriptor: int, kind: int) -> None:
    _check(_libc.setns(descriptor, kind), "setns")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode() or None)
    _check(result, f"mount {target}")


def exchange(one: str, other: str) -> None:
    """Swap two names in one step."""
    _check(_libc.renameat2(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE), "rename")


def forbid_new_privileges() -> None:
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl")


def die_with_parent(parent_pid: int) -> None:
    """Have this process killed when its parent ends. Call it after any change of uid, which would undo it."""
    _check(_libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0), "prctl")
    if os.getppid() != parent_pid:
        os._exit(1)


def proc_field(file: str, name: str) -> int:
    """Return a number from a file of `name: number` lines under /proc, or 0 if it has no such line."""
    with open(f"/proc/{file}") as lines:
        match = re.search(rf"^{name}:\s*(\d+)", lines.read(), re.MULTILINE)
    return int(match[1]) if match else 0
