"""Lets a test write a real sandbox's traffic byte by byte, through a program that runs in the sandbox."""

import http.client
import socket
import ssl
from contextlib import closing

import dns.message
import h2.config
import h2.connection
import h2.events

from hullbox.guest.protocol import GUEST_ADDRESS, HOST_ADDRESS
from hullbox.host import certificates
from hullbox.worker.vm.network import Namespace
from tests.harness.waiting import PATIENCE_SECONDS
from tests.harness.work import sh

_RELAY = """
import os, socket, threading
def copy(source, target):
    try:
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, target):
            try: end.shutdown(socket.SHUT_RDWR)
            except OSError: pass
def serve(test):
    kind, address, port = test.recv(64, socket.MSG_WAITALL).decode().split()
    with test, socket.socket(type=socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as out:
        try:
            out.connect((address, int(port)))
            test.send(b"+")
            if kind == "udp":
                out.send(test.recv(4096))
                return test.send(out.recv(4096))
        except OSError:
            return
        for end in (test, out):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (back := threading.Thread(target=copy, args=(out, test))).start()
        copy(test, out)
        back.join()
listener = socket.create_server(("", 7000))
if not os.fork():
    os.dup2(0, 1), os.dup2(0, 2)
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


class Guest:
    def __init__(self, server, world, sandbox):
        self.server, self.world, self.sandbox, self.id = server, world, sandbox, sandbox.sandbox_id

    @classmethod
    def create(cls, server, world, **fields):
        guest = cls(server, world, server.create(**{"timeout": 3600} | fields))
        guest.sh('python3 -IS -c "$RELAY"', envs={"RELAY": _RELAY})
        return guest

    def sh(self, script, **options):
        return sh(self.sandbox, script, **options)

    def policy(self, default="deny", **fields):
        reply = self.server.request("PUT", f"/v1/sandboxes/{self.id}/network", json={"default": default} | fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def allow(self, *entries):
        return self.policy(allow=entries)

    def audit(self, **filters):
        return self.server.request("GET", "/v1/audit", params={"sandbox_id": self.id, "limit": 1000} | filters).json()[
            "records"
        ]

    def namespace(self):
        return closing(Namespace.of_process(self.server.vmm(self.id).pid))

    def connect(self, address, port, kind="tcp"):
        """A socket whose bytes leave the guest for that place."""
        with self.namespace() as namespace:
            link = namespace.tcp_socket()
        link.settimeout(PATIENCE_SECONDS)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.connect((GUEST_ADDRESS, 7000))
        link.sendall(f"{kind} {address} {port}".ljust(64).encode())
        if not link.recv(1):
            link.close()
            raise ConnectionRefusedError
        return link

    def datagram(self, address, port, data):
        """The reply, or nothing if it was rejected."""
        with self.connect(address, port, "udp") as link:
            link.sendall(data)
            return link.recv(4096)

    def ask(self, name, kind="A", server=HOST_ADDRESS, **options):
        return dns.message.from_wire(self.datagram(server, 53, dns.message.make_query(name, kind, **options).to_wire()))

    def resolve(self, name):
        return next((records[0].address for records in self.ask(name).answer), None)

    def trust(self, protocols=("http/1.1",)):
        """The gateway's authority and the test hosts' own. `issuer` tells which of them a connection has."""
        context = ssl.create_default_context(cafile=self.world.roots)
        authority = (self.server.layout.tls / "egress-authority-v1.pem").read_text()
        context.load_verify_locations(cadata=certificates.certificate_of(authority))
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(protocols)
        return context

    def tls(self, name, address=None, port=443, protocols=("http/1.1",)):
        link = self.connect(address or self.resolve(name), port)
        return self.trust(protocols).wrap_socket(link, server_hostname=name)

    def is_terminated(self, tls):
        own = ssl.create_default_context(cafile=self.world.roots).get_ca_certs()[0]["subject"]
        return tls.getpeercert()["issuer"] != own

    def https(self, name, target="/", address=None, **options):
        with self.tls(name, address) as tls:
            return exchange(tls, name, target, **options)

    def http(self, name, target="/", address=None, **options):
        with self.connect(address or self.resolve(name), 80) as link:
            return exchange(link, name, target, **options)

    def hears(self, address, port, data=b""):
        """What a server that speaks first says, or nothing if the connection is refused."""
        try:
            with self.connect(address, port) as link:
                link.sendall(data)
                return link.recv(100)
        except ConnectionError:
            return b""


def begin(link, host, target="/", method="GET", headers=(), body=b""):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, *[f"Content-Length: {len(body)}"] * bool(body)]
    link.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    reply = http.client.HTTPResponse(link, method=method)
    reply.begin()
    return reply


def exchange(link, host, target="/", **options):
    with begin(link, host, target, **options) as reply:
        reply.body = reply.read()
    return reply


def rest_of(link):
    """All that comes until the connection ends, however it does."""
    data = b""
    try:
        while more := link.recv(65536):
            data += more
    except (ConnectionError, ssl.SSLError):
        pass
    return data


class Http2:
    """A client that sends whatever fields it is given."""

    def __init__(self, tls):
        assert tls.selected_alpn_protocol() == "h2"
        unchecked = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.tls, self.h2 = (
            tls,
            h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1", **unchecked)),
        )
        self.h2.initiate_connection()

    def start(self, authority, path="/", *fields):
        head = [(":method", "GET"), (":scheme", "https"), (":authority", authority), (":path", path), *fields]
        self.h2.send_headers(stream_id := self.h2.get_next_available_stream_id(), head, end_stream=True)
        return stream_id

    def finish(self, *stream_ids):
        """For each stream, its fields and "body", or "reset"."""
        found, unfinished = {stream_id: {"body": b""} for stream_id in stream_ids}, set(stream_ids)
        while unfinished:
            self.tls.sendall(self.h2.data_to_send())
            data = self.tls.recv(65536)
            assert data, found
            for event in self.h2.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if (stream_id := getattr(event, "stream_id", 0)) not in unfinished:
                    continue
                found[stream_id] |= dict(getattr(event, "headers", ()))
                found[stream_id]["body"] += getattr(event, "data", b"")
                if isinstance(event, h2.events.StreamReset):
                    found[stream_id]["reset"] = event.error_code
                if isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                    unfinished.remove(stream_id)
        return list(found.values())
