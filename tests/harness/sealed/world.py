"""Makes the sealed network's two namespaces, and the test hosts. Every host records what reaches it."""

import os
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

import dns.message
import dns.rcode
import dns.rrset
import h2.exceptions
import h11

from hullbox.host import certificates, linux, programs
from hullbox.worker.vm.network import Namespace
from tests.harness.sealed import web

HOST, DNS, OTHER_DNS, PROXY = "198.51.100.1", "198.51.100.53", "198.51.100.54", "198.51.100.80"
A, B, SHARED, ECHO, BANNED = (f"198.51.100.{number}" for number in (10, 11, 12, 13, 14))
BARE = "198.51.100.15"
"""Nothing listens here but what a test starts."""
PRIVATE = "10.9.0.2"
# Not set aside for anything, so the gateway takes it for the public internet. Here it leads to a test host.
PUBLIC = "11.0.0.2"
WEB_HOSTS = (A, B, SHARED, ECHO, BANNED, PRIVATE, PUBLIC)
BANNER_PORT, OTHER_TLS_PORT, GRPC_PORT = 2525, 8443, 50051
NAMES = {
    **dict.fromkeys(["a.test", "files.test", "wrong-name.test", "expired.test", "self-signed.test", "h1.test"], A),
    "b.test": B,
    "sa.test": SHARED,
    "sb.test": SHARED,
    "e.test": ECHO,
    "banned.test": BANNED,
    "dns.google": B,
    "private.test": PRIVATE,
    "public.test": PUBLIC,
    "host.test": HOST,
    "xn--bcher-kva.test": A,
}


def new_namespace():
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        linux.unshare(linux.CLONE_NEWNET)
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    finally:
        linux.setns(home, linux.CLONE_NEWNET)
        os.close(home)


class World:
    def __init__(self, scratch):
        self._undo = ExitStack()
        descriptors = new_namespace(), new_namespace()
        self.host, self.outside = (self._undo.enter_context(_closing(Namespace(fd))) for fd in descriptors)
        with self.host.entered():
            programs.run(
                "ip", *f"link add wire type veth peer wire netns /proc/{os.getpid()}/fd/{descriptors[1]}".split()
            )
            _configure([HOST, "10.9.0.1", "11.0.0.1"])
        with self.outside.entered():
            _configure([*WEB_HOSTS, BARE, DNS, OTHER_DNS, PROXY])
        self.authority = certificates.new_authority(None)
        self.roots = scratch / "roots.pem"
        self.roots.write_text(certificates.certificate_of(self.authority))
        self._contexts = {}
        self.reset()
        with self.outside.entered():
            for address in WEB_HOSTS:
                for port in (80, 443, OTHER_TLS_PORT, BANNER_PORT, 853):
                    self._listen(address, port, self._serve)
                self._listen_udp(address, 443, lambda data, place: self.datagrams.append(place))
            for address in (DNS, OTHER_DNS):
                self._listen_udp(address, 53, self._resolve)
            self._listen(OTHER_DNS, 53, self._serve)
            self._listen(PROXY, 3128, self._serve_proxy)
        with self.host.entered():
            for port in (80, BANNER_PORT):
                self._listen("0.0.0.0", port, self._serve)

    def close(self):
        self._undo.close()

    def reset(self):
        self.names, self.ttl, self.pages = dict(NAMES), 60, {}
        self.connections, self.requests, self.queries, self.datagrams, self.proxied = [], [], [], [], []
        self.released = threading.Event()
        """Lets /stream send its last piece."""

    def reached(self):
        """The addresses that any connection has come to."""
        return {address for address, _ in self.connections}

    def asked(self):
        return [query.question[0].name.to_text(omit_final_dot=True) for _, query in self.queries]

    def certificate(self, name):
        authority = certificates.new_authority(None) if name == "self-signed.test" else self.authority
        lifetime = timedelta(hours=1) if name == "expired.test" else timedelta(days=2)  # They begin a day ago.
        return certificates.issue_for(authority, ["other.test" if name == "wrong-name.test" else name], lifetime)

    def _context(self, name):
        if name not in self._contexts:
            context = self._contexts[name] = certificates.server_context(self.certificate(name))
            context.set_alpn_protocols(["http/1.1"] if name == "h1.test" else ["h2", "http/1.1"])
            context.sni_callback = lambda tls, asked, _: setattr(tls, "context", self._context(asked or name))
        return self._contexts[name]

    def _listen(self, address, port, serve):
        listener = self._undo.enter_context(_closing(socket.create_server((address, port), backlog=1024)))

        def handle(connection):
            with connection, suppress(OSError, h11.ProtocolError, h2.exceptions.H2Error):
                serve(connection)

        def accept():
            with suppress(OSError):
                while True:
                    connection = listener.accept()[0]
                    self.connections.append(connection.getsockname())
                    threading.Thread(target=handle, args=[connection], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    def _listen_udp(self, address, port, answer):
        listener = self._undo.enter_context(_closing(socket.socket(type=socket.SOCK_DGRAM)))
        listener.bind((address, port))

        def serve():
            with suppress(OSError):
                while (received := listener.recvfrom(4096))[1]:
                    if reply := answer(received[0], (address, port)):
                        listener.sendto(reply, received[1])

        threading.Thread(target=serve, daemon=True).start()

    def _resolve(self, wire, place):
        self.queries.append((place[0], query := dns.message.from_wire(wire)))
        reply, question = dns.message.make_response(query), query.question[0]
        name = question.name.to_text(omit_final_dot=True).lower()
        if name == "alias.test":
            reply.answer.append(dns.rrset.from_text("alias.test.", self.ttl, "IN", "CNAME", "sb.test."))
            name = "sb.test"
        if (address := A if name.endswith(".wild.test") else self.names.get(name)) is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype in (1, 16):
            reply.answer.append(dns.rrset.from_text(f"{name}.", self.ttl, "IN", question.rdtype, address))
        return reply.to_wire()

    def _serve(self, connection):
        address, port = connection.getsockname()

        def answer(request):
            request.address, request.port = address, port
            self.requests.append(request)
            return self._answer(request)

        if port in (443, OTHER_TLS_PORT):
            with self._context(address).wrap_socket(connection, server_side=True) as tls:
                (web.serve_http2 if tls.selected_alpn_protocol() == "h2" else web.serve_http1)(tls, answer)
        else:
            web.serve_http1(connection, answer) if port == 80 else web.serve_banner(connection)

    def _answer(self, request):
        def stream(released):
            yield b"data: first\n\n"
            released.wait(600)
            yield b"data: last\n\n"

        path = request.target.partition("?")[0]
        if page := next((page for prefix, page in self.pages.items() if path.startswith(prefix)), None):
            return page(request) if callable(page) else web.Reply(body=page)
        if path.startswith("/echo"):
            return web.echo(request)
        return {
            "/stream": web.Reply(headers={"content-type": "text/event-stream"}, body=stream(self.released)),
            "/switch": web.Reply(101),
            "/missing": web.Reply(404),
        }.get(path, web.Reply())

    def _serve_proxy(self, connection):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        self.proxied.append(head.decode())
        address, port = head.split()[1].decode().split(":")
        with self.outside.entered(), socket.create_connection((address, int(port))) as onward:
            connection.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            web.splice(connection, onward)


@contextmanager
def _closing(thing):
    try:
        yield thing
    finally:
        # Only a shutdown wakes a thread that waits on a socket.
        with suppress(OSError, AttributeError):
            thing.shutdown(socket.SHUT_RDWR)
        thing.close()


def _configure(addresses):
    for command in (
        *(f"address add {address}/24 dev wire" for address in addresses),
        "link set wire up",
        "link set lo up",
    ):
        programs.run("ip", *command.split())
