"""Acquires everything that one VM holds on the host, and releases it again."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hullbox.host import files, linux
from hullbox.worker.vm.cgroups import Cgroups, Limits
from hullbox.worker.vm.console import Console
from hullbox.worker.vm.network import Namespace

# The script's arguments are the cgroups' files to write to, then `--`, and then the command.
_JOIN_CGROUPS_AND_RUN = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'
_KILL_TIMEOUT_SECONDS = 60


class VmResources:
    """Owns one VM's directory, cgroup, network namespace, uid, console and VMM process.

    The directory is made first and removed last, so it is the record by which a crash is cleaned up.
    """

    def __init__(self, directory: Path, cgroups: Cgroups, namespace: Namespace) -> None:
        self.name = directory.name
        self.directory = directory
        self.namespace = namespace
        self.uid = namespace.uid
        self.pid = 0
        self.exited = asyncio.Event()
        """This is set when the VMM's process has exited."""
        self.console = Console(directory)
        self._cgroups = cgroups
        self._child: subprocess.Popen[bytes] | None = None
        self._pidfd: int | None = None
        self._is_released = False

    @classmethod
    async def create(cls, directory: Path, cgroups: Cgroups, limits: Limits) -> "VmResources":
        """Acquire all that a new VM needs, short of its process. A failure leaves nothing behind."""

        def create_cgroup_and_namespace() -> Namespace:
            cgroups.create(directory.name, limits)
            return Namespace.create()

        await asyncio.to_thread(directory.mkdir, mode=0o700)
        namespace = None
        try:
            namespace = await asyncio.to_thread(create_cgroup_and_namespace)
            return cls(directory, cgroups, namespace)
        except BaseException:
            if namespace:
                namespace.close()
            await asyncio.to_thread(cgroups.remove, directory.name)
            await asyncio.to_thread(files.remove_tree, directory)
            raise

    @classmethod
    def adopt(cls, directory: Path, cgroups: Cgroups) -> "VmResources | None":
        """Take over the VMM that an earlier worker started in this directory, if it still runs."""
        for pid in sorted(cgroups.pids(directory.name)):
            with suppress(FileNotFoundError, ProcessLookupError):
                # KVM's helper threads may be in the cgroup too, but they are root's.
                if "\nUid:\t0\t" in Path(f"/proc/{pid}/status").read_text():
                    continue
                resources = cls(directory, cgroups, Namespace.of_process(pid))
                resources._watch_process(pid)
                return resources
        return None

    def launch(self, argv: Sequence[str | Path], cwd: Path, pass_fds: Sequence[int] = ()) -> None:
        """Start the VMM's launcher, as root, inside the cgroup and the namespace. It must exec the VMM."""
        console = os.open(self.console.pipe, os.O_RDWR | os.O_NONBLOCK)
        try:
            with self.namespace.entered():
                self._child = subprocess.Popen(
                    ["/bin/sh", "-c", _JOIN_CGROUPS_AND_RUN, "sh", *self._cgroups.procs_files(self.name), "--", *argv],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    pass_fds=pass_fds,
                    cwd=cwd,
                    env={},
                    start_new_session=True,
                )
        finally:
            os.close(console)
        self._watch_process(self._child.pid)

    def set_priority(self, *, low: bool) -> None:
        self._cgroups.set_priority(self.name, low=low)

    async def tcp_socket(self) -> socket.socket:
        """Make an unconnected socket in the VM's namespace. It is async because a `Dialer` expects that."""
        return self.namespace.tcp_socket()

    def release(self) -> None:
        """Let go of the VM and leave it running, for another worker to adopt."""
        if not self._is_released:
            self._is_released = True
            self._stop_watching_process()
            self.console.close()
            self.namespace.close()

    def kill(self) -> None:
        """Kill the VMM, without waiting for it or releasing anything."""
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(self._pidfd, signal.SIGKILL)

    async def stop(self) -> None:
        """Kill the VMM, and release everything but the directory."""
        if self._pidfd is not None:
            self.kill()
            # If the process is stuck in the kernel, removing the cgroup fails and says so.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exited.wait(), _KILL_TIMEOUT_SECONDS)
        await asyncio.to_thread(self._cgroups.remove, self.name)
        self.release()

    async def destroy(self) -> None:
        """Kill the VMM, and release everything including the directory."""
        await self.stop()
        await asyncio.to_thread(files.remove_tree, self.directory)

    def _watch_process(self, pid: int) -> None:
        # A pidfd also works for an adopted VMM, which is not our child.
        self.pid = pid
        try:
            self._pidfd = linux.pidfd_open(pid)
        except ProcessLookupError:
            self.exited.set()
        else:
            asyncio.get_running_loop().add_reader(self._pidfd, self._on_exit)

    def _on_exit(self) -> None:
        self._stop_watching_process()
        if self._child:
            self._child.wait()
        self.exited.set()

    def _stop_watching_process(self) -> None:
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
