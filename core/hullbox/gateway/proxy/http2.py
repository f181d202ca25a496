"""HTTP/2 from a guest to a server that speaks it too. Each stream is checked, and fails alone.

A stream's data is acknowledged only once it has been passed on, so flow control bounds what is held. The connection's
is acknowledged at once, so that a stalled stream holds up no other, until the sandbox has too much held.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame

from hullbox.gateway.policy import http_requests
from hullbox.gateway.policy.enforcer import PolicyEnforcer
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.proxy import streams
from hullbox.gateway.proxy.connection import MAX_HEADER_BYTES, ProxiedConnection
from hullbox.gateway.proxy.redaction import Headers, SecretRedactor
from hullbox.gateway.proxy.streams import READ_BYTES, Stream

MAX_STREAMS = 100
_STREAM_WINDOW_BYTES = 512 * 1024
_CONNECTION_WINDOW_BYTES = 2 * 1024 * 1024
_MAX_HELD_BYTES = 64 * 1024 * 1024
_MAX_UNSENT_BYTES = 1024 * 1024
_MAX_HEADER_BLOCKS = 100
_REQUEST_FIELDS = [b":authority", b":method", b":path", b":scheme"]


class _Connection(H2Connection):
    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[events.Event]]:
        """h2 would refuse every later frame, though a GOAWAY lets the streams that are under way finish."""
        event = events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class _Inbox:
    """What one side has sent on one stream: header blocks and data, and then None."""

    def __init__(self, on_reset: Callable[[int], None]) -> None:
        self.on_reset = on_reset
        self.items: deque[Headers | bytearray | None] = deque()
        self.arrived = asyncio.Event()
        self.header_blocks = 0
        self.has_ended = False

    def put(self, item: Headers | bytearray | None) -> None:
        if isinstance(item, bytearray) and self.items and isinstance(last := self.items[-1], bytearray):
            last += item
        else:
            self.items.append(item)
        self.has_ended = item is None
        self.arrived.set()

    async def get(self) -> Headers | bytearray | None:
        while not self.items:
            self.arrived.clear()
            await self.arrived.wait()
        return self.items.popleft()

    @property
    def is_at_end(self) -> bool:
        return bool(self.items) and self.items[0] is None


class _Side:
    def __init__(self, stream: Stream, checkpoint: PolicyEnforcer, *, is_client: bool) -> None:
        self._stream = stream
        self._checkpoint = checkpoint
        self._held_bytes = self._owed_bytes = 0
        self._is_closed = False
        # We check fields ourselves, since h2 would end the whole connection for one bad stream.
        unchecked = {
            f"{verb}_{way}_headers": False for verb in ("validate", "normalize") for way in ("inbound", "outbound")
        }
        self.h2 = _Connection(H2Configuration(is_client, **unchecked))  # type: ignore[arg-type]
        self.h2.local_settings = Settings(
            is_client,
            {
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
                SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
            },
        )
        self.h2.decoder.max_header_list_size = MAX_HEADER_BYTES
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)
        self.inboxes: dict[int, _Inbox] = {}
        self.has_room = asyncio.Event()
        self.flush()

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self._stream.write(data)

    async def receive(self) -> list[events.Event] | None:
        """The events that belong to no known stream, or None at the end."""
        # Only a peer that reads nothing gets this far, as in a flood of pings.
        if self._stream.writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            await self._stream.writer.drain()
        if not (data := await self._stream.reader.read(READ_BYTES)):
            return None
        try:
            return self.h2.receive_data(data)
        finally:
            self.flush()
            self.has_room.set()

    def deliver(self, event: events.Event) -> None:
        inbox = self.inboxes.get(stream_id := getattr(event, "stream_id", 0))
        if isinstance(event, events.DataReceived):
            kept = len(event.data) if inbox else 0
            self._owed_bytes += event.flow_controlled_length
            self._hold(event.flow_controlled_length)
            self.acknowledge(stream_id, event.flow_controlled_length - kept)
            if inbox and kept:
                inbox.put(bytearray(event.data))
        elif inbox is None:
            return
        elif isinstance(
            event, events.ResponseReceived | events.InformationalResponseReceived | events.TrailersReceived
        ):
            inbox.header_blocks += 1
            if inbox.header_blocks > _MAX_HEADER_BLOCKS:
                raise ConnectionResetError
            inbox.put(_fields(event.headers))
        elif isinstance(event, events.StreamEnded):
            inbox.put(None)
        elif isinstance(event, events.StreamReset):
            inbox.on_reset(event.error_code)

    def _hold(self, count: int) -> None:
        self._held_bytes += count
        self._checkpoint.http2_held_bytes += 0 if self._is_closed else count

    def acknowledge(self, stream_id: int, count: int) -> None:
        self._hold(-count)
        if count:
            with suppress(H2Error, KeyError):  # The stream has ended.
                self.h2.increment_flow_control_window(count, stream_id)
        withheld = self._held_bytes if self._checkpoint.http2_held_bytes > _MAX_HELD_BYTES else 0
        if (repaid := self._owed_bytes - withheld) >= READ_BYTES:
            self.h2.increment_flow_control_window(repaid)
            self._owed_bytes = withheld
        self.flush()

    def send_headers(self, stream_id: int, headers: Headers, *, end: bool) -> None:
        self.h2.send_headers(stream_id, headers, end_stream=end)
        self.flush()

    async def send_data(self, stream_id: int, data: bytes, *, end: bool = False) -> None:
        while data:
            if (room := min(self.h2.local_flow_control_window(stream_id), self.h2.max_outbound_frame_size)) <= 0:
                await self.wait_for_room()
                continue
            self.h2.send_data(stream_id, data[:room])
            data = data[room:]
            self.flush()
            await self._stream.writer.drain()
        if end:
            self.h2.end_stream(stream_id)
            self.flush()

    async def wait_for_room(self) -> None:
        self.has_room.clear()
        await self.has_room.wait()

    def leave(self, stream_id: int, code: int) -> None:
        """Reset the stream unless it has ended, and give back the window of what was never passed on."""
        inbox = self.inboxes.pop(stream_id, None)
        with suppress(H2Error, KeyError, OSError):
            self.acknowledge(stream_id, sum(len(i) for i in inbox.items if isinstance(i, bytearray)) if inbox else 0)
            self.h2.reset_stream(stream_id, code)
        with suppress(OSError):
            self.flush()
        self.has_room.set()

    def close(self) -> None:
        """Streams that are still winding up no longer count against the sandbox."""
        self._checkpoint.http2_held_bytes -= self._held_bytes
        self._is_closed = True

    def go_away(self) -> None:
        self._stream.write(GoAwayFrame(last_stream_id=self.h2.highest_inbound_stream_id).serialize())


async def serve(passage: ProxiedConnection, stream: Stream, upstream: Stream | None) -> None:
    """With no upstream, the first requests are refused with the reason, and the guest is told to connect again."""
    server = _Side(upstream, passage.checkpoint, is_client=True) if upstream else None
    connection = _Connections(passage, _Side(stream, passage.checkpoint, is_client=False), server)
    try:
        await streams.first(connection.follow_guest(), connection.follow_server())
    except H2Error:
        passage.record_refusal(RefusalError(400, "the connection is not valid HTTP/2"))
    finally:
        for task in connection.exchanges:
            task.cancel()
        try:
            await asyncio.gather(*connection.exchanges, return_exceptions=True)
        finally:
            for side in filter(None, (connection.guest, server)):
                side.close()
    await stream.finish()


class _Connections:
    def __init__(self, passage: ProxiedConnection, guest: _Side, server: _Side | None) -> None:
        self.passage = passage
        self.guest = guest
        self.server = server
        self.server_is_leaving = False
        self._was_asked = asyncio.Event()
        self.exchanges: set[asyncio.Task[None]] = set()

    async def follow_guest(self) -> None:
        while (received := await self.guest.receive()) is not None:
            for event in received:
                if isinstance(event, events.RequestReceived):
                    exchange = _Exchange(self, event.stream_id, _fields(event.headers))
                    self.exchanges.add(exchange.task)
                    self._was_asked.set()
                    exchange.task.add_done_callback(self.exchanges.discard)
                else:
                    self.guest.deliver(event)
            # Every frame counts, since a stream that is reset at once, or an empty frame, is work for us too.
            costs = [1 if isinstance(event, events.RequestReceived) else 0.02 for event in received]
            await self.passage.checkpoint.requests.spend(sum(costs) or 0.02)

    async def follow_server(self) -> None:
        if (server := self.server) is None:
            await self._was_asked.wait()
            await asyncio.gather(*self.exchanges, return_exceptions=True)
            self.guest.go_away()
            return
        with suppress(OSError, H2Error):
            while (received := await server.receive()) is not None:
                for event in received:
                    server.deliver(event)
                    if isinstance(event, events.ConnectionTerminated):
                        self._wind_down(server, event.last_stream_id or 0, ErrorCodes.REFUSED_STREAM)
                await asyncio.sleep(0)
        # Replies that arrived whole are still to be passed on.
        self._wind_down(server, 0, ErrorCodes.INTERNAL_ERROR)
        if self.exchanges:
            await asyncio.wait(self.exchanges)

    def _wind_down(self, server: _Side, last_served: int, code: int) -> None:
        if not self.server_is_leaving:
            self.server_is_leaving = True
            self.guest.go_away()
        server.has_room.set()
        for stream_id, inbox in list(server.inboxes.items()):
            if stream_id > last_served:
                inbox.on_reset(code)


class _Exchange:
    def __init__(self, connections: _Connections, stream_id: int, fields: Headers) -> None:
        self._connections = connections
        self._passage, self._guest = connections.passage, connections.guest
        self._id, self._server_id = stream_id, 0
        self._code: int = ErrorCodes.INTERNAL_ERROR
        self._has_answered = False
        self._from_guest = self._guest.inboxes[stream_id] = _Inbox(self._stop)
        self._from_server = _Inbox(self._on_server_reset)
        self.task = asyncio.create_task(self._run(fields))
        # Not in the task, which never begins if it is cancelled at once.
        self.task.add_done_callback(self._leave)

    def _stop(self, code: int) -> None:
        self._code = code
        self.task.cancel()

    def _on_server_reset(self, code: int) -> None:
        """A server that has answered in full may reset the stream, to stop the upload."""
        if not self._from_server.has_ended:
            self._stop(code)

    def _leave(self, _: object) -> None:
        self._guest.leave(self._id, self._code)
        if self._server_id and self._connections.server:
            self._connections.server.leave(self._server_id, ErrorCodes.CANCEL)

    async def _run(self, fields: Headers) -> None:
        with suppress(OSError, H2Error):
            if (request := _request(fields)) is None:
                self._passage.record_refusal(RefusalError(400, "a stream's fields are not valid HTTP/2"))
                self._code = ErrorCodes.PROTOCOL_ERROR
                return
            try:
                await self._forward(request)
            except RefusalError as refusal:
                if self._has_answered:
                    return
                _, headers, body = refusal.reply(self._passage.host)
                self._guest.send_headers(self._id, [(b":status", b"%d" % refusal.status), *headers], end=False)
                await self._guest.send_data(self._id, b"" if request.method == b"HEAD" else body, end=True)
                self._code = ErrorCodes.NO_ERROR

    async def _forward(self, request: Request) -> None:
        self._passage.precheck(request)
        if (server := self._connections.server) is None:
            raise self._passage.failure or RefusalError(502, "it has no connection")
        await self._passage.charge(request)
        while server.h2.open_outbound_streams >= server.h2.remote_settings.max_concurrent_streams:
            if self._connections.server_is_leaving:
                break
            await server.wait_for_room()
        if self._connections.server_is_leaving:
            self._code = ErrorCodes.REFUSED_STREAM
            return
        approval = self._passage.screen(request)
        values = (self._passage.authority, request.method, request.target, b"https")
        trailers = [(b"te", b"trailers")] if b"trailers" in http_requests.tokens(request.headers, b"te") else []
        headers = [
            *zip(_REQUEST_FIELDS, values, strict=True),
            *((n.lower(), v) for n, v in approval.headers),
            *trailers,
        ]
        self._server_id = server.h2.get_next_available_stream_id()
        server.inboxes[self._server_id] = self._from_server
        server.send_headers(self._server_id, headers, end=(is_bare := self._from_guest.is_at_end))
        await streams.first(self._pass_response(server, approval.scrubber), self._pass_request(server, is_bare))
        self._code = ErrorCodes.NO_ERROR

    async def _pass_request(self, server: _Side, is_bare: bool) -> None:
        """It never returns. Trailers are dropped, since a server may read them as headers."""
        with suppress(OSError, H2Error):
            while not is_bare and (item := await self._from_guest.get()) is not None:
                if isinstance(item, bytearray):
                    try:
                        await server.send_data(self._server_id, bytes(item))
                        await self._passage.checkpoint.bandwidth.spend(len(item))
                    finally:
                        self._guest.acknowledge(self._id, len(item))
            await server.send_data(self._server_id, b"", end=not is_bare)
        await asyncio.Future()

    async def _pass_response(self, server: _Side, scrubber: SecretRedactor) -> None:
        guest, inbox, trailers = self._guest, self._from_server, None
        while (item := await inbox.get()) is not None:
            if isinstance(item, bytearray):
                try:
                    for piece in scrubber.body(bytes(item)):
                        await guest.send_data(self._id, piece)
                        await self._passage.checkpoint.bandwidth.spend(len(piece))
                finally:
                    with suppress(OSError, H2Error):
                        server.acknowledge(self._server_id, len(item))
            elif self._has_answered:
                trailers = scrubber.fields(_regular(item))
            else:
                status = dict(item).get(b":status", b"")
                if not (status.isdigit() and len(status) == 3):
                    raise RefusalError(502, "its reply has no status", "upstream")
                is_final = int(status) >= 200
                headers = scrubber.head(int(status), _regular(item)) if is_final else scrubber.fields(_regular(item))
                # gRPC tells a reply that has only trailers by its ending with the headers.
                guest.send_headers(self._id, [(b":status", status), *headers], end=(is_bare := inbox.is_at_end))
                self._has_answered = is_final
                if is_bare:
                    return
        await guest.send_data(self._id, scrubber.end(), end=not trailers)
        if trailers:
            guest.send_headers(self._id, trailers, end=True)


def _fields(headers: Any) -> Headers:
    return [(name, value) for name, value in headers]


def _regular(fields: Headers) -> Headers:
    return [(name, value) for name, value in fields if not name.startswith(b":") and name != b"alt-svc"]


def _request(fields: Headers) -> Request | None:
    pseudo = [field for field in fields if field[0].startswith(b":")]
    regular, given = fields[len(pseudo) :], dict(pseudo)
    hosts = {value.lower() for name, value in fields if name in (b":authority", b"host")}
    is_valid = (
        len(given) == len(pseudo)
        and given.keys() <= set(_REQUEST_FIELDS)
        and b":method" in given
        and len(hosts) == 1
        and http_requests.are_valid([(name.removeprefix(b":"), value) for name, value in pseudo] + regular)
        and all(name == name.lower() and (name == b"te" or name not in http_requests.HOP_BY_HOP) for name, _ in regular)
        and len([name for name, _ in regular if name == b"content-length"]) <= 1
    )
    return Request(given[b":method"], given.get(b":path", b""), hosts.pop(), regular) if is_valid else None
