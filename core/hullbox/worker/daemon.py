"""Puts a worker together from the settings, and runs it."""

import asyncio
import os
import pwd
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import grpc

from hullbox.bucket.objects import Bucket
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.machine import BASE_DISK
from hullbox.host.kvm import choose_vmm
from hullbox.images.catalog import Catalog
from hullbox.rpc import handoff, wire
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.worker.oci.loading import ImageLoader
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.service import WorkerService
from hullbox.worker.snapshots.built_in import TemplateSnapshots
from hullbox.worker.snapshots.transfer import SnapshotTransfer
from hullbox.worker.storage.built_in_disks import BuiltInDisks
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.storage.inventory import Inventory
from hullbox.worker.vm.cgroups import Cgroups
from hullbox.worker.vm.manager import BootFiles, VmManager
from hullbox.worker.vmm.driver import Driver
from hullbox.worker.vmm.firecracker import Firecracker
from hullbox.worker.vmm.qemu import Qemu


def assemble(settings: Settings, trusted_certificate: str = "") -> tuple[VmManager, TemplateSnapshots]:
    """Copy the images into the attached storage, and choose the driver. Blocks."""
    layout = Layout(settings.data_dir)
    storage, catalog = Storage(layout), Catalog(settings)
    images = catalog.images
    sources = {"kernel": images.kernel, "initrd": images.initrd, "tools": images.tools}
    on_firecracker = choose_vmm(settings) == "firecracker"
    if on_firecracker:
        sources["firecracker"], sources["jailer"] = catalog.firecracker_and_jailer
        if os.statvfs(storage.root).f_flag & (os.ST_NODEV | os.ST_NOEXEC):
            raise HostError(
                f"{storage.root} is mounted nodev or noexec, and Firecracker's jail needs devices and programs. "
                "Set HULLBOX_DATA_DIR to another filesystem."
            )
    copies = {name: storage.import_artifact(source, name) for name, source in sources.items()}
    disks = BuiltInDisks(settings, catalog, storage)
    storage.drop_artifacts_except([*copies.values(), *disks.built().values()])
    disks.get(BASE_DISK)
    driver: Driver = Firecracker(copies["firecracker"], copies["jailer"]) if on_firecracker else Qemu(catalog.qemu)
    cgroups = Cgroups(layout.name)
    cgroups.open()
    boot = BootFiles(copies["kernel"], copies["initrd"], copies["tools"], trusted_certificate)
    hypervisor = VmManager(driver, cgroups, storage.vms, boot, settings.boot_timeout_seconds)
    return hypervisor, TemplateSnapshots(hypervisor, storage.templates, disks)


@asynccontextmanager
async def running(settings: Settings, trusted_certificate: str, cluster_id: str | None) -> AsyncIterator[None]:
    """Serve the engine until the context ends. The VMs run on after that."""
    layout = Layout(settings.data_dir)
    hypervisor, templates = await asyncio.to_thread(assemble, settings, trusted_certificate)
    exports = SnapshotTransfer(Bucket(settings, cluster_id), Storage(layout)) if cluster_id else None
    # The programs that we start handle what guests and registries send.
    for name in [name for name in os.environ if exports and name.startswith("AWS_")]:
        del os.environ[name]
    fleet = SandboxManager(hypervisor, templates, Storage(layout), settings, exports)
    images = ImageLoader(settings)
    await asyncio.to_thread(images.library.drop_abandoned)
    async with AsyncExitStack() as undo:
        await fleet.open()
        undo.push_async_callback(fleet.close)
        await undo.enter_async_context(handoff.serving(layout.handoff_socket, lambda name: [fleet.tcp_socket(name)]))
        await undo.enter_async_context(handoff.serving(layout.listeners_socket, fleet.listeners))
        os.chown(layout.listeners_socket, pwd.getpwnam(settings.gateway_user).pw_uid, 0)
        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS)
        worker_pb2_grpc.add_WorkerServicer_to_server(
            WorkerService(fleet, templates, images, Inventory(settings)), server
        )
        server.add_insecure_port(f"unix:{layout.worker_socket}")
        for path in (layout.handoff_socket, layout.worker_socket):
            os.chown(path, pwd.getpwnam(settings.user).pw_uid, 0)
        await server.start()
        undo.push_async_callback(server.stop, None)
        yield
