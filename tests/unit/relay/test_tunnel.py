"""Sends bytes through a real tunnel, relay service and socket hand-off. The guest is one end of a socket pair."""

import asyncio
import random
import socket
from contextlib import AsyncExitStack, asynccontextmanager, closing
from types import SimpleNamespace
from unittest import mock

import grpc
import pytest

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.relay import service
from hullbox.rpc import handoff, wire
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.rpc.tunnel import PACKET_BYTES, Tunnel
from tests.harness.asynchronous import entered

DATA = random.Random(0).randbytes(5 * PACKET_BYTES + 1)


class ConnectedDialer:
    """Stands in for `Dialer` where the socket that is handed off is connected already."""

    def __init__(self, take_socket, timeout_seconds):
        self._take_socket = take_socket

    @asynccontextmanager
    async def connect(self, port):
        reader, writer = await asyncio.open_connection(sock=await self._take_socket())
        reader.was_reset = False
        with closing(writer):
            yield SimpleNamespace(reader=reader, writer=writer, close_gently=lambda: None)


@asynccontextmanager
async def serve_relay(directory):
    guest_end, host_end = socket.socketpair()

    def make_sockets(sandbox_id):
        if sandbox_id == "frozen":
            raise UnavailableError("It is frozen")
        if sandbox_id != "running":
            raise SandboxNotFoundError(sandbox_id)
        return [host_end]

    async with AsyncExitStack() as undo:
        undo.enter_context(host_end)
        await undo.enter_async_context(handoff.serve(directory / "handoff", make_sockets))
        client = undo.enter_context(closing(handoff.HandoffClient(directory / "handoff")))
        server = grpc.aio.server()
        cluster_pb2_grpc.add_RelayServicer_to_server(service.RelayService(client, mock.AsyncMock()), server)
        server.add_insecure_port(f"unix:{directory / 'relay'}")
        await server.start()
        undo.push_async_callback(server.stop, None)
        channel = await undo.enter_async_context(wire.local_channel(directory / "relay"))
        guest_reader, guest_writer = await asyncio.open_connection(sock=guest_end)
        undo.callback(guest_writer.close)
        yield SimpleNamespace(
            stub=cluster_pb2_grpc.RelayStub(channel), guest_reader=guest_reader, guest_writer=guest_writer
        )


@pytest.fixture
def relay(runner, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(service, "Dialer", ConnectedDialer)
    with entered(runner, serve_relay(tmp_path_factory.mktemp("rpc"))) as relay:
        yield relay


async def connect(relay):
    tunnel = await Tunnel(relay.stub, "running").open()
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport = await tunnel.connect(80, protocol)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def test_each_side_can_end_its_data_and_still_receive(relay):
    reader, writer = await connect(relay)
    writer.write(DATA)
    writer.write_eof()
    assert await relay.guest_reader.read() == DATA
    await writer.drain()
    relay.guest_writer.write(DATA[::-1])
    relay.guest_writer.write_eof()
    assert await reader.read() == DATA[::-1]
    writer.close()


async def test_a_gentle_close_delivers_what_is_left(relay):
    _, writer = await connect(relay)
    writer.write(DATA)
    writer.get_extra_info("close_gently")()
    writer.close()
    assert await relay.guest_reader.read() == DATA


@pytest.mark.parametrize(("sandbox_id", "error"), [("elsewhere", SandboxNotFoundError), ("frozen", UnavailableError)])
async def test_the_workers_refusal_reaches_the_replica(relay, sandbox_id, error):
    with pytest.raises(error, match=sandbox_id):
        await Tunnel(relay.stub, sandbox_id).open()
