"""The server's certificate authority vouches for the server's names, and for no others."""

import ssl
from contextlib import suppress

import pytest

from hullbox.host import certificates
from hullbox.host.certificates import ServerNames

LOCAL = ServerNames("hullbox.localhost", "localhost")
BY_ADDRESS = ServerNames("hullbox.localhost", "192.0.2.7")


def handshake(authority, leaf, name):
    """Connect as a strict client that trusts the certificate authority, and return the agreed protocol."""
    context = ssl.create_default_context(cadata=certificates.certificate_of(authority))
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2", "http/1.1"])
    to_server = ssl.MemoryBIO()
    to_client = ssl.MemoryBIO()
    client = context.wrap_bio(to_client, to_server, server_hostname=name)
    server = certificates.server_context(leaf).wrap_bio(to_server, to_client, server_side=True)
    for peer in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            peer.do_handshake()
    return client.selected_alpn_protocol()


@pytest.mark.parametrize(
    ("names", "name"),
    [
        (LOCAL, "8000-iabc.hullbox.localhost"),
        (LOCAL, "hullbox.localhost"),
        (LOCAL, "localhost"),
        (BY_ADDRESS, "192.0.2.7"),
    ],
)
def test_the_certificate_covers_the_server_and_its_sandboxes(names, name):
    authority = certificates.new_authority(names)
    assert handshake(authority, certificates.issue(authority, names), name) == "http/1.1"


@pytest.mark.parametrize("own", [LOCAL, BY_ADDRESS])
@pytest.mark.parametrize("foreign", ["bank.test", "192.0.2.8", "2001:db8::1"])
def test_the_authority_cannot_vouch_for_other_sites(own, foreign):
    authority = certificates.new_authority(own)
    forged = certificates.issue(authority, ServerNames(own.domain, foreign))
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        handshake(authority, forged, foreign)
