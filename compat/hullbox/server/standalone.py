"""`hullbox serve`: takes the port and the data directory, then supervises the processes that do the work."""

import asyncio
import logging
import os
import resource
import socket
from contextlib import ExitStack, suppress
from dataclasses import replace

import click

from hullbox.cli.local.env import export_lines, key_of
from hullbox.cli.local.setup import set_up
from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import certificates, files, kvm, privileges
from hullbox.server import data_directory, logs, tls
from hullbox.server.child import ChildConfig
from hullbox.server.supervisor import Child, supervise
from hullbox.web import listener

log = logging.getLogger(__name__)


def serve_command(settings: Settings, *, yes: bool, print_env: bool, accept_loss: bool) -> None:
    logs.configure(settings, "supervisor")
    privileges.require_root("serve")
    vmm = kvm.choose_vmm(settings)
    if vmm == "qemu" and settings.vmm == "auto" and not settings.address.is_loopback:
        raise HostError(
            f"This host has no usable KVM ({kvm.why_no_kvm()}), and emulation is not a security boundary. "
            f"To serve {settings.listen} all the same, pass --vmm qemu. `hullbox doctor` says how to get KVM."
        )
    allow_many_files()

    layout = Layout(settings.data_dir)
    if Membership.of(layout):
        raise HostError(f"{layout.root} belongs to a cluster. Pass --role api, run `hullbox worker`, or name another.")
    if settings.volumes_dir:
        raise HostError("volumes_dir is for a cluster. One machine keeps its volumes in its data directory.")
    with ExitStack() as undo:
        lock = undo.enter_context(data_directory.claimed(layout))
        listeners = [undo.enter_context(bound) for bound in listener.bind(settings.address)]
        metrics = [undo.enter_context(bound).fileno() for bound in bind_metrics(settings)]
        set_up(settings, yes=yes)
        storage = undo.enter_context(data_directory.furnished(settings, layout, accept_loss=accept_loss))
        endpoint = Endpoint.of(replace(settings.address, port=listeners[0].getsockname()[1]), settings.public_url)
        tls_pem, endpoint.trust_bundle = tls.prepare(settings, layout, endpoint)
        orders = ChildConfig(
            settings=settings.model_dump(mode="json") | {"database_url": None},
            endpoint=endpoint,
            first_key=data_directory.first_key(layout),
            port=listeners[0].getsockname()[1],
        )
        authority, descriptors = tls.egress_authority(layout), [bound.fileno() for bound in listeners]
        files.write_if_changed(layout.endpoint_file, endpoint.model_dump_json())

        def announce() -> None:
            if vmm == "qemu":
                log.warning(kvm.EMULATION_WARNING)
            log.info("Hullbox is serving %s on %s", endpoint.url, vmm)
            log.info("Its console is at %s/console/", endpoint.url)
            tell_systemd("READY=1")
            if print_env:
                click.echo(
                    f"\nPoint an E2B client at it with these variables:\n\n{export_lines(endpoint, key_of(settings))}\n"
                )

        children = [
            Child("worker", orders.model_copy(update={"tls_pem": certificates.certificate_of(authority)}), [lock]),
            Child("gateway", orders.model_copy(update={"tls_pem": authority}), []),
            Child(
                "front",
                orders.model_copy(
                    update={
                        "tls_pem": tls_pem,
                        "listeners": descriptors,
                        "metrics_listeners": metrics,
                        "settings": settings.model_dump(mode="json"),
                    }
                ),
                descriptors + metrics,
            ),
        ]
        asyncio.run(supervise(children, announce))
        if left := len(list(storage.vms.iterdir())):
            log.info("%d sandbox(es) keep running, and the next start adopts them", left)


def allow_many_files() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))


def bind_metrics(settings: Settings) -> list[socket.socket]:
    if settings.metrics_listen is None:
        return []
    bound = listener.bind(address := Address.parse(settings.metrics_listen), "the setting metrics_listen")
    log.info("Metrics are at http://%s/metrics", replace(address, port=bound[0].getsockname()[1]).local)
    return bound


def tell_systemd(state: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)
