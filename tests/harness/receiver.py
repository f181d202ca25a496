"""Runs a real HTTP server on loopback that receives webhooks, and checks a request's signature."""

import base64
import hashlib
import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nthanks"


def signature(secret, body):
    return base64.b64encode(hashlib.sha256(secret.encode() + body).digest()).decode().rstrip("=")


@dataclass(frozen=True)
class Posted:
    path: str
    headers: Message
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver(socketserver.ThreadingTCPServer):
    """Records each request. `reply` takes the request, and gives the chunks of the raw reply."""

    daemon_threads = True

    def __init__(self, address, port):
        super().__init__((address, port), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://{address}:{self.port}"
        self.requests = []
        self.reply = lambda request: [OK]
        self.closed = threading.Event()
        """A reply that is to stall waits for this."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Posted(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        with suppress(OSError):
            for chunk in self.server.reply(request):
                self.wfile.write(chunk)


@contextmanager
def receiving(address="127.0.0.1", port=0, tls_context=None):
    with Receiver(address, port) as receiver:
        if tls_context:
            receiver.socket = tls_context.wrap_socket(receiver.socket, server_side=True)
        threading.Thread(target=receiver.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.closed.set()
            receiver.shutdown()
