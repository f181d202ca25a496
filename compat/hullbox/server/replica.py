"""Runs one of a cluster's API servers, as `hullbox serve --role api` does.

A replica is a single process without root. It keeps nothing of its own on disk: all replicas share one data directory.
"""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import uvloop

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.e2b.rest.schemas import sandbox_env
from hullbox.engine.cluster.engine import ClusterEngine, registered_replica
from hullbox.host import files, privileges
from hullbox.rpc.generated.cluster_pb2 import JoinReply
from hullbox.rpc.mutual_tls import TlsCredentials
from hullbox.server import data_directory, logs, process, tls
from hullbox.server.front_end import serve_front_end
from hullbox.server.listeners import Listeners, bind_front_end
from hullbox.server.tls_reload import CertificateWatcher, ServedCertificate
from hullbox.server.tracing import switch as tracing
from hullbox.server.webhooks import E2bWebhookSender
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.replicas import ReplicaStore
from hullbox.tasks.controllers import Controllers

log = logging.getLogger(__name__)


def run_replica(settings: Settings, *, accept_loss: bool, on_ready: Callable[[Endpoint], None]) -> None:
    """Take the ports, give up root, and serve until a signal arrives.

    With `accept_loss`, the replica starts even if the shared directory lacks the cluster's keys.
    """
    logs.configure(settings, "api")
    settings.require("The role api", "database_url", "cluster_tls_dir", "s3_url", "volumes_dir")
    assert settings.cluster_tls_dir
    tracing.require_packages(settings)
    process.raise_open_file_limit()
    credentials = TlsCredentials.read(settings.cluster_tls_dir)
    layout = Layout(settings.data_dir)
    if layout.state.exists() or layout.lease_file.exists():
        raise HostError(
            f"The data directory {layout.root} belongs to a standalone server or a worker. "
            "The replicas need a separate one, which they all share."
        )
    with bind_front_end(settings) as listeners:
        webhook_sender = E2bWebhookSender(settings, listeners.api_port)
        _create_shared_directories_and_drop_root(settings)
        with tracing.traced(settings, "api"), suppress(asyncio.CancelledError):
            uvloop.run(_serve(settings, credentials, listeners, webhook_sender, accept_loss, on_ready))


def _create_shared_directories_and_drop_root(settings: Settings) -> None:
    shared_directories = [settings.data_dir, settings.volumes]
    for directory in shared_directories:
        directory.mkdir(parents=True, exist_ok=True)
    if os.geteuid() != 0:
        return
    account = privileges.ensure_account(settings.user)
    for directory in shared_directories:
        os.chown(directory, account.pw_uid, account.pw_gid)
    # Every replica must be able to read the first key, so its file must not belong to whoever ran sudo.
    os.environ.pop("SUDO_UID", None)
    privileges.drop_root(settings.user, shared_directories)


async def _serve(
    settings: Settings,
    credentials: TlsCredentials,
    listeners: Listeners,
    webhook_sender: E2bWebhookSender,
    accept_loss: bool,
    on_ready: Callable[[Endpoint], None],
) -> None:
    layout = Layout(settings.data_dir)
    database = SharedDatabase(settings.database_url or "")
    _cancel_current_task_on_signal()
    endpoint = listeners.endpoint(settings)
    async with AsyncExitStack() as undo:
        undo.push_async_callback(database.close)
        await database.migrate()
        replica = await undo.enter_async_context(registered_replica(database))

        controllers = Controllers()
        undo.push_async_callback(controllers.stop)
        controllers.run_until_done("watch for being fenced", lambda: _exit_when_fenced(database))

        # Replicas that start together must not each create the cluster's id and keys.
        async with replica.lock("start"):
            cluster_id = await _open_cluster(layout, ReplicaStore(database), accept_loss)
            certificate = tls.server_certificate(settings, layout, endpoint)
            endpoint.trust_bundle = certificate.trust_bundle
            files.write_if_changed(layout.endpoint_file, endpoint.model_dump_json())
            join_reply = JoinReply(
                cluster_id=cluster_id,
                lease_seconds=settings.lease_seconds,
                egress_authority=tls.egress_certificate_authority(layout),
                endpoint=endpoint.model_dump_json(),
            )
            first_key = data_directory.ensure_first_key(layout)

        engine = ClusterEngine(settings, database, replica, credentials, join_reply, sandbox_env, webhook_sender)
        undo.push_async_callback(engine.close)
        await engine.teams.accept_first_key(*first_key)

        served = ServedCertificate(certificate.pem)
        await undo.enter_async_context(CertificateWatcher(certificate.source, served.pem, served.replace).watching())
        async with serve_front_end(engine, settings, endpoint.domain, served, listeners, credentials):
            await engine.start()
            log.info("Hullbox is serving %s as replica %s", endpoint.url, replica.name)
            process.notify_systemd_ready()
            on_ready(endpoint)
            await asyncio.Future()


def _cancel_current_task_on_signal() -> None:
    """Make SIGINT and SIGTERM cancel the current task. A second signal does not interrupt its clean-up."""
    task = asyncio.current_task()
    assert task

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, cancel_once)


async def _open_cluster(layout: Layout, store: ReplicaStore, accept_loss: bool) -> str:
    """Check that the database and the shared directory belong together, and create what is new.

    Return the cluster's id. With another cluster's database, the engine would delete everything in the bucket.
    """
    cluster_id = await store.cluster_id()
    membership = Membership.of(layout)
    if membership and membership.cluster_id != cluster_id:
        raise HostError(
            f"The database that database_url names is not that of the cluster whose files are in {layout.root}. "
            "Name the right database, or restore it. A new cluster needs an empty data directory."
        )
    if not membership and await store.has_teams():
        if cluster_id is None:
            raise HostError(
                "The database that database_url names belongs to a standalone server. "
                "Run `hullbox cluster move` to move that server into a cluster."
            )
        if not accept_loss:
            raise HostError(
                f"{layout.root} lacks the cluster's keys. Every replica must share one data directory. "
                "To start with new keys and lose every credential, pass --accept-loss."
            )
    cluster_id = cluster_id or await store.create_cluster()
    data_directory.ensure_format(layout)
    for directory in (layout.keys, layout.uploads):
        directory.mkdir(mode=0o700, exist_ok=True)
    files.write_if_changed(layout.cluster_file, Membership(cluster_id=cluster_id).model_dump_json())
    return cluster_id


async def _exit_when_fenced(database: SharedDatabase) -> None:
    """End the process once it has been fenced. It skips all clean-up, since other replicas hold its locks by now."""
    await database.is_fenced.wait()
    log.error("The other replicas have given this one up for dead. It stops, to be started again.")
    os._exit(1)
