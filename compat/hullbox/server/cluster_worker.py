"""Joins a cluster and runs this machine's VMs for it, as `hullbox worker` does."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack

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
from hullbox.rpc.generated.cluster_pb2 import JoinReply, JoinRequest
from hullbox.rpc.mutual_tls import TlsCredentials
from hullbox.server import data_directory, host_preparation, logs, process
from hullbox.server.children.gateways import gateway_children
from hullbox.server.children.protocol import ChildConfig, settings_without_database
from hullbox.server.children.supervisor import ChildProcess, supervise
from hullbox.server.listeners import bind_metrics, descriptors_of
from hullbox.server.tracing import switch as tracing
from hullbox.worker.daemon import assemble
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)
_JOIN_RETRY_SECONDS = 1


def run_cluster_worker(settings: Settings, *, set_up: Callable[[], None]) -> None:
    """Prepare the host, join the cluster, and supervise the children until a signal arrives.

    `set_up` installs and builds whatever the host lacks. It is called once the data directory is ours.
    """
    logs.configure(settings, "supervisor")
    privileges.require_root("worker")
    settings.require("A worker", "api_address", "worker_host", "cluster_tls_dir", "s3_url", "volumes_dir")
    assert settings.cluster_tls_dir
    tracing.require_packages(settings)
    vmm = _choose_vmm(settings)
    _require_shared_volumes(settings)
    process.raise_open_file_limit()
    credentials = TlsCredentials.read(settings.cluster_tls_dir)
    layout = Layout(settings.data_dir)
    _refuse_server_directory(layout)

    with ExitStack() as undo:
        lock_descriptor = undo.enter_context(data_directory.lock(layout))
        probe_listeners = undo.enter_context(bind_metrics(settings))
        set_up()
        storage = undo.enter_context(host_preparation.prepare_for_vms(settings, layout))
        # This copies the guest's images into the storage, which could outlast a lease, so it comes before the join.
        assemble(settings)

        lease_descriptor = os.open(layout.lease_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        undo.callback(os.close, lease_descriptor)
        lease_file = LeaseFile(lease_descriptor)
        join_reply = _take_lease(settings, credentials, storage, lease_file)

        def announce() -> None:
            if vmm == "qemu":
                log.warning(kvm.EMULATION_WARNING)
            log.info("This is worker %d of its cluster, on %s", join_reply.lease, vmm)
            process.notify_systemd_ready()

        children = _children(settings, join_reply, lock_descriptor, lease_descriptor, descriptors_of(probe_listeners))
        asyncio.run(supervise(children, announce, layout.restart_counts))

        if lease_file.is_revoked:
            _discard_sandboxes(layout, storage)
            raise HostError("The cluster has given this worker up for lost. Start it again to join as a new worker.")


def _choose_vmm(settings: Settings) -> str:
    """Return the VMM to use. A worker never falls back to emulation unless the operator asked for it."""
    vmm = kvm.choose_vmm(settings)
    if vmm == "qemu" and settings.vmm == "auto":
        raise HostError(
            f"This host has no usable KVM ({kvm.why_no_kvm()}), and emulation is not a security boundary. "
            "To run a worker anyway, pass --vmm qemu. `hullbox doctor` says how to get KVM."
        )
    return vmm


def _require_shared_volumes(settings: Settings) -> None:
    if not settings.volumes.is_dir():
        raise HostError(
            f"The setting volumes_dir names {settings.volumes}, which is not there. Mount the shared filesystem first."
        )


def _refuse_server_directory(layout: Layout) -> None:
    if layout.key_file.exists() or layout.state.exists():
        raise HostError(f"{layout.root} is a server's data directory. Give the worker one of its own with --data-dir.")


def _take_lease(settings: Settings, credentials: TlsCredentials, storage: Storage, lease_file: LeaseFile) -> JoinReply:
    """Join the cluster and record the lease. Sandboxes from an earlier lease are discarded before the new one holds."""
    layout = Layout(settings.data_dir)
    previous_membership = Membership.of(layout)
    asked_at, join_reply = asyncio.run(_join(settings, credentials, previous_membership))
    membership = _membership_from(join_reply)
    if membership != previous_membership:
        _discard_sandboxes(layout, storage)
        files.write_atomically(layout.cluster_file, membership.model_dump_json())
    lease_file.extend(asked_at, join_reply.lease_seconds)
    return join_reply


async def _join(
    settings: Settings, credentials: TlsCredentials, previous_membership: Membership | None
) -> tuple[float, JoinReply]:
    """Ask to join until a replica answers. Return the time at which the last request was sent, and its reply."""
    request = JoinRequest(
        name=settings.worker_name or os.uname().nodename,
        address=str(Address(settings.worker_host or "", Address.parse(settings.cluster_listen).port)),
    )
    if previous_membership:
        request.cluster_id = previous_membership.cluster_id
        request.lease = previous_membership.lease or 0
    last_failure = ""
    async with credentials.channel(settings.api_address or "", mutual_tls.API) as channel:
        while True:
            asked_at = lease.now()
            try:
                return asked_at, await ClusterClient(channel).join(request)
            except UnavailableError as error:
                if str(error) != last_failure:
                    log.warning("Cannot join through %s, and will go on trying: %s", settings.api_address, error)
                last_failure = str(error)
            await asyncio.sleep(_JOIN_RETRY_SECONDS)


def _membership_from(join_reply: JoinReply) -> Membership:
    return Membership(cluster_id=join_reply.cluster_id, lease=join_reply.lease)


def _children(
    settings: Settings, join_reply: JoinReply, lock_descriptor: int, lease_descriptor: int, probe_descriptors: list[int]
) -> list[ChildProcess]:
    """Describe the four child processes. They stop in reverse order, so the relay drains while the rest still run."""
    common_config = ChildConfig(
        settings=settings_without_database(settings),
        endpoint=Endpoint.model_validate_json(join_reply.endpoint),
        port=Address.parse(settings.cluster_listen).port,
        membership=_membership_from(join_reply),
        lease_file=lease_descriptor,
    )
    egress_ca = join_reply.egress_authority
    worker_config = common_config.model_copy(update={"tls_pem": certificates.certificate_of(egress_ca)})
    gateway_config = common_config.model_copy(update={"tls_pem": egress_ca})
    relay_config = common_config.model_copy(update={"metrics_listeners": probe_descriptors})
    return [
        ChildProcess("watchdog", common_config, [lease_descriptor]),
        ChildProcess("worker", worker_config, [lock_descriptor]),
        *gateway_children(settings, gateway_config),
        ChildProcess("relay", relay_config, [lease_descriptor, *probe_descriptors]),
    ]


def _discard_sandboxes(layout: Layout, storage: Storage) -> None:
    """Kill and delete every sandbox here. Its lease has ended, so it may be running on another worker by now."""
    cgroups = Cgroups(layout.name)
    for name in cgroups.names():
        cgroups.remove(name)
    for directory in [*storage.vms.iterdir(), *storage.suspended.iterdir()]:
        log.warning("Removing %s, which is from a lease that has ended", directory.name)
        files.remove_tree(directory)
