"""The engine's handle on a worker."""

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from hullbox.domain.machine import Identity, Machine
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.rpc.handoff import HandoffClient

# The worker bounds each of its own steps. These catch a worker that hangs.
_CHANGE_TIMEOUT_SECONDS = 3600
_QUERY_TIMEOUT_SECONDS = 60


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as failure:
        raise wire.error_from(failure) from failure


class WorkerClient:
    def __init__(self, grpc_socket: Path, handoff_socket: Path) -> None:
        self._channel = grpc.aio.insecure_channel(f"unix:{grpc_socket}", options=wire.CHANNEL_OPTIONS)
        self._stub = worker_pb2_grpc.WorkerStub(self._channel)
        self._handoff = HandoffClient(handoff_socket)

    async def close(self) -> None:
        self._handoff.close()
        await self._channel.close(None)

    async def prepare(self, machine: Machine) -> int:
        """Returns the size of the machine's disk in MiB."""
        request = pb.PrepareRequest(machine=wire.machine_message(machine))
        with _translated():
            return (await self._stub.Prepare(request, timeout=_CHANGE_TIMEOUT_SECONDS)).disk_mib

    async def start(self, sandbox_id: str, machine: Machine, identity: Identity) -> None:
        request = pb.StartRequest(
            sandbox_id=sandbox_id, machine=wire.machine_message(machine), identity=wire.identity_message(identity)
        )
        with _translated():
            await self._stub.Start(request, timeout=_CHANGE_TIMEOUT_SECONDS)

    async def stop(self, sandbox_id: str) -> None:
        with _translated():
            await self._stub.Stop(pb.StopRequest(sandbox_id=sandbox_id), timeout=_CHANGE_TIMEOUT_SECONDS)

    async def sandbox_ids(self) -> set[str]:
        with _translated():
            return set((await self._stub.List(pb.ListRequest(), timeout=_QUERY_TIMEOUT_SECONDS)).sandbox_ids)

    async def watch(self) -> AsyncIterator[None]:
        """Yields when the worker is up, and then whenever it loses a VM. Raises when it goes down."""
        call = self._stub.Watch(pb.WatchRequest(), wait_for_ready=True)
        try:
            with _translated():
                async for _ in call:
                    yield
        finally:
            call.cancel()

    async def tcp_socket(self, sandbox_id: str) -> socket.socket:
        return await self._handoff.tcp_socket(sandbox_id)
