"""QEMU's microvm machine under emulation, for hosts without usable KVM. Not a security boundary."""

import asyncio
import json
import os
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from hullbox.domain.errors import HostError, VmError
from hullbox.domain.machine import Size
from hullbox.host import files, programs
from hullbox.worker.vm import network
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import driver, private_pages, tsc
from hullbox.worker.vmm.driver import DISK, INITRD, KERNEL, MEMORY, STATE, TOOLS

_SOCKET = "qmp.sock"
_SAVED_STATE = "state.saved"
# norandmaps lets each new process reuse translated code, which makes commands about four times faster.
# tsc=reliable stops the checks that fail on a busy host, after which the guest would count time in ticks for good.
# The rest of the kernel's hardening of itself goes too, since emulation protects nothing anyway.
FOR_EMULATION = (
    "reboot=t no_timer_check norandmaps mitigations=off init_on_alloc=0 randomize_kstack_offset=off "
    "hardened_usercopy=off cryptomgr.notests tsc=reliable"
)
# Without the features that are slow to emulate, chiefly copying by `rep movsb` and five levels of page tables.
# Saved memory depends on this.
CPU = "max,-erms,-fsrm,-la57,-smap,-smep,-pku,-pks,-mpx,-umip"
_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


class Qemu:
    name = "qemu"
    overhead_mib = 384
    # Before 8.2 QEMU opens even a privately mapped file for writing.
    maps_memory_read_only = False
    calibrates_timer = True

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
        # Its `cmpxchg16b` can leave an operand in the flags, and an interrupt just then makes the kernel panic or hang.
        # Programs keep the instruction, since many do not start without it.
        self.kernel_arguments = f"{driver.KERNEL_ARGUMENTS} {FOR_EMULATION}" + (" clearcpuid=cx16" if is_old else "")

    def can_restore(self, version: str) -> bool:
        """The microvm machine has no versions, so nothing is promised from one release to the next."""
        return version.split(".")[:2] == self.version.split(".")[:2]

    def home(self, cell: VmResources) -> Path:
        return cell.folder / "root"

    async def boot(self, cell: VmResources, size: Size) -> None:
        # Left to calibrate its clock on a busy host, the guest often hangs.
        arguments = f"{self.kernel_arguments} tsc_early_khz={await asyncio.to_thread(tsc.host_khz)}"
        self._launch(cell, size, "-kernel", KERNEL, "-initrd", INITRD, "-append", arguments)
        await self.resume(cell)

    async def restore(self, cell: VmResources, size: Size, version: str) -> None:
        state = await asyncio.to_thread((self.home(cell) / STATE).read_bytes)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._launch(cell, size, "-incoming", f"fd:{theirs.fileno()}", pass_fd=theirs.fileno())
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, state)
        # While the state is still loading, this only asks QEMU to run once it has.
        async with _monitor(cell) as execute:
            await execute("cont")
            while (await execute("query-status")).get("status") != "running":  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def pause(self, cell: VmResources) -> None:
        async with _monitor(cell) as execute:
            await execute("stop")

    async def resume(self, cell: VmResources) -> None:
        async with _monitor(cell) as execute:
            await execute("cont")

    async def save(self, cell: VmResources, size: Size, folder: Path) -> None:
        # Despite its name this command needs no Xen. It is QEMU's one way to save devices without memory.
        async with _monitor(cell) as execute:
            await execute("xen-save-devices-state", filename=_SAVED_STATE, live=False)
        home = self.home(cell)
        await asyncio.to_thread(files.clone, home / _SAVED_STATE, folder / STATE)
        await asyncio.to_thread(files.clone, home / MEMORY, folder / MEMORY)
        await asyncio.to_thread(private_pages.copy, cell.pid, MEMORY, size.memory_mib * files.MIB, folder / MEMORY)

    def _launch(self, cell: VmResources, size: Size, *extra: str, pass_fd: int | None = None) -> None:
        with socket.socket(socket.AF_UNIX) as monitor, cell.namespace.tap() as tap:
            folder = os.open(cell.folder, os.O_PATH)
            try:
                monitor.bind(f"/proc/self/fd/{folder}/{_SOCKET}")
            finally:
                os.close(folder)
            monitor.listen()
            ids = (f"--reuid={cell.uid}", f"--regid={cell.uid}", "--clear-groups", "--no-new-privs")
            options = (*_machine(cell.name, size, self.threads, monitor.fileno(), tap), *extra)
            passed = [monitor.fileno(), tap] + ([] if pass_fd is None else [pass_fd])
            # Every path is relative to the home, since QEMU's uid cannot pass the folders above it.
            cell.launch([self._setpriv, *ids, self._program, *options], self.home(cell), passed)


def _machine(name: str, size: Size, threads: str, monitor: int, tap: int) -> list[str]:
    return f"""
        -name {name} -S -nodefaults -no-user-config -no-reboot -display none -sandbox {_SANDBOX}
        -machine microvm,rtc=on,memory-backend=ram,suppress-vmdesc=on -accel tcg,thread={threads},tb-size=128
        -cpu {CPU} -smp {size.vcpus} -m {size.memory_mib}M
        -object memory-backend-file,id=ram,size={size.memory_mib}M,mem-path={MEMORY},share=off
        -global migration.send-configuration=off -global virtio-mmio.force-legacy=false
        -chardev socket,id=monitor,fd={monitor},server=on,wait=off -mon chardev=monitor,mode=control
        -chardev stdio,id=console,signal=off -serial chardev:console
        -drive id=disk,file={DISK},format=raw,if=none,discard=unmap,file.locking=off,werror=report
        -device virtio-blk-device,drive=disk
        -drive id=tools,file={TOOLS},format=raw,if=none,readonly=on,file.locking=off
        -device virtio-blk-device,drive=tools
        -netdev tap,id=net,fd={tap}
        -device virtio-net-device,netdev=net,mac={network.GUEST_MAC}
        -device virtio-rng-device
    """.split()


@asynccontextmanager
async def _monitor(cell: VmResources) -> AsyncIterator[Callable[..., Awaitable[dict[str, object]]]]:
    """Yields a function that runs a QMP command. The one library for this is under the GPL."""
    reader, writer = await driver.connect(cell.folder / _SOCKET)

    async def execute(command: str, **arguments: object) -> dict[str, object]:
        writer.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        try:
            while "return" not in (reply := json.loads(await reader.readline())):
                if "error" in reply:
                    raise VmError(f"QEMU refused {command}: {str(reply['error'])[:1000]}")
            return dict(reply["return"])
        except (ValueError, TypeError, ConnectionError):
            raise VmError("QEMU hung up") from None

    try:
        await execute("qmp_capabilities")
        yield execute
    finally:
        writer.close()
