"""Forwards the request and the response of one HTTP/2 stream."""

import asyncio
from contextlib import suppress

from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from hullbox.gateway import guest_tasks
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.connection import ProxiedConnection
from hullbox.gateway.proxy.http2 import fields
from hullbox.gateway.proxy.http2.inbox import Inbox
from hullbox.gateway.proxy.http2.peer import Http2Peer
from hullbox.gateway.proxy.redaction import SecretRedactor
from hullbox.http_proxy.duplex import until_first_ends
from hullbox.http_proxy.headers import Headers


class Exchange:
    """Serves one of the guest's streams through a stream to the server. However it ends, both are closed."""

    _task: asyncio.Task[None]

    def __init__(
        self, connection: ProxiedConnection, guest: Http2Peer, server: Http2Peer | None, guest_stream_id: int
    ) -> None:
        self._connection = connection
        self._guest = guest
        self._server = server
        self._guest_stream_id = guest_stream_id
        self._server_stream_id = 0
        self._from_guest = Inbox(on_reset=self._cancel)
        self._from_server = Inbox(on_reset=self._on_server_reset)
        self._has_responded = False
        self._outcome: Outcome | None = None
        self._reset_code: int = ErrorCodes.INTERNAL_ERROR
        """The guest's stream is reset with this if it is still open when the exchange ends."""

    def start(self, request_fields: Headers) -> asyncio.Task[None]:
        self._guest.inboxes[self._guest_stream_id] = self._from_guest
        # A task that is cancelled at once never begins, so it can neither record the stream nor close it.
        request = fields.parse_request(request_fields)
        if request is None:
            invalid = EgressRefusalError(400, "a stream's fields are not valid HTTP/2")
            self._connection.record_refusal(invalid, is_answered=False)
            self._reset_code = ErrorCodes.PROTOCOL_ERROR
        else:
            self._outcome = self._connection.begin_request(request)
        self._task = asyncio.create_task(self._run(request, self._outcome))
        self._task.add_done_callback(self._on_done)
        return self._task

    def _cancel(self, error_code: int) -> None:
        self._reset_code = error_code
        if self._outcome:
            self._outcome.end("its stream was reset")
        self._task.cancel()

    def _on_server_reset(self, error_code: int) -> None:
        # A server that has responded in full may reset the stream, to stop the upload.
        if not self._from_server.has_ended:
            self._cancel(error_code)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if self._outcome:
            self._outcome.end("its connection ended" if task.cancelled() else "its stream broke")
        self._guest.close_stream(self._guest_stream_id, self._reset_code)
        if self._server and self._server_stream_id:
            self._server.close_stream(self._server_stream_id, ErrorCodes.CANCEL)
        guest_tasks.log_failure(task)

    async def _run(self, request: Request | None, outcome: Outcome | None) -> None:
        if request is None or outcome is None:
            return
        with suppress(OSError, H2Error):
            try:
                await self._forward(request, outcome)
            except EgressRefusalError as refusal:
                outcome.end_after(refusal)
                if not self._has_responded:
                    await self._send_refusal(request, refusal)

    async def _send_refusal(self, request: Request, refusal: EgressRefusalError) -> None:
        _, headers, body = refusal.reply(self._connection.host)
        self._guest.send_headers(self._guest_stream_id, [(b":status", b"%d" % refusal.status), *headers], end=False)
        await self._guest.send_data(self._guest_stream_id, b"" if request.method == b"HEAD" else body, end=True)
        self._reset_code = ErrorCodes.NO_ERROR

    async def _forward(self, request: Request, outcome: Outcome) -> None:
        connection = self._connection
        server = self._server
        connection.check_request(request)
        if server is None:
            raise connection.refusal or EgressRefusalError(502, "it has no connection")
        await connection.charge_cluster_limits(request)
        while server.h2.open_outbound_streams >= server.h2.remote_settings.max_concurrent_streams:
            if server.is_going_away:
                break
            await server.wait_for_room()
        if server.is_going_away:
            self._reset_code = ErrorCodes.REFUSED_STREAM
            outcome.end("the server takes no more requests on its connection")
            return
        approval = connection.approve_request(request, outcome)
        headers = fields.for_server(request, connection.authority, approval.headers)
        has_body = not self._from_guest.is_at_end
        self._server_stream_id = server.h2.get_next_available_stream_id()
        server.inboxes[self._server_stream_id] = self._from_server
        server.send_headers(self._server_stream_id, headers, end=not has_body)
        await until_first_ends(
            self._forward_response(server, approval.redactor, outcome), self._forward_body(server, has_body, outcome)
        )
        self._reset_code = ErrorCodes.NO_ERROR

    async def _forward_body(self, server: Http2Peer, has_body: bool, outcome: Outcome) -> None:
        """Forward the request's body, and never return. Trailers are dropped, as a server may read them as headers."""
        if has_body:
            with suppress(OSError, H2Error):
                while (item := await self._from_guest.get()) is not None:
                    if isinstance(item, bytearray):
                        try:
                            outcome.bytes.add(len(item), is_from_guest=True)
                            await server.send_data(self._server_stream_id, bytes(item))
                            await self._connection.enforcer.bandwidth.spend(len(item))
                        finally:
                            self._guest.acknowledge(self._guest_stream_id, len(item))
                await server.send_data(self._server_stream_id, b"", end=True)
        await asyncio.Future()

    async def _forward_response(self, server: Http2Peer, redactor: SecretRedactor, outcome: Outcome) -> None:
        trailers = None
        while (item := await self._from_server.get()) is not None:
            if isinstance(item, bytearray):
                try:
                    for piece in redactor.redact_body(bytes(item)):
                        await self._connection.enforcer.bandwidth.spend(len(piece))
                        outcome.bytes.add(len(piece), is_from_guest=False)
                        await self._guest.send_data(self._guest_stream_id, piece)
                finally:
                    with suppress(OSError, H2Error):
                        server.acknowledge(self._server_stream_id, len(item))
            elif self._has_responded:
                trailers = redactor.redact_headers(fields.for_guest(item))
            else:
                # gRPC recognises a response that has only trailers by its ending with the headers.
                ends_here = self._from_server.is_at_end
                outcome.status = self._forward_response_head(item, redactor, end=ends_here)
                if ends_here:
                    outcome.end()
                    return
        rest = redactor.end_body()
        outcome.bytes.add(len(rest), is_from_guest=False)
        await self._guest.send_data(self._guest_stream_id, rest, end=not trailers)
        if trailers:
            self._guest.send_headers(self._guest_stream_id, trailers, end=True)
        outcome.end()

    def _forward_response_head(self, received: Headers, redactor: SecretRedactor, *, end: bool) -> int | None:
        """Forward a header block, and return its status unless that is an interim one."""
        status = dict(received).get(b":status", b"")
        if not (status.isdigit() and len(status) == 3):
            raise EgressRefusalError(502, "its reply has no status", "upstream")
        is_final = int(status) >= 200
        headers = fields.for_guest(received)
        headers = redactor.begin_response(int(status), headers) if is_final else redactor.redact_headers(headers)
        self._guest.send_headers(self._guest_stream_id, [(b":status", status), *headers], end=end)
        self._has_responded = is_final
        return int(status) if is_final else None
