"""Runs the disk's systemd as process 1 of a PID namespace, in which all commands run too.

The agent stays outside that namespace. So `kill -9 -1` and `pkill python` cannot reach it, and a unit that hangs does
not keep it from answering. Files, mounts and the network are shared.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from hullbox.guest import libc
from hullbox.guest.boot import kernel, system_files
from hullbox.guest.boot.run_directory import RunDirectory
from hullbox.guest.connection import Connection
from hullbox.guest.protocol import PING_INTERVAL_SECONDS

_NEW_PID_NAMESPACE = 0x20000000
# After a pause the clock may have jumped, and systemd would kill each service whose watchdog has then run out.
_ARGUMENTS = ["/sbin/init", "--service-watchdogs=no"]
_NOTIFY_SOCKET = "hullbox/systemd"
_MAX_NOTICE_BYTES = 4096
# Only the kernel's first process is spared when memory runs out. This ranks systemd below every command.
_OUT_OF_MEMORY_SCORE = "-200"
_IS_EXITING = 0x4 | 0x400  # PF_EXITING, PF_SIGNALED
_RESTART, _HALT, _POWER_OFF = 0x01234567, 0xCDEF0123, 0x4321FEDC


class Systemd:
    """The namespace and its first process, which becomes systemd once `start` is called.

    Create it before any thread. Relative paths here are in the agent's own /proc, which is its working directory.
    """

    def __init__(self) -> None:
        self.run_directory = RunDirectory()
        kernel.share_mounts()
        self._has_booted = threading.Event()
        self._is_shutting_down = False
        self._is_halting = False
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind(f"\0{_NOTIFY_SOCKET}")
        self._own_namespace = os.open("self/ns/pid", os.O_RDONLY)
        self._channel, childs_channel = socket.socketpair()

        libc.call("unshare", _NEW_PID_NAMESPACE)
        self.pid = os.fork()
        if self.pid == 0:
            _become_systemd(childs_channel)
        childs_channel.close()
        libc.call("setns", self._own_namespace, _NEW_PID_NAMESPACE)
        self._namespace = os.open(f"{self.pid}/ns/pid", os.O_RDONLY)
        self._channel.recv(1)  # It has mounted /proc.

    def start(self) -> None:
        """Let systemd boot, now that the guest has its clock, its names and its entropy. May be repeated."""
        if self._channel.fileno() >= 0:
            threading.Thread(target=self._read_notices, daemon=True).start()
            self._channel.send(b"\0")
            self._channel.close()

    def await_boot(self, link: Connection, timeout_seconds: float) -> bool:
        """Wait until every enabled unit has started or failed. Returns False if that takes too long."""
        deadline = time.monotonic() + timeout_seconds
        while not self._has_booted.wait(min(PING_INTERVAL_SECONDS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return False
            link.ping_if_due(0)
        return True

    @contextlib.contextmanager
    def spawning(self) -> Iterator[None]:
        """Put the processes that this thread starts in the block into systemd's namespace."""
        libc.call("setns", self._namespace, _NEW_PID_NAMESPACE)
        try:
            yield
        finally:
            libc.call("setns", self._own_namespace, _NEW_PID_NAMESPACE)

    def visible_pid(self, pid: int) -> int:
        """Return the number under which commands see a child of the agent's."""
        with open(f"{pid}/status", "rb", buffering=0) as status:
            numbers = status.read().partition(b"\nNSpid:")[2].partition(b"\n")[0]
        return int(numbers.split()[1])

    def is_stopping(self) -> bool:
        """Tell whether the machine is going down, in which case every command is killed."""
        with open(f"{self.pid}/stat", "rb", buffering=0) as status:
            name, _, rest = status.read().rpartition(b")")
        fields = rest.split()
        is_killed = int(fields[6]) & _IS_EXITING or int(fields[28]) & 1 << (signal.SIGKILL - 1)
        return bool(is_killed) or b"systemd-shutdo" in name or self._is_shutting_down

    def stop_machine(self, status: int) -> None:
        """Reboot, halt or power off, as was asked in the namespace. `status` is how its first process ended."""
        # The kernel reports a reboot as SIGHUP, and both a halt and a power-off as SIGINT.
        command = _RESTART
        if os.waitstatus_to_exitcode(status) in (0, -signal.SIGINT):
            command = _HALT if self._is_halting else _POWER_OFF
        with contextlib.suppress(OSError):
            self.run_directory.save()
        libc.call("syncfs", os.open("/", os.O_RDONLY))
        libc.call("reboot", command)

    def _read_notices(self) -> None:
        while True:
            with contextlib.suppress(OSError, MemoryError):
                lines = self._notices.recv(_MAX_NOTICE_BYTES).split(b"\n")
                if b"READY=1" in lines:
                    self._has_booted.set()
                if b"X_SYSTEMD_UNIT_ACTIVE=final.target" in lines:
                    self._is_shutting_down = True
                if b"X_SYSTEMD_SHUTDOWN=halt" in lines:
                    self._is_halting = True


def _become_systemd(channel: socket.socket) -> NoReturn:
    try:
        os.chdir("/")
        libc.call("umount2", b"/proc", 2)  # MNT_DETACH, which leaves the agent its view.
        kernel.mount("proc", "/proc", kernel.NOSUID | kernel.NODEV | kernel.NOEXEC)
        kernel.try_write("/proc/self/oom_score_adj", _OUT_OF_MEMORY_SCORE)
        channel.send(b"\0")
        channel.recv(1)
        os.execve(system_files.SYSTEMD, _ARGUMENTS, {"NOTIFY_SOCKET": f"@{_NOTIFY_SOCKET}"})
    except OSError as error:
        print(f"hullbox: cannot start systemd: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)
