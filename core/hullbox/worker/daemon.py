"""Puts a worker together from the settings, and runs it."""

import asyncio
import os
import pwd
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import grpc

from hullbox.bucket.objects import Bucket
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.machine import BASE_DISK
from hullbox.host.kvm import choose_vmm
from hullbox.host.lease import LeaseFile
from hullbox.images.catalog import Catalog
from hullbox.rpc import handoff, interceptors, wire
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.worker.oci.loading import ImageLoader
from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.lifespan import manage_sandboxes
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.service import WorkerService
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.snapshots.transfer import SnapshotTransfer
from hullbox.worker.storage.built_in_disks import BuiltInDisks
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.storage.inventory import Inventory
from hullbox.worker.vm.cgroups import Cgroups
from hullbox.worker.vm.manager import BootFiles, VmManager
from hullbox.worker.vmm.driver import Driver
from hullbox.worker.vmm.firecracker import Firecracker
from hullbox.worker.vmm.qemu import Qemu


def assemble(settings: Settings, trusted_certificate: str = "") -> tuple[VmManager, BuiltInSnapshots]:
    """Choose the VMM, and copy what VMs need into the storage, which must be attached already. This blocks."""
    layout = Layout(settings.data_dir)
    storage = Storage(layout)
    catalog = Catalog(settings)

    images = catalog.images
    sources = {"kernel": images.kernel, "initrd": images.initrd, "tools": images.tools}
    uses_firecracker = choose_vmm(settings) == "firecracker"
    if uses_firecracker:
        sources["firecracker"], sources["jailer"] = catalog.firecracker_and_jailer
        _require_mount_fit_for_jail(storage)
    copies = {name: storage.import_artifact(source, name) for name, source in sources.items()}
    disks = BuiltInDisks(settings, catalog, storage)
    storage.remove_artifacts_except([*copies.values(), *disks.built().values()])
    disks.prepare(BASE_DISK)

    driver: Driver = Firecracker(copies["firecracker"], copies["jailer"]) if uses_firecracker else Qemu(catalog.qemu)
    cgroups = Cgroups(layout.name)
    cgroups.open()
    boot_files = BootFiles(
        kernel=copies["kernel"],
        initrd=copies["initrd"],
        tools=copies["tools"],
        trusted_certificate=trusted_certificate,
    )
    vm_manager = VmManager(driver, cgroups, storage.vms, boot_files, settings)
    return vm_manager, BuiltInSnapshots(vm_manager, storage.templates, disks)


@asynccontextmanager
async def running(settings: Settings, trusted_certificate: str, cluster_id: str | None) -> AsyncIterator[None]:
    """Serve the engine until the context ends. The VMs keep running after that.

    Guests trust `trusted_certificate`, which is that of the gateway's certificate authority. On a single machine
    `cluster_id` is None.
    """
    layout = Layout(settings.data_dir)
    storage = Storage(layout)
    vm_manager, templates = await asyncio.to_thread(assemble, settings, trusted_certificate)
    images = ImageLoader(settings)
    await asyncio.to_thread(images.library.remove_abandoned)

    async with AsyncExitStack() as undo:
        transfer = None
        lease = None
        if cluster_id:
            transfer = SnapshotTransfer(Bucket(settings, cluster_id), storage)
            _remove_aws_variables()
            lease = LeaseFile(undo.enter_context(layout.lease_file.open("rb")).fileno())
        manager = SandboxManager(vm_manager, templates, storage, settings, transfer, lease)
        await undo.enter_async_context(manage_sandboxes(manager))

        # The front end or the relay asks for sockets to guests, and the gateway for the listeners of their egress.
        await undo.enter_async_context(
            handoff.serve(
                layout.handoff_socket,
                lambda sandbox_id: [queries.new_tcp_socket(manager, sandbox_id)],
                partial(queries.new_tcp_sockets, manager, count=handoff.BATCH_SIZE),
            )
        )
        await undo.enter_async_context(
            handoff.serve(layout.listeners_socket, partial(queries.take_egress_listeners, manager))
        )
        os.chown(layout.listeners_socket, pwd.getpwnam(settings.gateway_user).pw_uid, 0)

        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS, interceptors=interceptors.for_servers)
        worker_pb2_grpc.add_WorkerServicer_to_server(WorkerService(manager, images, Inventory(settings)), server)
        server.add_insecure_port(f"unix:{layout.worker_socket}")
        for path in (layout.handoff_socket, layout.worker_socket):
            os.chown(path, pwd.getpwnam(settings.user).pw_uid, 0)
        await server.start()
        undo.push_async_callback(server.stop, None)
        yield


def _require_mount_fit_for_jail(storage: Storage) -> None:
    if os.statvfs(storage.root).f_flag & (os.ST_NODEV | os.ST_NOEXEC):
        raise HostError(
            f"{storage.root} is mounted nodev or noexec, and Firecracker's jail needs devices and programs. "
            "Set HULLBOX_DATA_DIR to another filesystem."
        )


def _remove_aws_variables() -> None:
    """Hide the bucket's credentials from the programs that we start, which handle what guests and registries send."""
    for name in list(os.environ):
        if name.startswith("AWS_"):
            del os.environ[name]
