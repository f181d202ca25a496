"""A TCP connection to a guest on another machine, as an asyncio transport over one gRPC call.

Neither side takes a packet before it has got rid of the last, so gRPC's flow control reaches from end to end.
"""

import asyncio
from contextlib import suppress

import grpc

from hullbox.domain.errors import HullboxError, SandboxNotFoundError, UnavailableError
from hullbox.rpc import wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc

PACKET_BYTES = 256 * 1024
_OPEN_TIMEOUT_SECONDS = 60
_LINGER_SECONDS = 30
_BROKEN = (grpc.aio.AioRpcError, asyncio.InvalidStateError)
_pumps: set[asyncio.Task[None]] = set()


class Tunnel(asyncio.Transport):
    def __init__(self, stub: "cluster_pb2_grpc.RelayAsyncStub", sandbox_id: str) -> None:
        super().__init__({"close_gently": self._close_gently, "start_tls": self._start_tls})
        self._call = stub.Tunnel()
        self._sandbox_id = sandbox_id
        self._protocol: asyncio.Protocol | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._unsent = bytearray()
        self._limit = PACKET_BYTES
        self._has_work, self._may_read, self._tls_answered = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_full = self._is_at_end = self._is_gentle = self._is_closing = False

    async def open(self) -> "Tunnel":
        """Returns if the sandbox runs there."""
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
                await self._ask(pb.Packet(sandbox_id=self._sandbox_id))
        except TimeoutError:
            raise UnavailableError("The worker is not answering. Try again shortly.") from None
        return self

    async def connect(self, port: int, protocol: asyncio.Protocol) -> asyncio.Transport:
        await self._ask(pb.Packet(port=port))
        self._protocol = protocol
        self._may_read.set()
        protocol.connection_made(self)
        self._tasks = [asyncio.create_task(pump) for pump in (self._send(protocol), self._receive(protocol))]
        for task in self._tasks:
            _pumps.add(task)
            task.add_done_callback(_pumps.discard)
        return self

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._protocol and not self._tasks[0].done():
            self._unsent += data
            self._has_work.set()
            if len(self._unsent) > self._limit and not self._is_full:
                self._is_full = True
                self._protocol.pause_writing()

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._is_at_end = True
        self._has_work.set()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._limit = PACKET_BYTES if high is None else high

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._is_gentle and not self._is_closing:
            self._has_work.set()
            self._may_read.set()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._cancel)
        elif not self._is_gentle:
            self._cancel()
        self._lose(None)

    def _close_gently(self) -> None:
        self._is_gentle = True

    async def _start_tls(self) -> None:
        """Nothing is on its way in either direction."""
        with suppress(*_BROKEN):
            await self._call.write(pb.Packet(starts_tls=True))
        await self._tls_answered.wait()
        if self._is_closing:
            raise ConnectionResetError

    def _cancel(self) -> None:
        self._call.cancel()
        for task in self._tasks:
            task.cancel()

    def _lose(self, error: Exception | None) -> None:
        self._is_closing = True
        self._tls_answered.set()
        if protocol := self._protocol:
            self._protocol = None
            asyncio.get_running_loop().call_soon(protocol.connection_lost, error)

    async def _ask(self, packet: pb.Packet) -> None:
        def error_of(failure: grpc.aio.AioRpcError) -> HullboxError:
            is_missing = failure.code() == grpc.StatusCode.NOT_FOUND
            return SandboxNotFoundError(self._sandbox_id) if is_missing else wire.error_from(failure)

        try:
            with wire.translated(error_of):
                with suppress(asyncio.InvalidStateError):  # The call has ended, and reading says why.
                    await self._call.write(packet)
                if not isinstance(await self._call.read(), pb.Packet):
                    raise ConnectionRefusedError
        except BaseException:
            self._call.cancel()
            raise

    async def _send(self, protocol: asyncio.Protocol) -> None:
        def resume() -> None:
            if self._is_full and len(self._unsent) <= self._limit and self._protocol:
                self._is_full = False
                protocol.resume_writing()

        with suppress(*_BROKEN):
            while not self._is_closing or self._unsent:
                if self._unsent:
                    await self._call.write(pb.Packet(data=(data := bytes(self._unsent[:PACKET_BYTES]))))
                    del self._unsent[: len(data)]
                    resume()
                elif self._is_at_end:
                    self._is_at_end = False
                    await self._call.write(pb.Packet(is_end=True))
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
            await self._call.write(pb.Packet(is_gentle=True))
        # What the guest said before it hung up is still to be read, and the loss comes after that.
        self._unsent.clear()
        resume()

    async def _receive(self, protocol: asyncio.Protocol) -> None:
        has_ended = False
        try:
            with suppress(*_BROKEN):
                while await self._may_read.wait() and isinstance(packet := await self._call.read(), pb.Packet):
                    has_ended |= packet.is_end
                    if packet.starts_tls:
                        self._tls_answered.set()
                    elif self._protocol:
                        protocol.eof_received() if packet.is_end else protocol.data_received(packet.data)
        finally:  # Closing the channel cancels this.
            self._lose(None if has_ended else ConnectionResetError())
            self._cancel()
