"""Says what each child process runs, and when it gives up root.

Each `prepare_*` function is called as root, before the event loop or any thread has started. It imports its role's
modules, reads what only root may read, gives up root if the role does not need it, and returns the service. The imports
are inside the functions so that a process loads only its own role.
"""

import os
import signal
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, VmError
from hullbox.host import privileges
from hullbox.host.lease import LeaseFile
from hullbox.server.children.gateways import prepare_gateway
from hullbox.server.children.protocol import ChildConfig
from hullbox.server.listeners import Listeners, sockets_from

Service = AbstractAsyncContextManager[None]
"""Entering a service starts it and returns when it is ready. Leaving it stops it."""


def prepare_worker(settings: Settings, config: ChildConfig) -> Service:
    """Prepare the worker, which stays root in order to create namespaces, cgroups and VMs."""
    from hullbox.worker import daemon

    cluster_id = config.membership.cluster_id if config.membership else None
    return daemon.running(settings, config.tls_pem, cluster_id)


def prepare_front_end(settings: Settings, config: ChildConfig) -> Service:
    """Prepare a standalone server's front end, which serves the APIs and runs the engine."""
    from hullbox.e2b.rest.schemas import sandbox_env
    from hullbox.engine.local import LocalEngine
    from hullbox.server.front_end import serve_front_end
    from hullbox.server.tls_reload import CertificateWatcher, ServedCertificate, SharedCertificate
    from hullbox.server.webhooks import E2bWebhookSender
    from hullbox.siblings.calls import Siblings
    from hullbox.siblings.mailbox import Mailbox

    os.set_inheritable(config.certificate_file, False)
    shared_certificate = SharedCertificate(config.certificate_file)
    certificate = ServedCertificate(shared_certificate.read())
    certificate_watcher = CertificateWatcher(shared_certificate.read, certificate.pem, certificate.replace)
    webhook_sender = E2bWebhookSender(settings, config.port)
    privileges.drop_root(settings.user, Layout(settings.data_dir).service_directories)

    @asynccontextmanager
    async def service() -> AsyncIterator[None]:
        async with AsyncExitStack() as undo:
            mailbox = Mailbox(config.mailbox) if config.mailbox else None
            siblings = Siblings(mailbox, config.run_id, lambda: signal.raise_signal(signal.SIGTERM))
            undo.push_async_callback(siblings.close)
            opening = LocalEngine.open(settings, config.endpoint, sandbox_env, webhook_sender, siblings)
            engine = await undo.enter_async_context(opening)
            if siblings.is_first:
                await engine.teams.accept_first_key(*config.first_key)
            else:
                await engine.start()  # The first one is serving already, so no client need see this one start.
            listeners = Listeners(api=sockets_from(config.listeners), metrics=sockets_from(config.metrics_listeners))
            await undo.enter_async_context(certificate_watcher.watching())
            await undo.enter_async_context(
                serve_front_end(engine, settings, config.endpoint.domain, certificate, listeners)
            )
            if siblings.is_first:
                await _with_advice(engine.start())
            yield

    return service()


async def _with_advice(starting: Awaitable[None]) -> None:
    try:
        await starting
    except VmError as error:
        raise HostError(
            f"{error}\nRun `hullbox doctor` to check this host. Check kernel_path if you set it, "
            "and on a slow host raise HULLBOX_BOOT_TIMEOUT_SECONDS."
        ) from None


def prepare_relay(settings: Settings, config: ChildConfig) -> Service:
    """Prepare a cluster worker's relay, which renews the lease, takes the replicas' calls and answers health probes."""
    from hullbox.api.monitoring.probes import probes
    from hullbox.relay import daemon
    from hullbox.relay.kubernetes import KubernetesNode
    from hullbox.rpc.mutual_tls import TlsCredentials
    from hullbox.web.serving.server import serving

    assert settings.cluster_tls_dir
    assert config.membership
    credentials = TlsCredentials.read(settings.cluster_tls_dir)
    lease_number = config.membership.lease or 0
    node = KubernetesNode(settings.worker_name or os.uname().nodename) if settings.watch_node else None
    privileges.drop_root(settings.user, [])

    @asynccontextmanager
    async def service() -> AsyncIterator[None]:
        probe_listeners = sockets_from(config.metrics_listeners)
        async with daemon.running(settings, credentials, lease_number, LeaseFile(config.lease_file), node) as renewer:
            probe_app = probes(lambda: renewer.why_unready)
            async with serving(probe_app, probe_listeners, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)):
                yield

    return service()


def run_watchdog(settings: Settings, config: ChildConfig, on_ready: Callable[[], None]) -> None:
    """Run a cluster worker's watchdog. It stays root, and it blocks instead of running an event loop."""
    from hullbox.worker.vm.cgroups import Cgroups
    from hullbox.worker.watchdog import guard

    guard(LeaseFile(config.lease_file), Cgroups(Layout(settings.data_dir).name), on_ready)


SERVICES: dict[str, Callable[[Settings, ChildConfig], Service]] = {
    "worker": prepare_worker,
    "gateway": prepare_gateway,
    "front": prepare_front_end,
    "relay": prepare_relay,
}
"""Maps each role that runs an event loop to the function that prepares it."""
