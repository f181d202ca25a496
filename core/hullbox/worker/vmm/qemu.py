"""Drives QEMU's microvm machine under emulation, for hosts without usable KVM. It is not a security boundary."""

import asyncio
import json
import os
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import HostError, VmError
from hullbox.domain.sandboxes.machine import Size
from hullbox.host import files, programs
from hullbox.http_proxy.streams import write_if_open
from hullbox.worker.vm import network
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import driver, private_pages, tsc
from hullbox.worker.vmm.driver import DISK, INITRD, KERNEL, LAST_SNAPSHOT, MEMORY, STATE, TOOLS, DiskLimits

_QMP_SOCKET = "qmp.sock"
_SAVED_STATE = "state.saved"
# These are the guest kernel's arguments under emulation.
# norandmaps lets each new process reuse translated code, which makes commands about four times faster.
# tsc=reliable stops the checks that fail on a busy host, after which the guest would count time in ticks for good.
# The rest of the kernel's hardening of itself goes too, since emulation protects nothing anyway.
FOR_EMULATION = (
    "reboot=t no_timer_check norandmaps mitigations=off init_on_alloc=0 randomize_kstack_offset=off "
    "hardened_usercopy=off cryptomgr.notests tsc=reliable"
)
# This CPU model lacks the features that are slow to emulate, chiefly copying by `rep movsb` and five levels of page
# tables. Saved memory depends on it.
CPU = "max,-erms,-fsrm,-la57,-smap,-smep,-pku,-pks,-mpx,-umip"
# QEMU drops each page that the guest reports as free, and punches a hole for it in MEMORY. That file is the VM's own.
_BALLOON = ("-device", "virtio-balloon-device,free-page-reporting=on")
_SECCOMP_OPTIONS = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


class Qemu:
    """Implements `Driver` for QEMU, through its monitor protocol, QMP."""

    name = "qemu"
    overhead_mib = 384
    # Before 8.2 QEMU opens even a privately mapped file for writing.
    maps_memory_read_only = False
    calibrates_timer = True
    has_balloon = True

    def __init__(self, program: Path) -> None:
        self._program = program
        self.programs: Mapping[str, Path] = {}  # QEMU is the host's, with its libraries and firmware.
        self._setpriv = programs.require("setpriv")
        match = re.search(r"QEMU emulator version (\d+\.\d+\S*)", programs.run(program, "--version"))
        if match is None:
            raise HostError(f"{program} is not QEMU. Check the setting qemu_path.")
        self.version = match[1]
        is_old = tuple(map(int, self.version.split(".")[:2])) < (8, 1)
        # With a thread for each vCPU, an old QEMU can run stale code while a kernel patches itself,
        # and the guest then panics with "Oops: int3".
        self.threads = "single" if is_old else "multi"
        self.kernel_arguments = f"{driver.KERNEL_ARGUMENTS} {FOR_EMULATION}"
        # An old QEMU's `cmpxchg16b` can leave an operand in the flags, and an interrupt just then makes the kernel
        # panic or hang. Only the kernel gives the instruction up, since many programs do not start without it.
        if is_old:
            self.kernel_arguments += " clearcpuid=cx16"

    def can_restore(self, version: str) -> bool:
        """Accept only the same release. The microvm machine has no versions, so nothing is promised across releases."""
        return version.split(".")[:2] == self.version.split(".")[:2]

    def home(self, resources: VmResources) -> Path:
        return resources.directory / "root"

    async def boot(self, resources: VmResources, size: Size) -> None:
        # Left to calibrate its clock on a busy host, the guest often hangs.
        tsc_khz = await asyncio.to_thread(tsc.host_khz)
        arguments = f"{self.kernel_arguments} tsc_early_khz={tsc_khz}"
        self._launch(resources, size, *_BALLOON, "-kernel", KERNEL, "-initrd", INITRD, "-append", arguments)
        await self.resume(resources)

    async def restore(self, resources: VmResources, size: Size, version: str, *, has_balloon: bool) -> None:
        state = await asyncio.to_thread((self.home(resources) / STATE).read_bytes)
        our_end, qemu_end = socket.socketpair()
        with our_end:
            with qemu_end:
                options = [*(_BALLOON if has_balloon else ()), "-incoming", f"fd:{qemu_end.fileno()}"]
                self._launch(resources, size, *options, pass_fd=qemu_end.fileno())
            our_end.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(our_end, state)
        # While the state is still loading, this only asks QEMU to run once it has.
        async with _connect_monitor(resources) as execute:
            await execute("cont")
            while (await execute("query-status")).get("status") != "running":  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def limit_disk(self, resources: VmResources, limits: DiskLimits) -> None:
        totals = {"bps": limits.bytes_per_second, "iops": limits.operations_per_second}
        no_separate_limits = dict.fromkeys(("bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
        async with _connect_monitor(resources) as execute:
            await execute("block_set_io_throttle", device="disk", **totals, **no_separate_limits)

    async def pause(self, resources: VmResources) -> None:
        async with _connect_monitor(resources) as execute:
            await execute("stop")

    async def resume(self, resources: VmResources) -> None:
        async with _connect_monitor(resources) as execute:
            await execute("cont")

    async def announce_disk_size(self, resources: VmResources, size_bytes: int) -> None:
        async with _connect_monitor(resources) as execute:
            await execute("block_resize", device="disk", size=size_bytes)

    def most_saved_bytes(self, resources: VmResources, size: Size, *, has_balloon: bool) -> int:
        return driver.changed_bytes(resources)

    async def save(self, resources: VmResources, size: Size, target: Path) -> None:
        # Despite its name this command needs no Xen. It is QEMU's one way to save devices without memory.
        async with _connect_monitor(resources) as execute:
            await execute("xen-save-devices-state", filename=_SAVED_STATE, live=False)
        home = self.home(resources)
        await asyncio.to_thread(files.clone, home / _SAVED_STATE, target / STATE)
        await asyncio.to_thread(self._save_memory, resources, size.memory_mib * files.MIB, target / MEMORY)

    def _save_memory(self, resources: VmResources, length: int, target: Path) -> None:
        """Build on the VM's last snapshot while that exists, so that only what has changed since takes new space."""
        last_saved = resources.directory / LAST_SNAPSHOT / MEMORY
        with suppress(FileNotFoundError), last_saved.open("rb", buffering=0) as earlier:
            files.clone(last_saved, target)
            private_pages.copy_changed_pages(resources.pid, MEMORY, length, target, earlier.fileno())
            return
        target.unlink(missing_ok=True)
        files.clone(self.home(resources) / MEMORY, target)
        private_pages.copy_changed_pages(resources.pid, MEMORY, length, target)

    def _launch(self, resources: VmResources, size: Size, *extra_options: str, pass_fd: int | None = None) -> None:
        """Start QEMU under the VM's uid, with its vCPUs stopped. It inherits its monitor's socket and its tap."""
        with socket.socket(socket.AF_UNIX) as monitor, resources.namespace.tap() as tap:
            # Going through a descriptor allows a path of any length.
            directory = os.open(resources.directory, os.O_PATH)
            try:
                monitor.bind(f"/proc/self/fd/{directory}/{_QMP_SOCKET}")
            finally:
                os.close(directory)
            monitor.listen()

            uid = resources.uid
            drop_root = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs"]
            options = _machine_options(resources.name, size, self.threads, monitor.fileno(), tap)
            descriptors = [monitor.fileno(), tap]
            if pass_fd is not None:
                descriptors.append(pass_fd)
            # Every path is relative to the home, since QEMU's uid cannot pass the directories above it.
            resources.launch(
                [self._setpriv, *drop_root, self._program, *options, *extra_options],
                cwd=self.home(resources),
                pass_fds=descriptors,
            )


def _machine_options(name: str, size: Size, threads: str, monitor_fd: int, tap_fd: int) -> list[str]:
    return f"""
        -name {name} -S -nodefaults -no-user-config -no-reboot -display none -sandbox {_SECCOMP_OPTIONS}
        -machine microvm,rtc=on,memory-backend=ram,suppress-vmdesc=on -accel tcg,thread={threads},tb-size=128
        -cpu {CPU} -smp {size.vcpus} -m {size.memory_mib}M
        -object memory-backend-file,id=ram,size={size.memory_mib}M,mem-path={MEMORY},share=off
        -global migration.send-configuration=off -global virtio-mmio.force-legacy=false
        -chardev socket,id=monitor,fd={monitor_fd},server=on,wait=off -mon chardev=monitor,mode=control
        -chardev stdio,id=console,signal=off -serial chardev:console
        -drive id=disk,file={DISK},format=raw,if=none,discard=unmap,file.locking=off,werror=report
        -device virtio-blk-device,drive=disk
        -drive id=tools,file={TOOLS},format=raw,if=none,readonly=on,file.locking=off
        -device virtio-blk-device,drive=tools
        -netdev tap,id=net,fd={tap_fd}
        -device virtio-net-device,netdev=net,mac={network.GUEST_MAC}
        -device virtio-rng-device
    """.split()


@asynccontextmanager
async def _connect_monitor(resources: VmResources) -> AsyncIterator[Callable[..., Awaitable[dict[str, object]]]]:
    """Yield a function that runs a QMP command. We speak QMP ourselves, since its one library is under the GPL."""
    reader, writer = await driver.connect(resources.directory / _QMP_SOCKET)

    async def execute(command: str, **arguments: object) -> dict[str, object]:
        write_if_open(writer, json.dumps({"execute": command, "arguments": arguments}).encode())
        try:
            # QEMU's greeting and its events come on the same connection, and are passed over.
            while True:
                reply = json.loads(await reader.readline())
                if "return" in reply:
                    return dict(reply["return"])
                if "error" in reply:
                    raise VmError(f"QEMU refused {command}: {str(reply['error'])[:1000]}")
        except (ValueError, TypeError, ConnectionError):
            raise VmError("QEMU hung up") from None

    try:
        await execute("qmp_capabilities")
        yield execute
    finally:
        writer.close()
