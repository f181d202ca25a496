"""What the API's replicas call."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import grpc

from hullbox.agent_client.connection import Connection, Dialer, NotListeningError
from hullbox.domain.errors import HullboxError
from hullbox.host.lease import LeaseFile
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.tunnel import PACKET_BYTES

Context = grpc.aio.ServicerContext[Any, Any]
# These wait for a process that is being started again, as they do on one machine.
_PATIENT = ("/Watch", "/Attach")
_DIAL_SECONDS = 120


class LeaseGuard:
    def __init__(self, number: int, lease: LeaseFile) -> None:
        self._number = number
        self._lease = lease

    async def admit(self, context: Context) -> None:
        await mutual_tls.require_role(context, mutual_tls.API)
        named = [value for name, value in context.invocation_metadata() or () if name == mutual_tls.LEASE_HEADER]
        if named != [str(self._number)] or not self._lease.is_held:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "This worker does not hold that lease")


class RpcForwarder(grpc.GenericRpcHandler):
    """Passes calls on without reading them. On the wire, one reply is a stream of one."""

    def __init__(self, channels: Mapping[str, grpc.aio.Channel], door: LeaseGuard | None) -> None:
        """By the start of the methods' names."""
        self._channels = channels
        self._door = door

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        method = handler_call_details.method
        if (channel := next((one for start, one in self._channels.items() if method.startswith(start)), None)) is None:
            return None

        async def forward(request: bytes, context: Context) -> AsyncIterator[bytes]:
            if self._door:
                await self._door.admit(context)
            onward: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(method)
            call = onward(request, timeout=context.time_remaining(), wait_for_ready=method.endswith(_PATIENT))
            try:
                async with aclosing(wire.follow(call)) as replies:
                    async for reply in replies:
                        yield reply
            except grpc.aio.AioRpcError as failure:
                await context.abort(failure.code(), failure.details() or "")

        return grpc.unary_stream_rpc_method_handler(forward)


class RelayService(cluster_pb2_grpc.RelayServicer):
    def __init__(self, worker: HandoffClient, door: LeaseGuard) -> None:
        self._worker = worker
        self._door = door

    async def Tunnel(self, packets: AsyncIterator[pb.Packet], context: Context) -> None:  # type: ignore[override]
        await self._door.admit(context)
        try:
            with (await self._worker.sockets((await anext(packets)).sandbox_id))[0] as raw:

                async def source() -> socket.socket:
                    return socket.socket(fileno=raw.detach())

                await context.write(pb.Packet())
                async with Dialer(source, _DIAL_SECONDS).connect((await anext(packets)).port) as guest:
                    await context.write(pb.Packet())
                    await _carry(packets, context, guest)
        except (NotListeningError, StopAsyncIteration):
            return
        except HullboxError as error:
            await context.abort(wire.status_of(error), str(error))


async def _carry(packets: AsyncIterator[pb.Packet], context: Context, guest: Connection) -> None:
    async def inward() -> None:
        async for packet in packets:
            if packet.is_gentle:
                return guest.close_gently()
            if packet.starts_tls:
                await guest.start_tls()
                await context.write(packet)
                continue
            with suppress(OSError):  # The other direction reports it, after what the guest had sent.
                if not guest.writer.is_closing():
                    guest.writer.write_eof() if packet.is_end else guest.writer.write(packet.data)
                    await guest.writer.drain()
        return None

    async def outward() -> None:
        while data := await guest.reader.read(PACKET_BYTES):
            await context.write(pb.Packet(data=data))
        if not guest.reader.was_reset:
            await context.write(pb.Packet(is_end=True))
            await asyncio.Future()

    guest.writer.transport.set_write_buffer_limits(0)  # So that a gentle close cuts nothing off.
    directions = [asyncio.create_task(direction) for direction in (inward(), outward())]
    try:
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for direction in directions:
            direction.cancel()
            direction.add_done_callback(lambda done: done.cancelled() or done.exception())
