"""Makes an operator's certificates, installs them as renewal tools do, and looks at what a server shows."""

import http.client
import os
import socket
import ssl
from dataclasses import dataclass
from datetime import timedelta

from hullbox.host import certificates

NAME = "mine.localhost"
AUTHORITY = certificates.new_authority(None)


@dataclass(frozen=True)
class Pair:
    key: str
    chain: str

    @classmethod
    def new(cls):
        key, marker, rest = certificates.issue_for(AUTHORITY, [NAME], timedelta(days=3)).partition("-----BEGIN CERT")
        return cls(key, marker + rest)

    @property
    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.chain)


def link(path, target):
    """Make the path a symbolic link to the target, in one step."""
    path.with_name("new-link").symlink_to(target)
    os.replace(path.with_name("new-link"), path)


def install_as_kubernetes(folder, pair):
    """Write `tls.crt` and `tls.key`, which lead through a link to a directory that each update replaces."""
    version = folder / f"..{os.urandom(4).hex()}"
    version.mkdir(mode=0o700)
    for name, text in (("tls.crt", pair.chain), ("tls.key", pair.key)):
        (version / name).write_text(text)
    link(folder / "..data", version.name)
    for name in ("tls.crt", "tls.key"):
        if not (folder / name).is_symlink():
            link(folder / name, f"..data/{name}")


class TlsClient:
    """Holds one verified connection, which it never opens again."""

    def __init__(self, address, authority=AUTHORITY, name=NAME):
        context = ssl.create_default_context(cadata=certificates.certificate_of(authority))
        context.check_hostname = name is not None
        self._socket = context.wrap_socket(socket.create_connection(address, timeout=60), server_hostname=name)
        self.certificate = self._socket.getpeercert(binary_form=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._socket.close()

    def status_of(self, path):
        self._socket.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        with http.client.HTTPResponse(self._socket) as reply:
            reply.begin()
            reply.read()
            return reply.status


def shown_at(address, **options):
    with TlsClient(address, **options) as client:
        return client.certificate
