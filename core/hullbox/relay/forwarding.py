"""Passes gRPC calls on to another process without reading them."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

import grpc

from hullbox.relay.lease_guard import Context, LeaseGuard
from hullbox.rpc import wire
from hullbox.rpc.interceptors import TRACE_HEADER

# These methods wait for a process that is being restarted, as they do on a single machine.
_METHODS_THAT_WAIT = ("/Watch", "/Attach")


class RpcForwarder(grpc.GenericRpcHandler):
    """Forwards each call to the channel that the start of its method's name selects.

    It treats every reply as a stream. On the wire, a single reply is a stream of one. Of the headers, it passes on
    only the one that continues a trace.
    """

    def __init__(self, channels_by_prefix: Mapping[str, grpc.aio.Channel], lease_guard: LeaseGuard | None) -> None:
        self._channels_by_prefix = channels_by_prefix
        self._lease_guard = lease_guard

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        """Return the handler for a call, or None if its method is not one that is forwarded."""
        method = handler_call_details.method
        channel = self._channel_for(method)
        if channel is None:
            return None

        async def forward(request: bytes, context: Context) -> AsyncIterator[bytes]:
            if self._lease_guard:
                await self._lease_guard.admit(context)
            send: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(method)
            call = send(
                request,
                timeout=context.time_remaining(),
                metadata=tuple(
                    (name, value) for name, value in context.invocation_metadata() or () if name == TRACE_HEADER
                ),
                wait_for_ready=method.endswith(_METHODS_THAT_WAIT),
            )
            try:
                async with aclosing(wire.stream_replies(call)) as replies:
                    async for reply in replies:
                        yield reply
            except grpc.aio.AioRpcError as failure:
                await context.abort(failure.code(), failure.details() or "")

        return grpc.unary_stream_rpc_method_handler(forward)

    def _channel_for(self, method: str) -> grpc.aio.Channel | None:
        for prefix, channel in self._channels_by_prefix.items():
            if method.startswith(prefix):
                return channel
        return None
