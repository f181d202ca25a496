"""Reads and writes the frames of one HTTP/2 connection, and does its flow control.

A stream's data is acknowledged only once it has been forwarded, so the stream's window bounds what is buffered. The
connection's window is refilled at once, so that a stalled stream holds up no other. That stops while the sandbox as a
whole has too much buffered.
"""

import asyncio
from contextlib import suppress
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame

from hullbox.gateway.policy.enforcer import PolicyEnforcer
from hullbox.gateway.proxy.connection import MAX_HEADER_BYTES
from hullbox.gateway.proxy.http2 import fields
from hullbox.gateway.proxy.http2.inbox import Inbox
from hullbox.gateway.proxy.sockets import READ_BYTES, Stream
from hullbox.http_proxy.headers import Headers
from hullbox.http_proxy.streams import write

MAX_STREAMS = 100
_STREAM_WINDOW_BYTES = 512 * 1024
_CONNECTION_WINDOW_BYTES = 2 * 1024 * 1024
_MAX_SANDBOX_BUFFERED_BYTES = 64 * 1024 * 1024
_MAX_UNSENT_BYTES = 1024 * 1024
_MAX_HEADER_BLOCKS = 100
_HEADER_EVENTS = (events.ResponseReceived, events.InformationalResponseReceived, events.TrailersReceived)


class _GracefulH2Connection(H2Connection):
    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[events.Event]]:
        """h2 would refuse every later frame, though a GOAWAY lets the streams that are under way finish."""
        event = events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


def _open_h2_connection(we_are_client: bool) -> H2Connection:
    # `fields` checks the headers instead, since h2 would end the whole connection for one bad stream.
    configuration = H2Configuration(
        client_side=we_are_client,
        validate_inbound_headers=False,
        validate_outbound_headers=False,
        normalize_inbound_headers=False,
        normalize_outbound_headers=False,
    )
    connection = _GracefulH2Connection(configuration)
    connection.local_settings = Settings(
        we_are_client,
        {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
            SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
        },
    )
    connection.decoder.max_header_list_size = MAX_HEADER_BYTES
    connection.initiate_connection()
    connection.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)
    return connection


class Http2Peer:
    """Speaks HTTP/2 with the guest or with the server."""

    def __init__(self, stream: Stream, enforcer: PolicyEnforcer, *, we_are_client: bool) -> None:
        self.h2 = _open_h2_connection(we_are_client)
        self.inboxes: dict[int, Inbox] = {}
        self.is_going_away = False
        """The peer takes no new streams."""
        self.may_have_room = asyncio.Event()
        """This is set whenever a window may have grown, or a stream may have ended."""
        self._reader = stream.reader
        self._writer = stream.writer
        self._enforcer = enforcer
        self._buffered_bytes = 0
        self._used_window_bytes = 0
        self._is_closed = False
        self._flush()

    async def receive(self) -> list[events.Event] | None:
        """Read from the connection, and return the events, or None at its end."""
        # Only a peer that reads nothing gets this far behind, as in a flood of pings.
        if self._writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            await self._writer.drain()
        data = await self._reader.read(READ_BYTES)
        if not data:
            return None
        try:
            return self.h2.receive_data(data)
        finally:
            self._flush()
            self.may_have_room.set()

    def deliver(self, event: events.Event) -> None:
        """Put an event in the inbox of its stream. One that has no inbox is dropped."""
        stream_id = getattr(event, "stream_id", 0)
        inbox = self.inboxes.get(stream_id)
        if isinstance(event, events.DataReceived):
            kept_bytes = len(event.data) if inbox else 0
            self._used_window_bytes += event.flow_controlled_length
            self._count_buffered(event.flow_controlled_length)
            self.acknowledge(stream_id, event.flow_controlled_length - kept_bytes)  # That is padding, or dropped.
            if inbox and kept_bytes:
                inbox.put(bytearray(event.data))
        elif inbox is None:
            return
        elif isinstance(event, _HEADER_EVENTS):
            inbox.header_blocks += 1
            if inbox.header_blocks > _MAX_HEADER_BLOCKS:
                raise ConnectionResetError
            inbox.put(fields.from_h2(event.headers))
        elif isinstance(event, events.StreamEnded):
            inbox.put(None)
        elif isinstance(event, events.StreamReset):
            inbox.on_reset(event.error_code)

    def acknowledge(self, stream_id: int, byte_count: int) -> None:
        """Let the peer send more, since that many of the stream's bytes are no longer buffered."""
        self._count_buffered(-byte_count)
        if byte_count:
            with suppress(H2Error, KeyError):  # The stream has ended.
                self.h2.increment_flow_control_window(byte_count, stream_id)
        sandbox_is_full = self._enforcer.http2_buffered_bytes > _MAX_SANDBOX_BUFFERED_BYTES
        withheld_bytes = self._buffered_bytes if sandbox_is_full else 0
        refill_bytes = self._used_window_bytes - withheld_bytes
        if refill_bytes >= READ_BYTES:
            self.h2.increment_flow_control_window(refill_bytes)
            self._used_window_bytes = withheld_bytes
        self._flush()

    def send_headers(self, stream_id: int, headers: Headers, *, end: bool) -> None:
        self.h2.send_headers(stream_id, headers, end_stream=end)
        self._flush()

    async def send_data(self, stream_id: int, data: bytes, *, end: bool = False) -> None:
        while data:
            room = min(self.h2.local_flow_control_window(stream_id), self.h2.max_outbound_frame_size)
            if room <= 0:
                await self.wait_for_room()
                continue
            self.h2.send_data(stream_id, data[:room])
            data = data[room:]
            self._flush()
            await self._writer.drain()
        if end:
            self.h2.end_stream(stream_id)
            self._flush()

    def send_goaway(self) -> None:
        """Tell the peer to open no more streams. This bypasses h2, which would also end those that are open."""
        write(self._writer, GoAwayFrame(last_stream_id=self.h2.highest_inbound_stream_id).serialize())

    async def wait_for_room(self) -> None:
        self.may_have_room.clear()
        await self.may_have_room.wait()

    def close_stream(self, stream_id: int, error_code: int) -> None:
        """Reset the stream unless it has ended, and give back the window of whatever was never forwarded."""
        inbox = self.inboxes.pop(stream_id, None)
        with suppress(H2Error, KeyError, OSError):
            self.acknowledge(stream_id, inbox.data_bytes if inbox else 0)
            self.h2.reset_stream(stream_id, error_code)
        with suppress(OSError):
            self._flush()
        self.may_have_room.set()

    def close(self) -> None:
        """Stop counting this connection's buffers against the sandbox, even for streams that are still closing."""
        self._enforcer.http2_buffered_bytes -= self._buffered_bytes
        self._is_closed = True

    def _count_buffered(self, byte_count: int) -> None:
        self._buffered_bytes += byte_count
        if not self._is_closed:
            self._enforcer.http2_buffered_bytes += byte_count

    def _flush(self) -> None:
        data = self.h2.data_to_send()
        if data:
            write(self._writer, data)
