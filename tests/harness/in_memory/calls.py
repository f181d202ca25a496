"""Follows each gRPC call from its caller to its handler and back, so that the clock waits for messages in transit."""

import asyncio
import itertools
from contextlib import contextmanager, suppress
from unittest import mock

import grpc

_ID_HEADER = "test-call-id"


class Call:
    """One call that its caller has not finished with."""

    def __init__(self, call_id):
        self.id = call_id
        self.is_awaited = True
        self.is_in_handler = False
        self.unread_replies = 0
        self.dropped = asyncio.get_running_loop().create_future()
        """This is done when the call's connection is to count as broken."""

    @property
    def is_in_transit(self):
        return self.is_awaited and (self.unread_replies > 0 or not self.is_in_handler)


class CallTracker:
    """Knows the calls of every channel that is opened inside `tracking`, and can break them all."""

    def __init__(self):
        self.is_cut_off = False
        """While this is set, no call reaches a handler. Any thread may set it."""
        self._calls = {}
        self._ids = map(str, itertools.count())

    @contextmanager
    def tracking(self):
        def open_channel(*arguments, interceptors=(), **options):
            ours = [_UnaryInterceptor(self), _StreamInterceptor(self)]
            return real_open_channel(*arguments, interceptors=[*interceptors, *ours], **options)

        real_open_channel = grpc.aio.insecure_channel
        with mock.patch.object(grpc.aio, "insecure_channel", open_channel):
            yield

    def any_in_transit(self):
        return any(call.is_in_transit for call in self._calls.values())

    def drop_all(self):
        for call in self._calls.values():
            if not call.dropped.done():
                call.dropped.set_result(None)

    @contextmanager
    def making(self, details):
        """Register a call on the caller's side. Yield it, and the details that name it to its handler."""
        call = Call(next(self._ids))
        self._calls[call.id] = call
        try:
            yield call, details._replace(metadata=grpc.aio.Metadata(*details.metadata or (), (_ID_HEADER, call.id)))
        finally:
            del self._calls[call.id]

    def arriving(self, context):
        """Return the call that has reached a handler, or None if its caller has gone or is cut off."""
        return None if self.is_cut_off else self._calls.get(dict(context.invocation_metadata())[_ID_HEADER])


class _UnaryInterceptor(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self, tracker):
        self._tracker = tracker

    async def intercept_unary_unary(self, continuation, client_call_details, request):
        with self._tracker.making(client_call_details) as (_, details):
            rpc = await continuation(details, request)
            with suppress(grpc.aio.AioRpcError):  # The caller gets it from the result.
                await rpc
            return rpc


class _StreamInterceptor(grpc.aio.UnaryStreamClientInterceptor):
    def __init__(self, tracker):
        self._tracker = tracker

    async def intercept_unary_stream(self, continuation, client_call_details, request):
        async def replies():
            with self._tracker.making(client_call_details) as (call, details):
                rpc = await continuation(details, request)
                yield  # This first step only starts the call.
                async for reply in rpc:
                    call.unread_replies -= 1
                    call.is_awaited = False
                    yield reply
                    call.is_awaited = True

        stream = replies()
        await anext(stream)
        return stream
