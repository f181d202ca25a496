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

from hullbox.guest import libc, threads
from hullbox.guest.boot import kernel, system_files
from hullbox.guest.boot.run_directory import RunDirectory
from hullbox.guest.connection import Connection
from hullbox.guest.protocol import PING_INTERVAL_SECONDS

# After a pause the clock may have jumped, and systemd would kill each service whose watchdog has then run out.
_ARGUMENTS = ["/sbin/init", "--service-watchdogs=no"]
_NOTIFY_SOCKET = "hullbox/systemd"
_MAX_NOTIFICATION_BYTES = 4096
# Only the kernel's first process is exempt when memory runs out. This makes the kernel kill any command before systemd.
_OUT_OF_MEMORY_SCORE = "-200"

# These index the fields of /proc/PID/stat that follow the program's name.
_STAT_FLAGS = 6
_STAT_PENDING_SIGNALS = 28
_PF_EXITING = 0x4
_PF_SIGNALED = 0x400
_SIGKILL_BIT = 1 << (signal.SIGKILL - 1)

# These are commands of reboot(2).
_RESTART = 0x01234567
_HALT = 0xCDEF0123
_POWER_OFF = 0x4321FEDC


class Systemd:
    """Owns the PID namespace and its first process, which becomes systemd once `start` is called.

    Create it before any thread, because it forks. Relative paths here are in the agent's own /proc, which is the
    agent's working directory.
    """

    def __init__(self) -> None:
        self.run_directory = RunDirectory()
        kernel.share_mounts()
        self._has_booted = threading.Event()
        self._is_shutting_down = False
        self._is_halting = False
        self._notify_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify_socket.bind(f"\0{_NOTIFY_SOCKET}")
        self._agent_namespace = os.open("self/ns/pid", os.O_RDONLY)
        self._start_channel, child_end = socket.socketpair()

        libc.call("unshare", libc.CLONE_NEWPID)
        self.pid = os.fork()
        if self.pid == 0:
            _exec_systemd_when_told(child_end)
        child_end.close()
        libc.call("setns", self._agent_namespace, libc.CLONE_NEWPID)
        self._systemd_namespace = os.open(f"{self.pid}/ns/pid", os.O_RDONLY)
        self._start_channel.recv(1)  # This waits until the child has mounted /proc.

    def start(self) -> None:
        """Let systemd boot, now that the guest has its clock, its names and its entropy. Later calls do nothing."""
        if self._start_channel.fileno() >= 0:
            threads.start_until_done(self._read_notifications)
            self._start_channel.send(b"\0")
            self._start_channel.close()

    def await_boot(self, connection: Connection, timeout_seconds: float) -> bool:
        """Wait until every enabled unit has started or failed. Return False if that takes too long."""
        deadline = time.monotonic() + timeout_seconds
        while not self._has_booted.wait(min(PING_INTERVAL_SECONDS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return False
            connection.ping_if_due(0)
        return True

    @contextlib.contextmanager
    def enter_namespace(self) -> Iterator[None]:
        """Put the processes that this thread starts in the block into systemd's namespace."""
        libc.call("setns", self._systemd_namespace, libc.CLONE_NEWPID)
        try:
            yield
        finally:
            libc.call("setns", self._agent_namespace, libc.CLONE_NEWPID)

    def visible_pid(self, agent_pid: int) -> int:
        """Return the pid under which commands see a child of the agent's."""
        with open(f"{agent_pid}/status", "rb", buffering=0) as status:
            pid_in_each_namespace = status.read().partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
        return int(pid_in_each_namespace[1])

    def is_stopping(self) -> bool:
        """Tell whether the machine is going down, in which case every command is killed."""
        with open(f"{self.pid}/stat", "rb", buffering=0) as stat_file:
            pid_and_name, _, rest = stat_file.read().rpartition(b")")
        fields = rest.split()
        if int(fields[_STAT_FLAGS]) & (_PF_EXITING | _PF_SIGNALED):
            return True
        if int(fields[_STAT_PENDING_SIGNALS]) & _SIGKILL_BIT:
            return True
        # systemd ends by running systemd-shutdown, whose name the kernel cuts short.
        return b"systemd-shutdo" in pid_and_name or self._is_shutting_down

    def stop_machine(self, wait_status: int) -> None:
        """Reboot, halt or power off, as was asked in the namespace. `wait_status` says how systemd ended."""
        # The kernel reports a reboot as SIGHUP, and both a halt and a power-off as SIGINT.
        command = _RESTART
        if os.waitstatus_to_exitcode(wait_status) in (0, -signal.SIGINT):
            command = _HALT if self._is_halting else _POWER_OFF
        with contextlib.suppress(OSError):
            self.run_directory.save()
        libc.call("syncfs", os.open("/", os.O_RDONLY))
        libc.call("reboot", command)

    def _read_notifications(self) -> None:
        """Follow what systemd reports about its own state with sd_notify(3)."""
        while True:
            with contextlib.suppress(OSError, MemoryError):
                lines = self._notify_socket.recv(_MAX_NOTIFICATION_BYTES).split(b"\n")
                if b"READY=1" in lines:
                    self._has_booted.set()
                if b"X_SYSTEMD_UNIT_ACTIVE=final.target" in lines:
                    self._is_shutting_down = True
                if b"X_SYSTEMD_SHUTDOWN=halt" in lines:
                    self._is_halting = True


def _exec_systemd_when_told(start_channel: socket.socket) -> NoReturn:
    """In the forked child, mount the new namespace's /proc, wait for `Systemd.start`, and then become systemd."""
    try:
        os.chdir("/")
        # A detached mount stays usable for the agent, through its working directory.
        libc.call("umount2", b"/proc", libc.MNT_DETACH)
        kernel.mount("proc", "/proc", kernel.RESTRICTED_MOUNT)
        kernel.try_write("/proc/self/oom_score_adj", _OUT_OF_MEMORY_SCORE)
        start_channel.send(b"\0")
        start_channel.recv(1)
        os.execve(system_files.SYSTEMD, _ARGUMENTS, {"NOTIFY_SOCKET": f"@{_NOTIFY_SOCKET}"})
    except OSError as error:
        print(f"hullbox: cannot start systemd: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)
