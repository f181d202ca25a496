"""Carries a TCP connection to a guest on another machine over one gRPC call. `hullbox.relay.service` is the far end.

Neither side takes a packet before it has got rid of the last, so gRPC's flow control reaches from end to end.
"""

import asyncio
from contextlib import suppress

import grpc

from hullbox.domain.errors import HullboxError, SandboxNotFoundError, UnavailableError
from hullbox.rpc import wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.tasks.background import BackgroundTasks

PACKET_BYTES = 256 * 1024
_OPEN_TIMEOUT_SECONDS = 60
# After a gentle close, the data that is left has this long to reach the guest.
_LINGER_SECONDS = 30
_CALL_ENDED_ERRORS = (grpc.aio.AioRpcError, asyncio.InvalidStateError)
# The tasks of a tunnel that is closed gently outlive whoever used it, so the module owns them.
_tasks_of_all_tunnels = BackgroundTasks()


class Tunnel(asyncio.Transport):
    """Stands in for a socket to a guest: first call `open`, then `connect`, and then use it as an asyncio transport.

    Closing it resets the connection. `get_extra_info` offers two more functions. After "close_gently", closing delivers
    the data that is left and ends with a FIN. "start_tls" has the relay speak TLS with the guest from then on.
    """

    def __init__(self, stub: "cluster_pb2_grpc.RelayAsyncStub", sandbox_id: str) -> None:
        super().__init__({"close_gently": self._close_gently, "start_tls": self._start_tls})
        self._call = stub.Tunnel()
        self._sandbox_id = sandbox_id
        self._protocol: asyncio.Protocol | None = None
        """This is set from `connect` until the connection is lost."""
        self._sender: asyncio.Task[None] | None = None
        self._receiver: asyncio.Task[None] | None = None
        self._write_buffer = bytearray()
        self._write_buffer_limit = PACKET_BYTES
        self._wake_sender = asyncio.Event()
        self._may_read = asyncio.Event()
        self._tls_answered = asyncio.Event()
        self._is_writing_paused = False
        self._is_eof_pending = False
        self._closes_gently = False
        self._is_closing = False

    async def open(self) -> "Tunnel":
        """Name the sandbox, and return the tunnel if it runs on that worker. If not, raise `SandboxNotFoundError`."""
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
                await self._send_and_await_confirmation(pb.Packet(sandbox_id=self._sandbox_id))
        except TimeoutError:
            raise UnavailableError("The worker is not answering. Try again shortly.") from None
        return self

    async def connect(self, port: int, protocol: asyncio.Protocol) -> asyncio.Transport:
        """Connect to a port of the guest, or raise `ConnectionRefusedError`."""
        await self._send_and_await_confirmation(pb.Packet(port=port))
        self._protocol = protocol
        self._may_read.set()
        protocol.connection_made(self)
        self._sender = _tasks_of_all_tunnels.start(self._send_packets(protocol))
        self._receiver = _tasks_of_all_tunnels.start(self._receive_packets(protocol))
        return self

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._protocol is None or self._sender is None or self._sender.done():
            return
        self._write_buffer += data
        self._wake_sender.set()
        if len(self._write_buffer) > self._write_buffer_limit and not self._is_writing_paused:
            self._is_writing_paused = True
            self._protocol.pause_writing()

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._is_eof_pending = True
        self._wake_sender.set()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._write_buffer_limit = PACKET_BYTES if high is None else high

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if not self._closes_gently:
            self._cancel_call()
        elif not self._is_closing:
            # The sender delivers what is left, and the receiver discards what comes until the relay ends the call.
            self._wake_sender.set()
            self._may_read.set()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._cancel_call)
        self._report_connection_lost(None)

    def _close_gently(self) -> None:
        self._closes_gently = True

    async def _start_tls(self) -> None:
        """Have the relay start TLS with the guest. No data may be on its way in either direction."""
        with suppress(*_CALL_ENDED_ERRORS):
            await self._call.write(pb.Packet(starts_tls=True))
        await self._tls_answered.wait()
        if self._is_closing:
            raise ConnectionResetError

    def _cancel_call(self) -> None:
        self._call.cancel()
        for task in (self._sender, self._receiver):
            if task:
                task.cancel()

    def _report_connection_lost(self, error: Exception | None) -> None:
        self._is_closing = True
        self._tls_answered.set()
        if self._protocol:
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, error)
            self._protocol = None

    async def _send_and_await_confirmation(self, packet: pb.Packet) -> None:
        try:
            with wire.translate_errors(self._error_from):
                with suppress(asyncio.InvalidStateError):  # The call has ended, and reading says why.
                    await self._call.write(packet)
                reply = await self._call.read()
                if not isinstance(reply, pb.Packet):
                    raise ConnectionRefusedError
        except BaseException:
            self._call.cancel()
            raise

    def _error_from(self, failure: grpc.aio.AioRpcError) -> HullboxError:
        if failure.code() == grpc.StatusCode.NOT_FOUND:
            return SandboxNotFoundError(self._sandbox_id)
        return wire.error_from(failure)

    async def _send_packets(self, protocol: asyncio.Protocol) -> None:
        with suppress(*_CALL_ENDED_ERRORS):
            while not self._is_closing or self._write_buffer:
                if self._write_buffer:
                    data = bytes(self._write_buffer[:PACKET_BYTES])
                    await self._call.write(pb.Packet(data=data))
                    del self._write_buffer[: len(data)]
                    self._resume_writing_if_room(protocol)
                elif self._is_eof_pending:
                    self._is_eof_pending = False
                    await self._call.write(pb.Packet(is_end=True))
                else:
                    self._wake_sender.clear()
                    await self._wake_sender.wait()
            # Only a gentle close gets here. Any other cancels this task.
            await self._call.write(pb.Packet(is_gentle=True))
        # What the guest sent before it hung up is still to be read, so the receiver is the one to report the loss.
        self._write_buffer.clear()
        self._resume_writing_if_room(protocol)

    def _resume_writing_if_room(self, protocol: asyncio.Protocol) -> None:
        if self._is_writing_paused and len(self._write_buffer) <= self._write_buffer_limit and self._protocol:
            self._is_writing_paused = False
            protocol.resume_writing()

    async def _receive_packets(self, protocol: asyncio.Protocol) -> None:
        has_received_eof = False
        try:
            with suppress(*_CALL_ENDED_ERRORS):
                while packet := await self._read_packet():
                    if packet.is_end:
                        has_received_eof = True
                    if packet.starts_tls:
                        self._tls_answered.set()
                    elif self._protocol and packet.is_end:
                        protocol.eof_received()
                    elif self._protocol:
                        protocol.data_received(packet.data)
        finally:  # This also runs when the channel is closed, which cancels the read.
            self._report_connection_lost(None if has_received_eof else ConnectionResetError())
            self._cancel_call()

    async def _read_packet(self) -> pb.Packet | None:
        """Return the next packet once reading is not paused, or None at the end of the call."""
        await self._may_read.wait()
        reply = await self._call.read()
        return reply if isinstance(reply, pb.Packet) else None
