"""Makes the guest's programs trust the gateway's certificate authority."""

import binascii
import contextlib
import importlib
import json
import os
import re
import struct

from hullbox.guest.protocol import TOOLS

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
BUNDLES = (_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem")
# From here it returns to the bundle whenever a package rebuilds that.
OWN_FILE = "/usr/local/share/ca-certificates/hullbox.crt"
_JAVA_STORE = "/etc/ssl/hullbox/cacerts"
_BROWSER_POLICIES = ("/etc/chromium/policies/managed/hullbox.json", "/etc/opt/chrome/policies/managed/hullbox.json")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
BUNDLE_VARIABLES = """
    SSL_CERT_FILE REQUESTS_CA_BUNDLE PIP_CERT CURL_CA_BUNDLE GIT_SSL_CAINFO CARGO_HTTP_CAINFO AWS_CA_BUNDLE
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
""".split()  # noqa: SIM905

VARIABLES = dict.fromkeys(BUNDLE_VARIABLES, _BUNDLE) | {
    "NODE_EXTRA_CA_CERTS": OWN_FILE,
    "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={_JAVA_STORE}",
}


def install(certificate: str) -> None:
    """May be repeated. The disk is the user's: if it is full or these files are locked, the VM must still come up."""
    pem = certificate.encode()
    with contextlib.suppress(OSError, ValueError):
        _write(OWN_FILE, pem)
        for bundle in (_BUNDLE, *filter(os.path.isfile, BUNDLES[1:])):
            if pem not in (roots := read(bundle) or read(f"{TOOLS}/roots.pem")):
                _write(bundle, roots + b"\n" + pem)
        _write(_JAVA_STORE, java_store(read(_BUNDLE)))
        policy = {"CACertificates": [b"".join(body.split()).decode() for body in _CERTIFICATE.findall(pem)]}
        for path in _BROWSER_POLICIES:
            _write(path, json.dumps(policy).encode())


def java_store(bundle: bytes) -> bytes:
    """A JKS file of trusted certificates, with Java's usual password. Java reads no PEM."""

    def text(value: str) -> bytes:
        return struct.pack("!H", len(value)) + value.encode()

    certificates = [binascii.a2b_base64(body) for body in _CERTIFICATE.findall(bundle)]
    store = struct.pack("!III", 0xFEEDFEED, 2, len(certificates))
    for number, der in enumerate(certificates):
        store += struct.pack("!I", 2) + text(f"root-{number}") + bytes(8) + text("X.509") + len(der).to_bytes(4) + der
    # Not hashlib, since OpenSSL would take megabytes of the guest's memory for good.
    seal: bytes = (
        importlib.import_module("_sha1").sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()
    )
    return store + seal


def read(path: str) -> bytes:
    """Return a file's content, or nothing if it is missing."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""


def _write(path: str, content: bytes) -> None:
    if read(path) != content:
        path = os.path.realpath(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path + ".new", "wb") as file:
            file.write(content)
        os.rename(path + ".new", path)
