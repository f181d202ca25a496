"""Runs a whole server on one machine, as `hullbox serve` does."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import certificates, files, kvm, privileges
from hullbox.server import data_directory, host_preparation, logs, process, tls
from hullbox.server.children.front_ends import FrontEnds
from hullbox.server.children.gateways import gateway_children
from hullbox.server.children.protocol import ChildConfig, settings_for_children, settings_without_database
from hullbox.server.children.supervisor import Child, ChildProcess, supervise
from hullbox.server.listeners import Listeners, bind_front_end, descriptors_of
from hullbox.server.tls_reload import CertificateWatcher, SharedCertificate
from hullbox.server.tracing import switch as tracing

log = logging.getLogger(__name__)


def run_standalone(
    settings: Settings, *, accept_loss: bool, set_up: Callable[[], None], on_ready: Callable[[Endpoint], None]
) -> None:
    """Take the data directory and the ports, prepare the host, and supervise the children until a signal arrives.

    `set_up` installs and builds whatever the host lacks. That can take minutes, so it is called only once the data
    directory and the ports are ours. With `accept_loss`, the server starts even if its database or storage is missing.
    """
    logs.configure(settings, "supervisor")
    privileges.require_root("serve")
    tracing.require_packages(settings)
    vmm = _choose_vmm(settings)
    process.raise_open_file_limit()
    layout = Layout(settings.data_dir)
    _refuse_cluster_configuration(settings, layout)

    with ExitStack() as undo:
        lock_descriptor = undo.enter_context(data_directory.lock(layout))
        listeners = undo.enter_context(bind_front_end(settings))
        with suppress(HostError), data_directory.backup_lock(layout):
            pass  # This removes what a killed backup has left.
        set_up()
        storage = undo.enter_context(host_preparation.prepare_standalone(settings, layout, accept_loss=accept_loss))

        endpoint = listeners.endpoint(settings)
        certificate = tls.server_certificate(settings, layout, endpoint)
        endpoint.trust_bundle = certificate.trust_bundle
        shared_certificate = undo.enter_context(closing(SharedCertificate.create(certificate.pem)))
        certificate_watcher = CertificateWatcher(certificate.source, certificate.pem, shared_certificate.write)
        children = _children(settings, endpoint, listeners, shared_certificate, lock_descriptor)
        files.write_if_changed(layout.endpoint_file, endpoint.model_dump_json())

        def announce() -> None:
            if vmm == "qemu":
                log.warning(kvm.EMULATION_WARNING)
            log.info("Hullbox is serving %s on %s", endpoint.url, vmm)
            log.info("Its console is at %s/console/", endpoint.url)
            process.notify_systemd_ready()
            on_ready(endpoint)

        async def serve() -> None:
            async with certificate_watcher.watching():
                await supervise(children, announce, layout.restart_counts)

        asyncio.run(serve())

        running_count = len(list(storage.vms.iterdir()))
        if running_count:
            log.info("%d sandbox(es) keep running, and the next start adopts them", running_count)


def _choose_vmm(settings: Settings) -> str:
    """Return the VMM to use. Falling back to emulation is refused if other machines can reach the server."""
    vmm = kvm.choose_vmm(settings)
    if vmm == "qemu" and settings.vmm == "auto" and not settings.address.is_loopback:
        raise HostError(
            f"This host has no usable KVM ({kvm.why_no_kvm()}), and emulation is not a security boundary. "
            f"To listen on {settings.listen} anyway, pass --vmm qemu. `hullbox doctor` says how to get KVM."
        )
    return vmm


def _refuse_cluster_configuration(settings: Settings, layout: Layout) -> None:
    if Membership.of(layout):
        raise HostError(
            f"The data directory {layout.root} belongs to a cluster. "
            "Pass --role api, run `hullbox worker`, or choose another directory with --data-dir."
        )
    if settings.volumes_dir:
        raise HostError(
            "The setting volumes_dir is only for a cluster. A standalone server keeps volumes in its data directory."
        )


def _children(
    settings: Settings,
    endpoint: Endpoint,
    listeners: Listeners,
    certificate: SharedCertificate,
    lock_descriptor: int,
) -> list[Child]:
    """Describe the child processes. Each gets only the private keys and the descriptors that it needs."""
    layout = Layout(settings.data_dir)
    common_config = ChildConfig(
        settings=settings_without_database(settings),
        endpoint=endpoint,
        first_key=data_directory.ensure_first_key(layout),
        port=listeners.api_port,
    )
    egress_ca = tls.egress_certificate_authority(layout)
    worker_config = common_config.model_copy(update={"tls_pem": certificates.certificate_of(egress_ca)})
    gateway_config = common_config.model_copy(update={"tls_pem": egress_ca})
    front_end_config = common_config.model_copy(
        update={
            "settings": settings_for_children(settings),
            "certificate_file": certificate.descriptor,
            "listeners": descriptors_of(listeners.api),
            "metrics_listeners": descriptors_of(listeners.metrics),
        }
    )
    return [
        ChildProcess("worker", worker_config, [lock_descriptor]),
        *gateway_children(settings, gateway_config),
        FrontEnds(front_end_config, settings.front_end_count),
    ]
