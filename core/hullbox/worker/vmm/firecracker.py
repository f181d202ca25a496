"""Drives Firecracker under its jailer, which gives it a chroot, a uid of its own and a seccomp filter."""

import asyncio
import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import h11

from hullbox.domain.errors import HostError, VmError
from hullbox.domain.sandboxes.machine import Size
from hullbox.host import files, programs
from hullbox.http_proxy.streams import write_if_open
from hullbox.worker.vm import network
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import driver
from hullbox.worker.vmm.driver import DISK, INITRD, KEPT, KERNEL, MEMORY, STATE, TOOLS, DiskLimits

_OLDEST_VERSION = (1, 12)
_FIRST_WITH_FREE_PAGE_REPORTING = (1, 14)
_FIRST_ASKED_FOR_DISCARD = (1, 17)
_LARGEST_SOUND_DIFF_MIB = 3 * 1024
_BALLOON = {"amount_mib": 0, "deflate_on_oom": False, "free_page_reporting": True}
# A short period keeps a rate limiter's burst small, since its bucket holds one period's worth.
_REFILLS_PER_SECOND = 4
_API_SOCKET = "api.sock"
_SAVED_MEMORY = "memory.saved"
_SAVED_STATE = "state.saved"
_UNFINISHED_SAVE_MARKER = "diff.unfinished"


def version_of(program: Path) -> str:
    """Ask Firecracker or its jailer for its version."""
    match = re.search(r"v(\d+\.\d+\.\d+)", programs.run(program, "--version", label=f"{program} --version"))
    if match is None:
        raise HostError(f"{program} does not report a Firecracker version. Check firecracker_path and jailer_path.")
    return match[1]


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


class Firecracker:
    """Implements `Driver` for Firecracker, through its HTTP API on a Unix socket."""

    name = "firecracker"
    # On a busy host the clock's watchdog would give up on the TSC, and a snapshot would keep that.
    kernel_arguments = f"{driver.KERNEL_ARGUMENTS} tsc=nowatchdog reboot=k i8042.noaux i8042.nomux i8042.dumbkbd"
    overhead_mib = 128
    maps_memory_read_only = True
    calibrates_timer = False  # KVM gives guests a timer that follows the TSC.

    def __init__(self, firecracker: Path, jailer: Path) -> None:
        self.programs: Mapping[str, Path] = {"firecracker": firecracker, "jailer": jailer}
        self.version = version_of(firecracker)
        jailer_version = version_of(jailer)
        if jailer_version != self.version:
            raise HostError(f"Firecracker is {self.version} and its jailer is {jailer_version}. Use one release.")
        if _parse_version(self.version) < _OLDEST_VERSION:
            raise HostError(f"Firecracker {self.version} is too old. Use 1.12 or later, or unset firecracker_path.")
        self.has_balloon = _parse_version(self.version) >= _FIRST_WITH_FREE_PAGE_REPORTING

    def can_restore(self, version: str) -> bool:
        return True  # A snapshot includes the programs that saved it.

    def home(self, resources: VmResources) -> Path:
        # The jailer chooses this path for its chroot.
        return resources.directory / "firecracker" / resources.name / "root"

    async def boot(self, resources: VmResources, size: Size) -> None:
        await self._launch(resources)
        await self._add_disk(resources)
        bodies_by_path: dict[str, Mapping[str, object]] = {
            "/machine-config": {"vcpu_count": size.vcpus, "mem_size_mib": size.memory_mib, "track_dirty_pages": True},
            "/boot-source": {"kernel_image_path": KERNEL, "initrd_path": INITRD, "boot_args": self.kernel_arguments},
            f"/drives/{TOOLS}": _drive(TOOLS) | {"is_read_only": True},
            "/network-interfaces/eth0": {
                "iface_id": "eth0",
                "host_dev_name": network.TAP_NAME,
                "guest_mac": network.GUEST_MAC,
            },
            "/entropy": {},
        }
        if self.has_balloon:
            # A diff snapshot may keep the old content of a page that was reported as free. That is harmless, since
            # the guest's kernel expects nothing of a free page, and writes to it before it uses it again.
            bodies_by_path["/balloon"] = _BALLOON
        for path, body in bodies_by_path.items():
            await self._call(resources, "PUT", path, body)
        await self._call(resources, "PUT", "/actions", {"action_type": "InstanceStart"})

    async def restore(self, resources: VmResources, size: Size, version: str, *, has_balloon: bool) -> None:
        await self._launch(resources)
        dirty_pages_option = "track_dirty_pages" if _parse_version(version) >= (1, 13) else "enable_diff_snapshots"
        body = {
            "snapshot_path": STATE,
            "mem_backend": {"backend_type": "File", "backend_path": MEMORY},
            dirty_pages_option: True,
            "resume_vm": True,
        }
        await self._call(resources, "PUT", "/snapshot/load", body)

    async def limit_disk(self, resources: VmResources, limits: DiskLimits) -> None:
        limiter = {"bandwidth": _bucket(limits.bytes_per_second), "ops": _bucket(limits.operations_per_second)}
        await self._call(resources, "PATCH", f"/drives/{DISK}", {"drive_id": DISK, "rate_limiter": limiter})

    async def pause(self, resources: VmResources) -> None:
        await self._call(resources, "PATCH", "/vm", {"state": "Paused"})

    async def resume(self, resources: VmResources) -> None:
        await self._call(resources, "PATCH", "/vm", {"state": "Resumed"})

    async def announce_disk_size(self, resources: VmResources, size_bytes: int) -> None:
        # Firecracker opens the path again and reports its size to the guest. Swapping the file under a mounted
        # filesystem would be unsafe, but this is the same file, and its synchronous engine has no write in flight.
        await self._call(resources, "PATCH", f"/drives/{DISK}", {"drive_id": DISK, "path_on_host": DISK})

    def most_saved_bytes(self, resources: VmResources, size: Size, *, has_balloon: bool) -> int:
        # A diff also has the changed pages that the guest has since returned, and a large guest may get a full save.
        if has_balloon or size.memory_mib > _LARGEST_SOUND_DIFF_MIB:
            return size.memory_mib * files.MIB
        return driver.changed_bytes(resources)

    async def save(self, resources: VmResources, size: Size, target: Path) -> None:
        home = self.home(resources)
        # A diff that failed or was cut short may have dropped pages, and then only a full save is safe.
        unfinished_marker = resources.directory / _UNFINISHED_SAVE_MARKER
        is_diff_safe = not unfinished_marker.exists() and await _makes_sound_diffs(resources, size)
        snapshot_type = "Diff" if is_diff_safe else "Full"

        # A diff holds only what changed since the last one, so all go into one file that stays with the VM.
        saved_memory = home / _SAVED_MEMORY
        if not os.path.lexists(saved_memory):
            partial = resources.directory / _SAVED_MEMORY
            partial.unlink(missing_ok=True)
            await asyncio.to_thread(files.clone, home / MEMORY, partial, uid=resources.uid)
            partial.rename(saved_memory)

        unfinished_marker.touch()
        body = {"snapshot_type": snapshot_type, "snapshot_path": _SAVED_STATE, "mem_file_path": _SAVED_MEMORY}
        try:
            await self._call(resources, "PUT", "/snapshot/create", body)
        except VmError:
            await asyncio.to_thread(saved_memory.unlink)
            raise
        unfinished_marker.unlink()

        await asyncio.to_thread(files.clone, home / _SAVED_STATE, target / STATE)
        await asyncio.to_thread(files.clone, saved_memory, target / MEMORY)

    async def _add_disk(self, resources: VmResources) -> None:
        """Attach DISK, with discard if this release takes that option. Firecracker refuses a field that it lacks."""
        drive = _drive(DISK) | {"cache_type": "Writeback"}
        if _parse_version(self.version) >= _FIRST_ASKED_FOR_DISCARD:
            with suppress(VmError):
                await self._call(resources, "PUT", f"/drives/{DISK}", drive | {"discard": True})
                return
        await self._call(resources, "PUT", f"/drives/{DISK}", drive)

    async def _launch(self, resources: VmResources) -> None:
        """Start Firecracker through its jailer, and wait until its API accepts connections."""
        kept = resources.directory / KEPT
        uid = str(resources.uid)
        # The jailer starts inside the VM's cgroup and network namespace, so it is not asked to join them.
        command: list[str | Path] = [kept / "jailer", "--id", resources.name, "--uid", uid, "--gid", uid]
        command += ["--exec-file", kept / "firecracker", "--chroot-base-dir", resources.directory]
        command += ["--", "--api-sock", _API_SOCKET, "--level", "Warning"]
        resources.launch(command, cwd=resources.directory)
        while True:
            try:
                _, writer = await driver.connect(self.home(resources) / _API_SOCKET)
            except (FileNotFoundError, ConnectionRefusedError):
                await asyncio.sleep(0.002)
            else:
                writer.close()
                return

    async def _call(self, resources: VmResources, method: str, path: str, body: object) -> None:
        """Make one request to Firecracker's API, and raise `VmError` unless it succeeds."""
        content = json.dumps(body).encode()
        headers = [("Host", "vm"), ("Content-Type", "application/json"), ("Content-Length", str(len(content)))]
        http = h11.Connection(h11.CLIENT)
        reader, writer = await driver.connect(self.home(resources) / _API_SOCKET)
        try:
            write_if_open(writer, http.send(h11.Request(method=method, target=path, headers=headers)) + content)
            status, reply = await _read_response(http, reader)
        except (h11.RemoteProtocolError, ConnectionError):
            raise VmError(f"Firecracker hung up during {method} {path}") from None
        finally:
            writer.close()
        if status >= 300:
            raise VmError(f"Firecracker refused {method} {path}: {reply[:1000].decode(errors='replace')}")


async def _makes_sound_diffs(resources: VmResources, size: Size) -> bool:
    """Say whether the VM's Firecracker makes correct diffs. Before 1.15 it corrupts those of a guest above 3 GiB."""
    if size.memory_mib <= _LARGEST_SOUND_DIFF_MIB:
        return True
    # A restored VM runs the release that saved it, which may be older than the host's.
    version = await asyncio.to_thread(version_of, resources.directory / KEPT / "firecracker")
    return _parse_version(version) >= (1, 15)


async def _read_response(http: h11.Connection, reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """Return a response's status and body. The VMM is not trusted, so reading stops when the body is too large."""
    status = 0
    body = b""
    while len(body) <= driver.MAX_REPLY_BYTES:
        event = http.next_event()
        if isinstance(event, h11.EndOfMessage):
            break
        if isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
        elif event is h11.NEED_DATA:
            http.receive_data(await reader.read(driver.MAX_REPLY_BYTES))
    return status, body


def _bucket(per_second: int) -> dict[str, int]:
    size = math.ceil(per_second / _REFILLS_PER_SECOND)
    return {"size": size, "refill_time": round(1000 * size / per_second)}


def _drive(name: str) -> dict[str, object]:
    return {"drive_id": name, "path_on_host": name, "is_root_device": False, "is_read_only": False}
