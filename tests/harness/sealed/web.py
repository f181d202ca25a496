"""Answers the requests that reach the test hosts, over HTTP/1.1 and HTTP/2."""

import base64
import gzip
import hashlib
import os
import socket
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

import h2.config
import h2.connection
import h2.events
import h11


@dataclass
class Request:
    method: str
    target: str
    headers: list
    body: bytes = b""
    address: str = ""
    port: int = 0
    version: str = "1.1"

    def __getitem__(self, name):
        return [value for key, value in self.headers if key.lower() == name]


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = b"ok"
    """Bytes, or an iterable of them that is sent piece by piece."""
    trailers: dict = field(default_factory=dict)


def echo(request):
    """Sends back the request's credential in every way that a careless server might."""
    secret = "".join(request["authorization"] + request["x-key"])
    raw = secret.encode()
    match request.target.rpartition("/")[2]:
        case "gzip":
            return Reply(headers={"content-encoding": "gzip"}, body=gzip.compress(b"<" + raw + b">"))
        case "brotli":
            return Reply(headers={"content-encoding": "br"}, body=raw)
        case "range":
            return Reply(206, {"content-range": "bytes 7-12/99"}, raw[7:13])
        case "split":
            return Reply(body=[b"<", *(bytes([byte]) for byte in raw), b">"], trailers={"x-echo": secret})
    forms = [raw, base64.b64encode(raw), base64.b64encode(b"x" + raw), quote(raw, safe="").encode()]
    if secret.startswith("Basic "):
        forms.append(base64.b64decode(secret[6:]))
    return Reply(401, {"x-echo": secret}, b" ".join(forms))


def git_backend(root, request):
    path, _, query = request.target.removeprefix("/git").partition("?")
    variables = {
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "someone",
        "PATH": os.environ["PATH"],
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "REQUEST_METHOD": request.method,
        "CONTENT_TYPE": "".join(request["content-type"]),
        "HTTP_CONTENT_ENCODING": "".join(request["content-encoding"]),
    }
    output = subprocess.run(["git", "http-backend"], env=variables, input=request.body, capture_output=True).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    return Reply(headers=dict(line.split(": ", 1) for line in head.decode().split("\r\n")), body=body)


def serve_http1(connection, answer):
    http = h11.Connection(h11.SERVER, 1 << 20)

    def receive():
        while (event := http.next_event()) is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                connection.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            http.receive_data(connection.recv(1 << 16))
        return event

    while isinstance(head := receive(), h11.Request):
        request = Request(head.method.decode(), head.target.decode(), _texts(head.headers.raw_items()))
        while isinstance(event := receive(), h11.Data):
            request.body += event.data
        reply = answer(request)
        if reply.status == 101:
            return _switch(connection, request)
        is_whole = isinstance(reply.body, bytes)
        headers = reply.headers | ({"content-length": str(len(reply.body))} if is_whole else {})
        connection.sendall(http.send(h11.Response(status_code=reply.status, headers=list(headers.items()))))
        for piece in () if request.method == "HEAD" else [reply.body] if is_whole else reply.body:
            connection.sendall(http.send(h11.Data(piece)))
        connection.sendall(http.send(h11.EndOfMessage(headers=list(reply.trailers.items()))))
        if http.our_state is not h11.DONE:
            break
        http.start_next_cycle()
    return None


def _switch(connection, request):
    """Then it sends back each short WebSocket frame, unmasked."""
    key = "".join(request["sec-websocket-key"]).encode()
    proof = base64.b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
    connection.sendall(
        b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
        % proof
    )
    with connection.makefile("rb") as frames:
        while len(head := frames.read(6)) == 6:
            payload = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(frames.read(head[1] & 127)))
            connection.sendall(bytes([head[0], len(payload)]) + payload)


def serve_http2(connection, answer):
    http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    http.initiate_connection()
    requests, unsent = {}, {}
    while True:
        for stream_id, (body, trailers) in list(unsent.items()):
            while body and (room := min(http.local_flow_control_window(stream_id), http.max_outbound_frame_size)):
                http.send_data(stream_id, bytes(body[:room]))
                del body[:room]
            if not body:
                del unsent[stream_id]
                http.send_headers(stream_id, trailers, end_stream=True) if trailers else http.end_stream(stream_id)
        connection.sendall(http.data_to_send())
        if not (data := connection.recv(1 << 16)):
            return
        for event in http.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                fields = dict(headers := _texts(event.headers))
                requests[event.stream_id] = Request(fields[":method"], fields[":path"], headers, version="2")
            elif isinstance(event, h2.events.DataReceived):
                requests[event.stream_id].body += event.data
                http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamReset):
                unsent.pop(event.stream_id, None)
            elif isinstance(event, h2.events.StreamEnded):
                reply = answer(request := requests.pop(event.stream_id))
                body = reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)
                with suppress(h2.exceptions.StreamClosedError):
                    http.send_headers(event.stream_id, [(":status", str(reply.status)), *reply.headers.items()])
                    unsent[event.stream_id] = (
                        bytearray(b"" if request.method == "HEAD" else body),
                        list(reply.trailers.items()),
                    )


def serve_banner(connection):
    """Speaks first, and answers once more after the client has finished."""
    connection.sendall(b"220 ready\n")
    heard = b""
    while data := connection.recv(1 << 16):
        heard += data
        connection.sendall(data)
    connection.sendall(b"bye after %d" % len(heard))


def splice(one, other):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    (back := threading.Thread(target=copy, args=(other, one), daemon=True)).start()
    copy(one, other)
    back.join()


def _texts(headers):
    return [(name.decode(), value.decode()) for name, value in headers]
