"""Runs inside a sandbox, as the far end of the port and git cases. It returns once it listens, and serves on.

Port 8000 listens on every address, 8001 only on 127.0.0.1, and 8002 only on ::1.
"""

import base64
import collections
import contextlib
import hashlib
import json
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
GIT_LOGIN = "Basic " + base64.b64encode(b"alice:opensesame").decode()
flags = collections.defaultdict(threading.Event)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def route(self):
        name, _, argument = self.path.partition("?")[0].lstrip("/").partition("/")
        getattr(self, f"serve_{name}", self.describe)(argument)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = route  # noqa: N815

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def describe(self, _):
        """Any other path: the request, as JSON."""
        request = {
            "method": self.command,
            "target": self.path,
            "port": self.server.server_address[1],
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": self.read_body().decode(),
        }
        self.reply(200, json.dumps(request).encode(), [("Content-Type", "application/json")])

    def serve_mirror(self, _):
        self.reply(200, self.read_body())

    def serve_status(self, status):
        self.reply(int(status), b"mine", [("Location", "/elsewhere"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])

    def serve_set(self, flag):
        flags[flag].set()
        self.reply(200)

    def serve_flag(self, flag):
        self.reply(200, json.dumps(flags[flag].is_set()).encode())

    def begin_events(self):
        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"data: first\n\n")

    def serve_events(self, flag):
        """The second event waits for the flag, so a proxy that buffers never delivers the first."""
        self.begin_events()
        flags[flag].wait()
        self.wfile.write(b"data: second\n\n")

    def serve_hold(self, flag):
        """Sets the flag when the client goes away."""
        self.begin_events()
        with contextlib.suppress(OSError):
            self.rfile.read(1)
        flags[flag].set()

    def serve_socket(self, _):
        """A WebSocket that returns each frame, a close frame included."""
        self.close_connection = True
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[-1].strip())
        self.end_headers()
        while len(head := self.rfile.read(2)) == 2:
            size = head[1] & 0x7F
            extended = self.rfile.read({126: 2, 127: 8}.get(size, 0))
            size = int.from_bytes(extended, "big") if extended else size
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            payload = int.from_bytes(self.rfile.read(size), "big") ^ int.from_bytes(mask, "big")
            self.wfile.write(bytes([head[0], head[1] & 0x7F]) + extended + payload.to_bytes(size, "big"))
            if head[0] & 0x0F == 8:
                return

    def serve_git(self, path):
        """Repositories under /tmp, by git's file-based protocol and behind a password."""
        if self.headers["Authorization"] != GIT_LOGIN:
            self.reply(401, headers=[("WWW-Authenticate", 'Basic realm="git"')])
        elif path.startswith("tmp/") and ".." not in path and os.path.isfile(f"/{path}"):
            with open(f"/{path}", "rb") as file:
                self.reply(200, file.read())
        else:
            self.reply(404)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


class Server6(Server):
    address_family = socket.AF_INET6


servers = [Server(("0.0.0.0", 8000), Handler), Server(("127.0.0.1", 8001), Handler)]
# A guest without IPv6 fails only the case that needs it.
with contextlib.suppress(OSError):
    servers.append(Server6(("::1", 8002), Handler))
if os.fork() == 0:
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    threads = [threading.Thread(target=server.serve_forever) for server in servers]
    for thread in threads:
        thread.start()
    threads[0].join()
