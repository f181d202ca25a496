"""Keeps files that live in memory, such as those in /dev/shm, from taking what the agent and new commands need.

The kernel frees a process's memory by killing it, but it cannot free a file's. It also counts a file against whoever
writes it, and the agent has no limit.
"""

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator

from hullbox.guest import libc
from hullbox.guest.accounts import Account
from hullbox.guest.processes.spawn import spawn
from hullbox.guest.protocol import BUSYBOX, Code, RefusedError

_MIB = 1024 * 1024
_BYTES_FOR_A_COMMAND = 8 * _MIB
# An upload leaves this much once it is large, so that it gets no process killed and commands still start.
_LARGE_UPLOAD_BYTES = _MIB
_BYTES_LEFT_BY_AN_UPLOAD = 24 * _MIB
_STAT_BYTES = 8192
_STATFS_BYTES = 256
# These are the types that statfs(2) reports for tmpfs, which includes /dev, and for ramfs.
_IN_MEMORY_TYPES = (0x01021994, 0x858458F6)


class CommandMemory:
    """Reads the use and the limit of the cgroup that holds everything but the agent.

    `limited_cgroup` is a descriptor of that cgroup, and `command_cgroup` of the one in it where commands start.
    """

    def __init__(self, limited_cgroup: int, command_cgroup: int) -> None:
        self._limited_cgroup = limited_cgroup
        self._command_cgroup = command_cgroup

    def require_room_for_command(self) -> None:
        """Raise if a new process would wait for memory for ever, because killing every other one would free none."""
        if self._room_bytes(_BYTES_FOR_A_COMMAND, beside_processes=False) < _BYTES_FOR_A_COMMAND:
            raise RefusedError(
                Code.EXHAUSTED,
                "out of memory: files in a tmpfs, such as /dev/shm, fill the sandbox's memory. "
                "Remove some through the files API",
            )

    def require_room_for_data(self, written_bytes: int = 0) -> None:
        """Raise ENOSPC unless another piece fits in memory, of an upload that has written that much."""
        needed_bytes = _BYTES_FOR_A_COMMAND if written_bytes < _LARGE_UPLOAD_BYTES else _BYTES_LEFT_BY_AN_UPLOAD
        if self._room_bytes(needed_bytes, beside_processes=True) < needed_bytes:
            raise _no_space()

    @contextlib.contextmanager
    def writing_as_command(self, file: int, account: Account) -> Iterator[int]:
        """Yield a pipe whose data a command writes to the file. After a failure the file is emptied."""
        with contextlib.ExitStack() as own_ends:
            with contextlib.ExitStack() as child_ends:
                child_input, pipe = os.pipe()
                child_ends.callback(os.close, child_input)
                pipe_file = own_ends.enter_context(open(pipe, "wb", buffering=0))
                errors, child_errors = os.pipe()
                child_ends.callback(os.close, child_errors)
                error_file = own_ends.enter_context(open(errors, "rb"))
                self.require_room_for_data()
                argv = [BUSYBOX, "sh", "-c", f"{BUSYBOX} cat && echo written >&2"]
                spawn(BUSYBOX, argv, {}, "/", account, self._command_cgroup, (child_input, file, child_errors))
            is_complete = False
            try:
                with contextlib.suppress(BrokenPipeError):
                    yield pipe
                    is_complete = True
            finally:
                pipe_file.close()
                # The agent's main thread reaps the command, so its output has to say how it ended.
                is_written = error_file.read() == b"written\n"
                if not (is_complete and is_written):
                    os.ftruncate(file, 0)
            if not (is_complete and is_written):
                raise _no_space()

    def _room_bytes(self, enough_bytes: int, *, beside_processes: bool) -> int:
        """Return what the limit leaves once caches are dropped. Any figure from `enough_bytes` up means enough."""
        try:
            limit_bytes = int(self._read("memory.max"))
        except (FileNotFoundError, ValueError):
            return enough_bytes  # Root has lifted the limit, or the kernel has no memory controller.
        unused_bytes = limit_bytes - int(self._read("memory.current"))
        if unused_bytes >= enough_bytes:
            return unused_bytes
        use = {name: int(value) for name, value in map(bytes.split, self._read("memory.stat").splitlines())}
        room_bytes = unused_bytes + use[b"active_file"] + use[b"inactive_file"] + use[b"slab_reclaimable"]
        return room_bytes if beside_processes else room_bytes + use[b"anon"]

    def _read(self, name: str) -> bytes:
        descriptor = os.open(name, os.O_RDONLY, dir_fd=self._limited_cgroup)
        try:
            return os.read(descriptor, _STAT_BYTES)
        finally:
            os.close(descriptor)


def is_in_memory(file: int) -> bool:
    """Tell whether an open file's filesystem keeps it in memory."""
    statfs = ctypes.create_string_buffer(_STATFS_BYTES)
    libc.call("fstatfs", file, statfs)
    return ctypes.c_ulong.from_buffer(statfs).value in _IN_MEMORY_TYPES


def _no_space() -> OSError:
    return OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: this filesystem is in the sandbox's memory")
