"""Starts a program as a user, in a cgroup and a session of its own, without copying the agent.

fork() would copy the interpreter's page tables for each command, and needs memory just when there may be
none. glibc's posix_spawn needs neither, and it can enter a cgroup, but Python does not expose that.
"""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence

from hullbox.guest import libc
from hullbox.guest.accounts import Account

_RESET_IDS, _SET_SIGNAL_DEFAULTS, _SET_SIGNAL_MASK, _NEW_SESSION, _SET_CGROUP = 0x1, 0x4, 0x8, 0x80, 0x100
_SYS_SETGROUPS, _SYS_SETRESUID, _SYS_SETRESGID = 116, 117, 119
_OPAQUE_BYTES = 512
_SIGSET_BYTES = 128


def spawn(
    program: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    account: Account,
    cgroup: int,
    stdio: Sequence[int] | str,
) -> int:
    """Return the pid. `stdio` is three descriptors, or the path of a terminal to control."""
    call = libc.call_returning_errno
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
    pid = ctypes.c_int()
    call("posix_spawnattr_init", attributes)
    call("posix_spawn_file_actions_init", actions)
    try:
        flags = _RESET_IDS | _SET_SIGNAL_DEFAULTS | _SET_SIGNAL_MASK | _NEW_SESSION | _SET_CGROUP
        call("posix_spawnattr_setflags", attributes, flags)
        call("posix_spawnattr_setsigdefault", attributes, b"\xff" * _SIGSET_BYTES)
        call("posix_spawnattr_setcgroup_np", attributes, cgroup)
        if isinstance(stdio, str):
            call("posix_spawn_file_actions_addopen", actions, 0, stdio.encode(), os.O_RDWR, 0)
            stdio = (0, 0, 0)
        for target, source in enumerate(stdio):
            call("posix_spawn_file_actions_adddup2", actions, source, target)
        call("posix_spawn_file_actions_addchdir_np", actions, os.fsencode(cwd))
        variables = _strings(f"{name}={value}" for name, value in env.items())
        _set_real_ids(account.uid, account.gid, account.groups())
        call("posix_spawn", ctypes.byref(pid), os.fsencode(program), actions, attributes, _strings(argv), variables)
    finally:
        _set_real_ids(0, 0, [])
        call("posix_spawn_file_actions_destroy", actions)
    return pid.value


def _set_real_ids(uid: int, gid: int, groups: Sequence[int]) -> None:
    """Raw system calls change this thread alone. It stays root in effect, and the child takes the real ids."""
    libc.call("syscall", _SYS_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups))
    libc.call("syscall", _SYS_SETRESGID, gid, -1, -1)
    libc.call("syscall", _SYS_SETRESUID, uid, -1, -1)


def _strings(texts: Iterable[str]) -> object:
    encoded = [os.fsencode(text) for text in texts]
    if any(b"\0" in text for text in encoded):
        raise ValueError("a command or variable cannot hold a NUL character")
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded, None)
