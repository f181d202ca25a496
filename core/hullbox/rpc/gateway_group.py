"""Makes the gateway processes of one machine answer as one gateway.

A sandbox's id decides which process serves it, so any number of callers agree without sharing anything. The processes
keep their audit records and traffic counts in one file, so any of them can hand those over.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import grpc

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.rpc import wire
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated.gateway_pb2_grpc import GatewayStub

if TYPE_CHECKING:
    from hullbox.rpc.generated.gateway_pb2_grpc import GatewayAsyncStub

Reply = TypeVar("Reply")
_SAVE_TIMEOUT_SECONDS = 5


def process_for(sandbox_id: str, process_count: int) -> int:
    """Return the number of the gateway process that serves the sandbox."""
    return int.from_bytes(hashlib.sha256(sandbox_id.encode()).digest()[:8]) % process_count


@asynccontextmanager
async def local_channels(settings: Settings) -> AsyncIterator[list[grpc.aio.Channel]]:
    """Yield a channel to each gateway process of this machine, in the order of their numbers."""
    paths = map(Layout(settings.data_dir).socket_of_gateway, range(settings.gateway_count))
    async with AsyncExitStack() as undo:
        yield [await undo.enter_async_context(wire.local_channel(path)) for path in paths]


class GatewayGroup:
    """Has the calls of a `GatewayStub`, and sends each to the processes that it concerns. It raises gRPC's errors."""

    def __init__(self, channels: Sequence[grpc.aio.Channel]) -> None:
        self._stubs = [GatewayStub(channel) for channel in channels]

    async def Attach(self, request: pb.AttachRequest, *, timeout: float | None, wait_for_ready: bool) -> pb.AttachReply:
        stub = self._stubs[process_for(request.sandbox_id, len(self._stubs))]
        return await stub.Attach(request, timeout=timeout, wait_for_ready=wait_for_ready)

    async def Detach(self, request: pb.DetachRequest, *, timeout: float | None) -> pb.Empty:
        return await self._stubs[process_for(request.sandbox_id, len(self._stubs))].Detach(request, timeout=timeout)

    async def List(self, request: pb.Empty, *, timeout: float | None) -> pb.ListReply:
        replies = [await stub.List(request, timeout=timeout) for stub in self._stubs]
        return pb.ListReply(sandbox_ids=[sandbox_id for reply in replies for sandbox_id in reply.sandbox_ids])

    async def CheckProxy(
        self, request: pb.CheckProxyRequest, *, timeout: float | None, wait_for_ready: bool
    ) -> pb.CheckProxyReply:
        return await self._ask_any([stub.CheckProxy for stub in self._stubs], request, timeout, wait_for_ready)

    async def CheckService(
        self, request: pb.CheckServiceRequest, *, timeout: float | None, wait_for_ready: bool
    ) -> pb.CheckServiceReply:
        return await self._ask_any([stub.CheckService for stub in self._stubs], request, timeout, wait_for_ready)

    async def Collect(self, request: pb.CollectRequest, *, timeout: float | None) -> pb.CollectReply:
        if request.with_summaries:
            await self._save_everywhere(pb.SaveRequest(summaries=True))
        return await self._ask_any([stub.Collect for stub in self._stubs], request, timeout, wait_for_ready=False)

    async def CollectTraffic(
        self, request: pb.CollectTrafficRequest, *, timeout: float | None
    ) -> pb.CollectTrafficReply:
        if request.up_to_now:
            await self._save_everywhere(pb.SaveRequest(traffic=True))
        methods = [stub.CollectTraffic for stub in self._stubs]
        return await self._ask_any(methods, request, timeout, wait_for_ready=False)

    async def notifications(self) -> AsyncGenerator[pb.Empty]:
        """Do what `Watch` does: yield once all processes are up, and then when any has news. Raise if one goes down."""
        up: set[GatewayAsyncStub] = set()
        has_changed = asyncio.Event()

        async def watch(stub: "GatewayAsyncStub") -> None:
            try:
                async with aclosing(wire.stream_replies(stub.Watch(pb.Empty(), wait_for_ready=True))) as replies:
                    async for _ in replies:
                        up.add(stub)
                        has_changed.set()
            finally:
                has_changed.set()

        watchers = [asyncio.create_task(watch(stub)) for stub in self._stubs]
        try:
            while True:
                await has_changed.wait()
                has_changed.clear()
                for watcher in watchers:
                    if watcher.done():
                        watcher.result()
                        return
                if len(up) == len(self._stubs):
                    yield pb.Empty()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)

    async def _save_everywhere(self, request: pb.SaveRequest) -> None:
        """Have every process store what it is still counting. One that is down must not hold up the others' records."""

        async def save(stub: "GatewayAsyncStub") -> None:
            with suppress(grpc.aio.AioRpcError):
                await stub.Save(request, timeout=_SAVE_TIMEOUT_SECONDS)

        await asyncio.gather(*map(save, self._stubs))

    async def _ask_any(
        self,
        methods: Sequence[Callable[..., Awaitable[Reply]]],
        request: object,
        timeout: float | None,
        wait_for_ready: bool,
    ) -> Reply:
        """Return the reply of the first process that is up. Only the last one is waited for."""
        for method in methods[:-1]:
            try:
                return await method(request, timeout=timeout)
            except grpc.aio.AioRpcError as failure:
                if failure.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
        return await methods[-1](request, timeout=timeout, wait_for_ready=wait_for_ready)
