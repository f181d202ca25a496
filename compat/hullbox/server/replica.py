"""`hullbox serve --role api`: one process, with no root and nothing of its own on disk."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace

import click
import uvloop

from hullbox.cli.local.env import export_lines, key_of
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.e2b.rest.schemas import sandbox_env
from hullbox.engine.cluster.engine import ClusterEngine, registered_replica
from hullbox.host import certificates, files, privileges
from hullbox.rpc.generated.cluster_pb2 import JoinReply
from hullbox.rpc.mutual_tls import TlsCredentials
from hullbox.server import data_directory, logs, tls
from hullbox.server.front_end import fronting
from hullbox.server.standalone import allow_many_files, bind_metrics, tell_systemd
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.replicas import ReplicaStore
from hullbox.web import listener

log = logging.getLogger(__name__)


def replica_command(settings: Settings, *, print_env: bool, accept_loss: bool) -> None:
    logs.configure(settings, "api")
    settings.require("The role api", "database_url", "cluster_tls_dir", "s3_url", "volumes_dir")
    assert settings.cluster_tls_dir
    allow_many_files()
    papers = TlsCredentials.read(settings.cluster_tls_dir)
    if (layout := Layout(settings.data_dir)).state.exists() or layout.lease_file.exists():
        raise HostError(f"{layout.root} is one machine's or a worker's. The replicas share a directory of their own.")
    with ExitStack() as undo:
        listeners = [undo.enter_context(bound) for bound in listener.bind(settings.address)]
        metrics = [undo.enter_context(bound) for bound in bind_metrics(settings)]
        for folder in (shared := [settings.data_dir, settings.volumes]):
            folder.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:
            account = privileges.ensure_account(settings.user)
            for folder in shared:
                os.chown(folder, account.pw_uid, account.pw_gid)
            os.environ.pop("SUDO_UID", None)  # Every replica must read the first key.
            privileges.drop_root(settings.user, shared)
        with suppress(asyncio.CancelledError):
            uvloop.run(_serve(settings, papers, listeners, metrics, print_env, accept_loss))


async def _serve(
    settings: Settings,
    papers: TlsCredentials,
    listeners: Sequence[socket.socket],
    metrics: Sequence[socket.socket],
    print_env: bool,
    accept_loss: bool,
) -> None:
    layout, database, task = (
        Layout(settings.data_dir),
        SharedDatabase(settings.database_url or ""),
        asyncio.current_task(),
    )
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    endpoint = Endpoint.of(replace(settings.address, port=listeners[0].getsockname()[1]), settings.public_url)
    async with AsyncExitStack() as undo:
        undo.push_async_callback(database.close)
        await database.migrate()
        replica = await undo.enter_async_context(registered_replica(database))
        undo.callback(asyncio.create_task(_exit_when_fenced(database)).cancel)
        async with replica.lock("start"):
            cluster_id = await _furnish(layout, ReplicaStore(database), accept_loss)
            tls_pem, endpoint.trust_bundle = tls.prepare(settings, layout, endpoint)
            files.write_if_changed(layout.endpoint_file, endpoint.model_dump_json())
            welcome = JoinReply(
                cluster_id=cluster_id,
                lease_seconds=settings.lease_seconds,
                egress_authority=tls.egress_authority(layout),
                endpoint=endpoint.model_dump_json(),
            )
            first_key = data_directory.first_key(layout)
        engine = ClusterEngine(settings, database, replica, papers, welcome, sandbox_env)
        undo.push_async_callback(engine.close)
        await engine.teams.accept_first_key(*first_key)
        async with fronting(
            engine, settings, endpoint.domain, certificates.server_context(tls_pem), listeners, metrics
        ):
            await engine.start()
            log.info("Hullbox is serving %s as replica %s", endpoint.url, replica.name)
            tell_systemd("READY=1")
            if print_env:
                click.echo(export_lines(endpoint, key_of(settings)))
            await asyncio.Future()


async def _furnish(layout: Layout, store: ReplicaStore, accept_loss: bool) -> str:
    """Returns the cluster's id. With another's database, we would delete everything in the bucket."""
    cluster_id, membership = await store.cluster_id(), Membership.of(layout)
    if membership and membership.cluster_id != cluster_id:
        raise HostError(
            f"The database that database_url names is not that of the cluster whose files are in {layout.root}. "
            "Name the right one, or restore it. A new cluster needs an empty directory."
        )
    if not membership and await store.is_used():
        if cluster_id is None:
            raise HostError("The database is one machine's. `hullbox cluster move` makes it a cluster's.")
        if not accept_loss:
            raise HostError(
                f"{layout.root} lacks the cluster's keys. Every replica must share one directory. "
                "To start with new keys and lose every credential, pass --accept-loss."
            )
    cluster_id = cluster_id or await store.found_cluster()
    data_directory.ensure_format(layout)
    for folder in (layout.keys, layout.uploads):
        folder.mkdir(mode=0o700, exist_ok=True)
    files.write_if_changed(layout.cluster_file, Membership(cluster_id=cluster_id).model_dump_json())
    return cluster_id


async def _exit_when_fenced(database: SharedDatabase) -> None:
    """At once, since others hold our locks by now."""
    await database.is_fenced.wait()
    log.error("The other replicas have given this one up for dead. It stops, to be started again.")
    os._exit(1)
