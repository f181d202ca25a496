"""`hullbox worker`: joins a cluster, then supervises the processes that run this machine's VMs."""

import asyncio
import logging
import os
from contextlib import ExitStack

from hullbox.cli.local.setup import set_up
from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, UnavailableError
from hullbox.host import certificates, files, kvm, lease, privileges
from hullbox.host.lease import LeaseFile
from hullbox.rpc import mutual_tls
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.server import data_directory, logs
from hullbox.server.child import ChildConfig
from hullbox.server.standalone import allow_many_files, tell_systemd
from hullbox.server.supervisor import Child, supervise
from hullbox.web import listener
from hullbox.worker.daemon import assemble
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)


def worker_command(settings: Settings, *, yes: bool) -> None:
    logs.configure(settings, "supervisor")
    privileges.require_root("worker")
    settings.require("A worker", "api_address", "worker_host", "cluster_tls_dir", "s3_url", "volumes_dir")
    assert settings.cluster_tls_dir
    if (vmm := kvm.choose_vmm(settings)) == "qemu" and settings.vmm == "auto":
        raise HostError(
            f"This host has no usable KVM ({kvm.why_no_kvm()}), and emulation is not a security boundary. "
            "To be a worker all the same, pass --vmm qemu. `hullbox doctor` says how to get KVM."
        )
    if not settings.volumes.is_dir():
        raise HostError(f"volumes_dir names {settings.volumes}, which is not there. Mount the shared filesystem first.")
    allow_many_files()
    papers, layout = mutual_tls.TlsCredentials.read(settings.cluster_tls_dir), Layout(settings.data_dir)
    if layout.key_file.exists() or layout.state.exists():
        raise HostError(f"{layout.root} is a server's data directory. A worker needs one of its own: pass --data-dir.")
    with ExitStack() as undo:
        lock = undo.enter_context(data_directory.claimed(layout))
        address = Address.parse(settings.metrics_listen) if settings.metrics_listen else None
        bound = listener.bind(address, "the setting metrics_listen") if address else []
        probes = [undo.enter_context(one).fileno() for one in bound]
        set_up(settings, yes=yes)
        storage = undo.enter_context(data_directory.hosting(settings, layout))
        assemble(settings)  # Its copying could outlast a lease.
        descriptor = os.open(layout.lease_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        undo.callback(os.close, descriptor)
        before, held = Membership.of(layout), LeaseFile(descriptor)
        asked_at, welcome = asyncio.run(_join(settings, papers, before))
        if (membership := Membership(cluster_id=welcome.cluster_id, lease=welcome.lease)) != before:
            _give_up_sandboxes(layout, storage)
            files.write_atomically(layout.cluster_file, membership.model_dump_json())
        held.extend(asked_at, welcome.lease_seconds)

        def child(role: str, descriptors: list[int], **particular: object) -> Child:
            orders = ChildConfig(
                settings=settings.model_dump(mode="json") | {"database_url": None},
                endpoint=Endpoint.model_validate_json(welcome.endpoint),
                port=Address.parse(settings.cluster_listen).port,
                membership=membership,
                lease_file=descriptor,
            )
            return Child(role, orders.model_copy(update=particular), descriptors)

        def announce() -> None:
            if vmm == "qemu":
                log.warning(kvm.EMULATION_WARNING)
            log.info("This is worker %d of its cluster, on %s", welcome.lease, vmm)
            tell_systemd("READY=1")

        children = [
            child("watchdog", [descriptor]),
            child("worker", [lock], tls_pem=certificates.certificate_of(welcome.egress_authority)),
            child("gateway", [], tls_pem=welcome.egress_authority),
            child("relay", [descriptor, *probes], metrics_listeners=probes),
        ]
        asyncio.run(supervise(children, announce))
        if held.is_revoked:
            _give_up_sandboxes(layout, storage)
            raise HostError("The cluster has given this worker up for lost. Start it again, and it joins anew.")


async def _join(
    settings: Settings, papers: mutual_tls.TlsCredentials, before: Membership | None
) -> tuple[float, pb.JoinReply]:
    """Waits for as long as no replica answers. Also returns when it asked."""
    request = pb.JoinRequest(
        name=settings.worker_name or os.uname().nodename,
        address=str(Address(settings.worker_host or "", Address.parse(settings.cluster_listen).port)),
        cluster_id=before.cluster_id if before else "",
        lease=(before.lease or 0) if before else 0,
    )
    last_failure = ""
    async with papers.channel(settings.api_address or "", mutual_tls.API) as channel:
        while True:
            try:
                return lease.now(), await ClusterClient(channel).join(request)
            except UnavailableError as error:
                if str(error) != last_failure:
                    log.warning("Cannot join through %s, and will go on trying: %s", settings.api_address, error)
                last_failure = str(error)
            await asyncio.sleep(1)


def _give_up_sandboxes(layout: Layout, storage: Storage) -> None:
    """They may be running elsewhere by now."""
    cgroups = Cgroups(layout.name)
    for name in cgroups.names():
        cgroups.remove(name)
    for folder in (*storage.vms.iterdir(), *storage.suspended.iterdir()):
        log.warning("Removing %s, which is from a lease that has ended", folder.name)
        files.remove_tree(folder)
