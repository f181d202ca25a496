"""Makes the guest's programs trust the gateway's certificate authority."""

import binascii
import contextlib
import importlib
import json
import os
import re
import struct

from hullbox.guest.protocol import TOOLS

MAIN_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_OTHER_CA_BUNDLES = ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem")
CA_BUNDLES = (MAIN_CA_BUNDLE, *_OTHER_CA_BUNDLES)
"""These are the files in which Linux distributions keep their trusted certificates."""
GATEWAY_CERTIFICATE = "/usr/local/share/ca-certificates/hullbox.crt"
"""This file holds the gateway's certificate alone. A package that rebuilds the bundle adds it again from here."""
_JAVA_STORE = "/etc/ssl/hullbox/cacerts"
_BROWSER_POLICIES = ("/etc/chromium/policies/managed/hullbox.json", "/etc/opt/chrome/policies/managed/hullbox.json")
GENERATED_FILES = (GATEWAY_CERTIFICATE, _JAVA_STORE, *_BROWSER_POLICIES)
"""`install` writes the whole of each of these files."""

CA_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
VARIABLES = {
    **dict.fromkeys(CA_BUNDLE_VARIABLES, MAIN_CA_BUNDLE),
    "NODE_EXTRA_CA_CERTS": GATEWAY_CERTIFICATE,
    "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={_JAVA_STORE}",
}
"""Every command and service gets these variables, because many programs would otherwise use a bundle of their own."""

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_JKS_MAGIC = 0xFEEDFEED
_JKS_VERSION = 2
_JKS_TRUSTED_CERTIFICATE_TAG = 2
_JKS_PASSWORD = "changeit"
_JKS_SALT = b"Mighty Aphrodite"


def install(certificate: str) -> None:
    """Add a certificate to the CA bundles, Java's trust store and the browsers' policies. This may be repeated."""
    pem = certificate.encode()
    # The disk is the user's. If it is full, or these files are locked, the VM must still come up.
    with contextlib.suppress(OSError, ValueError):
        _write_if_changed(GATEWAY_CERTIFICATE, pem)
        for bundle in (MAIN_CA_BUNDLE, *filter(os.path.isfile, _OTHER_CA_BUNDLES)):
            roots = read_or_empty(bundle) or read_or_empty(f"{TOOLS}/roots.pem")
            if pem not in roots:
                _write_if_changed(bundle, roots + b"\n" + pem)
        _write_if_changed(_JAVA_STORE, java_store(read_or_empty(MAIN_CA_BUNDLE)))
        policy = {"CACertificates": [b"".join(body.split()).decode() for body in _PEM_CERTIFICATE.findall(pem)]}
        for path in _BROWSER_POLICIES:
            _write_if_changed(path, json.dumps(policy).encode())


def java_store(bundle: bytes) -> bytes:
    """Convert a PEM bundle, which Java cannot read, to a JKS trust store with Java's usual password."""
    certificates = [binascii.a2b_base64(body) for body in _PEM_CERTIFICATE.findall(bundle)]
    store = struct.pack("!III", _JKS_MAGIC, _JKS_VERSION, len(certificates))
    for number, der in enumerate(certificates):
        store += _jks_entry(f"root-{number}", der)
    # hashlib would load OpenSSL, which takes megabytes of the guest's memory for good.
    sha1 = importlib.import_module("_sha1").sha1
    digest: bytes = sha1(_JKS_PASSWORD.encode("utf-16-be") + _JKS_SALT + store).digest()
    return store + digest


def read_or_empty(path: str) -> bytes:
    """Return a file's content, or no bytes if the file is missing."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""


def _jks_entry(alias: str, der: bytes) -> bytes:
    tag = struct.pack("!I", _JKS_TRUSTED_CERTIFICATE_TAG)
    creation_time = bytes(8)
    return tag + _jks_string(alias) + creation_time + _jks_string("X.509") + len(der).to_bytes(4) + der


def _jks_string(text: str) -> bytes:
    return struct.pack("!H", len(text)) + text.encode()


def _write_if_changed(path: str, content: bytes) -> None:
    if read_or_empty(path) != content:
        path = os.path.realpath(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path + ".new", "wb") as file:
            file.write(content)
        os.rename(path + ".new", path)
