"""Firecracker under its jailer: a chroot, a uid of its own and the default seccomp filter."""

import asyncio
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import h11

from hullbox.domain.errors import HostError, VmError
from hullbox.domain.machine import Size
from hullbox.host import files, programs
from hullbox.worker.vm import network
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import driver
from hullbox.worker.vmm.driver import DISK, INITRD, KEPT, KERNEL, MEMORY, STATE, TOOLS

_OLDEST_VERSION = (1, 12)
_SOCKET = "api.sock"
_SAVED_MEMORY = "memory.saved"
_SAVED_STATE = "state.saved"
_DIFF_IN_DOUBT = "diff.unfinished"


def version_of(program: Path) -> str:
    match = re.search(r"v(\d+\.\d+\.\d+)", programs.run(program, "--version", label=f"{program} --version"))
    if match is None:
        raise HostError(f"{program} does not report a Firecracker version. Check firecracker_path and jailer_path.")
    return match[1]


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


class Firecracker:
    name = "firecracker"
    # On a busy host the clock's watchdog would give up on the TSC, and a snapshot would keep that.
    kernel_arguments = f"{driver.KERNEL_ARGUMENTS} tsc=nowatchdog reboot=k i8042.noaux i8042.nomux i8042.dumbkbd"
    overhead_mib = 128
    maps_memory_read_only = True
    calibrates_timer = False  # KVM gives guests a timer that follows the TSC.

    def __init__(self, firecracker: Path, jailer: Path) -> None:
        self.programs: Mapping[str, Path] = {"firecracker": firecracker, "jailer": jailer}
        self.version = version_of(firecracker)
        if (jailer_version := version_of(jailer)) != self.version:
            raise HostError(f"Firecracker is {self.version} and its jailer is {jailer_version}. Use one release.")
        if _release(self.version) < _OLDEST_VERSION:
            raise HostError(f"Firecracker {self.version} is too old. Use 1.12 or later, or unset firecracker_path.")

    def can_restore(self, version: str) -> bool:
        return True  # With the programs that saved it.

    def home(self, cell: VmResources) -> Path:
        return cell.folder / "firecracker" / cell.name / "root"

    async def boot(self, cell: VmResources, size: Size) -> None:
        await self._launch(cell)
        machine = {"vcpu_count": size.vcpus, "mem_size_mib": size.memory_mib, "track_dirty_pages": True}
        configuration: dict[str, dict[str, object]] = {
            "/machine-config": {**machine},
            "/boot-source": {"kernel_image_path": KERNEL, "initrd_path": INITRD, "boot_args": self.kernel_arguments},
            f"/drives/{DISK}": _drive(DISK) | {"cache_type": "Writeback"},
            f"/drives/{TOOLS}": _drive(TOOLS) | {"is_read_only": True},
            "/network-interfaces/eth0": {
                "iface_id": "eth0",
                "host_dev_name": network.TAP_NAME,
                "guest_mac": network.GUEST_MAC,
            },
            "/entropy": {},
            "/actions": {"action_type": "InstanceStart"},
        }
        for path, body in configuration.items():
            await self._call(cell, "PUT", path, body)

    async def restore(self, cell: VmResources, size: Size, version: str) -> None:
        await self._launch(cell)
        track = "track_dirty_pages" if _release(version) >= (1, 13) else "enable_diff_snapshots"
        memory = {"backend_type": "File", "backend_path": MEMORY}
        body = {"snapshot_path": STATE, "mem_backend": memory, track: True, "resume_vm": True}
        await self._call(cell, "PUT", "/snapshot/load", body)

    async def pause(self, cell: VmResources) -> None:
        await self._call(cell, "PATCH", "/vm", {"state": "Paused"})

    async def resume(self, cell: VmResources) -> None:
        await self._call(cell, "PATCH", "/vm", {"state": "Resumed"})

    async def save(self, cell: VmResources, size: Size, folder: Path) -> None:
        # A diff holds only what changed since the last one, so all go into one file that stays with the VM.
        # One that failed or was cut short may have dropped pages, and then only a full save is safe.
        home, doubt = self.home(cell), cell.folder / _DIFF_IN_DOUBT
        kind = "Full" if doubt.exists() else "Diff"
        if not os.path.lexists(home / _SAVED_MEMORY):
            partial = cell.folder / _SAVED_MEMORY
            partial.unlink(missing_ok=True)
            await asyncio.to_thread(files.clone, home / MEMORY, partial, uid=cell.uid)
            partial.rename(home / _SAVED_MEMORY)
        doubt.touch()
        body = {"snapshot_type": kind, "snapshot_path": _SAVED_STATE, "mem_file_path": _SAVED_MEMORY}
        try:
            await self._call(cell, "PUT", "/snapshot/create", body)
        except VmError:
            await asyncio.to_thread((home / _SAVED_MEMORY).unlink)
            raise
        doubt.unlink()
        await asyncio.to_thread(files.clone, home / _SAVED_STATE, folder / STATE)
        await asyncio.to_thread(files.clone, home / _SAVED_MEMORY, folder / MEMORY)

    async def _launch(self, cell: VmResources) -> None:
        # The jailer starts inside the VM's cgroup and network namespace, so it is not asked to join them.
        jail = ["--id", cell.name, "--uid", str(cell.uid), "--gid", str(cell.uid)]
        kept = cell.folder / KEPT
        paths: list[str | Path] = ["--exec-file", kept / "firecracker", "--chroot-base-dir", cell.folder]
        cell.launch([kept / "jailer", *jail, *paths, "--", "--api-sock", _SOCKET, "--level", "Warning"], cell.folder)
        while True:
            try:
                (await driver.connect(self.home(cell) / _SOCKET))[1].close()
            except (FileNotFoundError, ConnectionRefusedError):
                await asyncio.sleep(0.002)
            else:
                return

    async def _call(self, cell: VmResources, method: str, path: str, body: object) -> None:
        content = json.dumps(body).encode()
        headers = [("Host", "vm"), ("Content-Type", "application/json"), ("Content-Length", str(len(content)))]
        http = h11.Connection(h11.CLIENT)
        reader, writer = await driver.connect(self.home(cell) / _SOCKET)
        try:
            writer.write(http.send(h11.Request(method=method, target=path, headers=headers)) + content)
            status, reply = 0, b""
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Response):
                    status = event.status_code
                elif isinstance(event, h11.Data):
                    reply += event.data
                elif event is h11.NEED_DATA:
                    http.receive_data(await reader.read(driver.MAX_REPLY_BYTES))
                if len(reply) > driver.MAX_REPLY_BYTES:
                    break
        except h11.RemoteProtocolError:
            raise VmError(f"Firecracker hung up during {method} {path}") from None
        finally:
            writer.close()
        if status >= 300:
            raise VmError(f"Firecracker refused {method} {path}: {reply[:1000].decode(errors='replace')}")


def _drive(name: str) -> dict[str, object]:
    return {"drive_id": name, "path_on_host": name, "is_root_device": False, "is_read_only": False}
