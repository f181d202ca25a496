"""A CA that lacks the extensions which strict verification wants is trusted, on every version of Python."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hullbox.config.tls import client_context


def certificate(name, key, ca_key, extension):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=company"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    return builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)


def handshake(client_side, server_side, name):
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_side.wrap_bio(to_client, to_server, server_hostname=name)
    server = server_side.wrap_bio(to_server, to_client, server_side=True)
    for peer in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            peer.do_handshake()
    return client.getpeercert()["subjectAltName"]


def test_a_companys_ca_is_trusted_where_pythons_default_is_strict(tmp_path, monkeypatch):
    def strict_context(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    default_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (tmp_path / "ca").write_bytes(certificate("company", ca_key, ca_key, x509.BasicConstraints(True, None)))
    leaf = certificate("a.test", key, ca_key, x509.SubjectAlternativeName([x509.DNSName("a.test")]))
    (tmp_path / "leaf").write_bytes(leaf + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "leaf")

    assert handshake(client_context(tmp_path / "ca"), server, "a.test") == (("DNS", "a.test"),)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(strict_context(cafile=tmp_path / "ca"), server, "a.test")
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(client_context(tmp_path / "ca"), server, "b.test")
