"""Everything that one VM holds on the host, and the undoing of it."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hullbox.host import files
from hullbox.worker.vm.cgroups import Cgroups, Limits
from hullbox.worker.vm.console import Console
from hullbox.worker.vm.network import Namespace

_JOIN_CGROUPS_AND_RUN = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'


class VmResources:
    """The folder is made first and removed last, so it is the record by which a crash is cleaned up."""

    def __init__(self, folder: Path, cgroups: Cgroups, namespace: Namespace) -> None:
        self.name = folder.name
        self.folder = folder
        self.namespace = namespace
        self.uid = namespace.uid
        self.pid = 0
        self.exited = asyncio.Event()
        self.console = Console(folder)
        self._cgroups = cgroups
        self._child: subprocess.Popen[bytes] | None = None
        self._pidfd: int | None = None
        self._released = False

    @classmethod
    async def create(cls, folder: Path, cgroups: Cgroups, limits: Limits) -> "VmResources":
        def build() -> Namespace:
            cgroups.create(folder.name, limits)
            return Namespace.create()

        await asyncio.to_thread(folder.mkdir, mode=0o700)
        namespace = None
        try:
            namespace = await asyncio.to_thread(build)
            return cls(folder, cgroups, namespace)
        except BaseException:
            if namespace:
                namespace.close()
            await asyncio.to_thread(cgroups.remove, folder.name)
            await asyncio.to_thread(files.remove_tree, folder)
            raise

    @classmethod
    def adopt(cls, folder: Path, cgroups: Cgroups) -> "VmResources | None":
        """Take over the VMM that an earlier worker started here, if it still runs."""
        for pid in sorted(cgroups.pids(folder.name)):
            with suppress(FileNotFoundError, ProcessLookupError):
                # KVM's helper threads may be in the cgroup too, but they are root's.
                if "\nUid:\t0\t" in Path(f"/proc/{pid}/status").read_text():
                    continue
                cell = cls(folder, cgroups, Namespace.of_process(pid))
                cell._watch(pid)
                return cell
        return None

    def launch(self, argv: Sequence[str | Path], cwd: Path, pass_fds: Sequence[int] = ()) -> None:
        """Start the VMM's launcher, as root, inside the cgroup and the namespace. It must exec the VMM."""
        console = os.open(self.console.pipe, os.O_RDWR | os.O_NONBLOCK)
        try:
            with self.namespace.entered():
                self._child = subprocess.Popen(
                    ["/bin/sh", "-c", _JOIN_CGROUPS_AND_RUN, "sh", *self._cgroups.entrances(self.name), "--", *argv],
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
        self._watch(self._child.pid)

    def _watch(self, pid: int) -> None:
        self.pid = pid
        try:
            self._pidfd = os.pidfd_open(pid)
        except ProcessLookupError:
            self.exited.set()
        else:
            asyncio.get_running_loop().add_reader(self._pidfd, self._on_exit)

    def _on_exit(self) -> None:
        self._stop_watching()
        if self._child:
            self._child.wait()
        self.exited.set()

    def _stop_watching(self) -> None:
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None

    def set_priority(self, *, low: bool) -> None:
        self._cgroups.set_priority(self.name, low=low)

    async def tcp_socket(self) -> socket.socket:
        return self.namespace.tcp_socket()

    def release(self) -> None:
        """Let go of the VM and leave it running, for another worker to adopt."""
        if not self._released:
            self._released = True
            self._stop_watching()
            self.console.close()
            self.namespace.close()

    async def stop(self) -> None:
        """End the VM, and leave its folder."""
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
            # If the process is stuck in the kernel, removing the cgroup fails and says so.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exited.wait(), 60)
        await asyncio.to_thread(self._cgroups.remove, self.name)
        self.release()

    async def destroy(self) -> None:
        await self.stop()
        await asyncio.to_thread(files.remove_tree, self.folder)
