"""Starts a program as a user, in a cgroup and a session of its own, without copying the agent.

fork() would copy the interpreter's page tables for each command, and needs memory just when there may be
none. glibc's posix_spawn needs neither, and it can enter a cgroup, but Python does not expose that.
"""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence

from hullbox.guest import libc
from hullbox.guest.accounts import Account

# These are glibc's POSIX_SPAWN_* flags.
_RESETIDS = 0x1
_SETSIGDEF = 0x4
_SETSIGMASK = 0x8
_SETSID = 0x80
_SETCGROUP = 0x100

# These are numbers of system calls on x86-64.
_SYS_SETGROUPS = 116
_SYS_SETRESUID = 117
_SYS_SETRESGID = 119

# This is more than either of posix_spawn's opaque structures needs.
_STRUCTURE_BYTES = 512
_ALL_SIGNALS = b"\xff" * 128


def find_program(name: str, search_path: str) -> str:
    """Look a program up as a shell does. A name that has a slash, or that is not found, is returned as it is."""
    if "/" not in name:
        for directory in search_path.split(":"):
            candidate = os.path.join(directory, name)
            if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
                return candidate
    return name


def spawn(
    program: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    account: Account,
    cgroup: int,
    stdio: Sequence[int] | str,
) -> int:
    """Start the program and return its pid. `stdio` is three descriptors, or the path of its controlling terminal."""
    call = libc.call_returning_errno
    attributes = ctypes.create_string_buffer(_STRUCTURE_BYTES)
    actions = ctypes.create_string_buffer(_STRUCTURE_BYTES)
    pid = ctypes.c_int()
    call("posix_spawnattr_init", attributes)
    call("posix_spawn_file_actions_init", actions)
    try:
        flags = _RESETIDS | _SETSIGDEF | _SETSIGMASK | _SETSID | _SETCGROUP
        call("posix_spawnattr_setflags", attributes, flags)
        call("posix_spawnattr_setsigdefault", attributes, _ALL_SIGNALS)
        call("posix_spawnattr_setcgroup_np", attributes, cgroup)
        if isinstance(stdio, str):
            call("posix_spawn_file_actions_addopen", actions, 0, stdio.encode(), os.O_RDWR, 0)
            stdio = (0, 0, 0)
        for target, source in enumerate(stdio):
            call("posix_spawn_file_actions_adddup2", actions, source, target)
        call("posix_spawn_file_actions_addchdir_np", actions, os.fsencode(cwd))
        variables = _c_strings(f"{name}={value}" for name, value in env.items())
        _set_real_ids(account.uid, account.gid, account.groups())
        call("posix_spawn", ctypes.byref(pid), os.fsencode(program), actions, attributes, _c_strings(argv), variables)
    finally:
        _set_real_ids(0, 0, [])
        call("posix_spawn_file_actions_destroy", actions)
    return pid.value


def _set_real_ids(uid: int, gid: int, groups: Sequence[int]) -> None:
    """Set the ids that the child takes on. This thread's effective ids stay root's.

    These are raw system calls, because the C library's wrappers would change every thread.
    """
    libc.call("syscall", _SYS_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups))
    libc.call("syscall", _SYS_SETRESGID, gid, -1, -1)
    libc.call("syscall", _SYS_SETRESUID, uid, -1, -1)


def _c_strings(texts: Iterable[str]) -> object:
    """Return a NULL-terminated array of C strings."""
    encoded = [os.fsencode(text) for text in texts]
    if any(b"\0" in text for text in encoded):
        raise ValueError("a command or variable cannot hold a NUL character")
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded, None)
