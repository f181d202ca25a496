"""Carries a replica's TCP connections to guests. `hullbox.rpc.tunnel` is the other end of each."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from hullbox.agent_client.connection import Connection, Dialer, NotListeningError
from hullbox.domain.errors import HullboxError
from hullbox.http_proxy.streams import disable_write_buffer
from hullbox.relay.lease_guard import Context, LeaseGuard
from hullbox.rpc import wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.tunnel import PACKET_BYTES

log = logging.getLogger(__name__)
_CONNECT_TIMEOUT_SECONDS = 120


class RelayService(cluster_pb2_grpc.RelayServicer):
    """Serves the call `Tunnel`, which `proto/cluster.proto` describes."""

    def __init__(self, handoff: HandoffClient, lease_guard: LeaseGuard) -> None:
        self._handoff = handoff
        self._lease_guard = lease_guard

    async def Tunnel(self, packets: AsyncIterator[pb.Packet], context: Context) -> None:  # type: ignore[override]
        await self._lease_guard.admit(context)
        try:
            # The first packet names the sandbox and the second the port. An empty packet confirms each.
            sandbox_id = (await anext(packets)).sandbox_id
            sockets = await self._handoff.sockets(sandbox_id)
            with sockets[0] as guest_socket:

                async def take_socket() -> socket.socket:
                    return socket.socket(fileno=guest_socket.detach())

                await context.write(pb.Packet())
                port = (await anext(packets)).port
                async with Dialer(take_socket, _CONNECT_TIMEOUT_SECONDS).connect(port) as guest:
                    await context.write(pb.Packet())
                    await _copy_both_ways(packets, context, guest)
        except (NotListeningError, StopAsyncIteration):
            return
        except HullboxError as error:
            await context.abort(wire.status_of(error), str(error))


async def _copy_both_ways(packets: AsyncIterator[pb.Packet], context: Context, guest: Connection) -> None:
    """Copy until either direction ends or fails. The end of the call then tells the replica."""
    disable_write_buffer(guest.writer)
    directions = [
        asyncio.create_task(_copy_to_guest(packets, context, guest)),
        asyncio.create_task(_copy_from_guest(context, guest)),
    ]
    try:
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for direction in directions:
            direction.cancel()
            direction.add_done_callback(_log_failure)


async def _copy_to_guest(packets: AsyncIterator[pb.Packet], context: Context, guest: Connection) -> None:
    async for packet in packets:
        if packet.is_gentle:
            guest.close_gently()
            return
        if packet.starts_tls:
            await guest.start_tls()
            await context.write(packet)
        elif not guest.writer.is_closing():
            with suppress(OSError):  # The other direction reports it, after what the guest had sent.
                if packet.is_end:
                    guest.writer.write_eof()
                else:
                    guest.writer.write(packet.data)
                await guest.writer.drain()


async def _copy_from_guest(context: Context, guest: Connection) -> None:
    while data := await guest.reader.read(PACKET_BYTES):
        await context.write(pb.Packet(data=data))
    if not guest.reader.was_reset:
        await context.write(pb.Packet(is_end=True))
        # The guest has closed only its own side, so the other direction decides when the tunnel ends.
        await asyncio.Future()


def _log_failure(direction: asyncio.Task[None]) -> None:
    """Log quietly, since any guest or client can break its own connection."""
    if not direction.cancelled() and direction.exception():
        log.debug("A tunnel to a guest broke: %r", direction.exception())
