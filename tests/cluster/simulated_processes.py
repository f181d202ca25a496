"""Runs the processes of the simulation in `creates`: real front ends, and the in-memory worker and gateway.

Each public function is the whole life of one process, which serves until it is killed.
"""

import asyncio
import gc
import multiprocessing
import socket
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import grpc
import uvloop

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.keys import hash_api_key, hint_of
from hullbox.e2b.rest.schemas import sandbox_env
from hullbox.engine.cluster import engine as cluster_engine
from hullbox.engine.local import LocalEngine
from hullbox.host import linux
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.generated import cluster_pb2, cluster_pb2_grpc, gateway_pb2_grpc, worker_pb2, worker_pb2_grpc
from hullbox.server.front_end import serve_front_end
from hullbox.server.listeners import Listeners
from hullbox.server.tls_reload import ServedCertificate
from hullbox.siblings.calls import Siblings
from hullbox.siblings.mailbox import Mailbox, MailboxAddress
from hullbox.store.cluster.database import SharedDatabase
from tests.harness.in_memory.calls import Call
from tests.harness.in_memory.gateway import InMemoryGateway
from tests.harness.in_memory.receivers import InMemoryReceivers
from tests.harness.in_memory.worker import InMemoryWorker

_MAX_SANDBOXES = 1_000_000
_RENEWAL_INTERVAL_SECONDS = 10


@dataclass(frozen=True)
class Installation:
    """Holds what all the processes of one simulated installation share."""

    directory: Path
    key: str
    database_url: str | None
    """With a URL, the installation is a cluster. Without one, it is a single machine on SQLite."""

    def settings(self, **values):
        """Return the default settings with these changes, whatever the environment says."""
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        defaults["gateway_processes"] = 1  # There is one in-memory gateway, however many cores the machine has.
        values |= {"data_dir": self.directory, "database_url": self.database_url}
        return Settings.model_construct(**defaults | values)

    def create_files(self):
        """Make the directories, and one self-signed certificate that serves for both roles of a cluster."""
        for directory in Layout(self.directory).service_directories:
            directory.mkdir(parents=True)
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=simulation -keyout tls.key -out tls.crt -addext"
        names = f"subjectAltName=DNS:{mutual_tls.API},DNS:{mutual_tls.WORKER}"
        subprocess.run([*command.split(), names], cwd=self.directory, check=True, capture_output=True)
        (self.directory / "ca.crt").symlink_to("tls.crt")

    @property
    def credentials(self):
        return mutual_tls.TlsCredentials.read(self.directory)


class _UntrackedCalls:
    """Lets every call reach its handler, since no test's clock has to wait for the calls here."""

    def arriving(self, context):
        return Call("")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_worker(installation, replica_address):
    """Serve as the worker and the gateway. In a cluster, join through the replica at that address."""
    _run(installation, _serve_worker(installation, replica_address))


def run_front_end(installation, listener, cluster_address, number, mailbox_sockets):
    """Serve the APIs on the listening socket, as a replica or as a single machine's front end with that number."""
    descriptors = [one.detach() for one in mailbox_sockets]
    mailbox = Mailbox(MailboxAddress(number, descriptors[0], tuple(descriptors[1:]))) if descriptors else None
    _run(installation, _serve_front_end(installation, listener, cluster_address, mailbox))


def _run(installation, coroutine):
    linux.die_with_parent(multiprocessing.parent_process().pid)
    gc.freeze()  # The server's processes do this too, after their imports.
    with mock.patch.object(Layout, "runtime", installation.directory):
        uvloop.run(coroutine)


async def _serve_worker(installation, replica_address):
    worker = InMemoryWorker(_UntrackedCalls(), _MAX_SANDBOXES)
    gateway = InMemoryGateway(_UntrackedCalls(), worker)
    if installation.database_url:
        credentials = installation.credentials
        address = free_address()
        server = credentials.server(address)
    else:
        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS)
        layout = Layout(installation.directory)
        for path in (layout.worker_socket, layout.gateway_socket):
            path.parent.mkdir(exist_ok=True)
            server.add_insecure_port(f"unix:{path}")
    worker_pb2_grpc.add_WorkerServicer_to_server(worker, server)
    gateway_pb2_grpc.add_GatewayServicer_to_server(gateway, server)
    await server.start()
    if installation.database_url:
        await _keep_lease(cluster_pb2_grpc.ClusterStub(credentials.channel(replica_address, mutual_tls.API)), address)
    await server.wait_for_termination()


async def _keep_lease(cluster, address):
    joined = await cluster.Join(cluster_pb2.JoinRequest(name="in-memory", address=address), wait_for_ready=True)
    status = worker_pb2.StatusReply(vm_limit=_MAX_SANDBOXES, memory_limit_mib=1024 * _MAX_SANDBOXES, has_disk_room=True)
    description = worker_pb2.DescribeReply(lineage="first", fit="in-memory")
    while True:
        reply = await cluster.Renew(
            cluster_pb2.RenewRequest(lease=joined.lease, description=description, status=status)
        )
        await asyncio.sleep(_RENEWAL_INTERVAL_SECONDS if reply.is_prepared else 0.2)


async def _serve_front_end(installation, listener, cluster_address, mailbox):
    role = "api" if installation.database_url else Settings.model_fields["role"].default
    settings = installation.settings(role=role, cluster_listen=cluster_address)
    listeners = Listeners(api=[listener], metrics=[])
    endpoint = listeners.endpoint(settings)
    if installation.database_url:
        opening = _open_replica(installation, settings, endpoint)
    else:
        opening = LocalEngine.open(settings, endpoint, sandbox_env, InMemoryReceivers(), Siblings(mailbox, "run"))
    certificate = ServedCertificate(installation.credentials.key + installation.credentials.certificate)
    async with opening as engine:
        await engine.teams.accept_first_key(hash_api_key(installation.key), hint_of(installation.key))
        async with serve_front_end(engine, settings, endpoint.domain, certificate, listeners):
            await engine.start()
            await asyncio.Future()


@asynccontextmanager
async def _open_replica(installation, settings, endpoint):
    database = SharedDatabase(installation.database_url)
    await database.migrate()
    join_reply = cluster_pb2.JoinReply(lease_seconds=settings.lease_seconds, endpoint=endpoint.model_dump_json())
    credentials = installation.credentials
    empty_bucket = mock.Mock(keys=lambda prefix: [])  # A create from a built-in template does not use it.
    async with cluster_engine.registered_replica(database) as coordinator:
        with mock.patch.object(cluster_engine, "Bucket", return_value=empty_bucket):
            engine = cluster_engine.ClusterEngine(
                settings, database, coordinator, credentials, join_reply, sandbox_env, InMemoryReceivers()
            )
        yield engine
